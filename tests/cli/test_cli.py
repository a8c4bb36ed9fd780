"""The command line, as a user runs it."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from support import WEIGHTS, build, cli, descendants, is_alive, linear, rows

import tritonbuild as tb

MODEL_FILE = """
import torch
from layers import WIDTH

print("noise from the user's file")

class Net(torch.nn.Module):
    def forward(self, ids):
        return {"total": ids.sum(1) * WIDTH}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    return build(linear(folder / "m.onnx"), folder / "models")


@pytest.fixture(scope="module")
def server(built):
    with tb.serve(built) as running:
        yield running


def answer(result):
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_build_from_a_python_file_and_predict_from_the_folder(tmp_path, repo):
    (tmp_path / "net.py").write_text(MODEL_FILE)
    (tmp_path / "layers.py").write_text("WIDTH = 3")
    options = ["-e", "[[1, 2, 3]]", "--dynamic", "ids:1=seq", "--name", "net", "--instances", 2, "--json"]
    result = cli("build", f"{tmp_path / 'net.py'}:Net", "-o", repo, *options)
    built = answer(result)
    assert built["signature"]["inputs"][0]["shape"] == [-1, -1]
    assert [check["status"] for check in built["report"]["checks"]] == ["passed", "passed"]
    assert "Exporting with dynamo" in result.stderr
    assert "torch.onnx" not in result.stderr
    assert answer(cli("predict", repo, "[1, 2, 3, 4]")) == {"total": 30}


def test_build_prints_the_report(tmp_path, repo):
    np.save(tmp_path / "x.npy", rows(1))
    result = cli(
        "build", linear(tmp_path / "m.onnx"), "-o", repo, "-e", tmp_path / "x.npy", "--no-load-check"
    )
    assert "parity    passed: 1 example" in result.stdout
    assert "triton    not checked" in result.stdout
    assert result.stdout == cli("inspect", repo).stdout


def test_predict_reads_every_form_of_input(server, tmp_path):
    x = rows(2)
    np.save(tmp_path / "x.npy", x)
    np.savez(tmp_path / "named.npz", x=x)
    np.savez(tmp_path / "position.npz", x)
    (tmp_path / "windows.json").write_text(
        json.dumps({"x": x.tolist()}, indent=1), "utf-8-sig", newline="\r\n"
    )
    request = {"inputs": [{"name": "x", "datatype": "FP32", "shape": [2, 4], "data": x.ravel().tolist()}]}
    (tmp_path / "request.json").write_text(json.dumps(request))
    for argument in [*sorted(tmp_path.iterdir()), json.dumps(x.tolist()), "-"]:
        result = cli("predict", server.url, argument, input=json.dumps(x.tolist()))
        np.testing.assert_allclose(answer(result)["y"], x @ WEIGHTS, rtol=1e-5)


def test_predict_writes_files(server, tmp_path):
    for name in ("y.npy", "y.npz"):
        assert cli("predict", server.grpc_url, "[[1, 0, 0, 0]]", "-o", tmp_path / name).returncode == 0
    np.testing.assert_array_equal(np.load(tmp_path / "y.npy"), WEIGHTS[:1])
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], WEIGHTS[:1])


def test_inspect(built, server):
    from_folder = answer(cli("inspect", built.path, "--json"))["models"][0]
    assert from_folder["signature"] == answer(cli("inspect", server.url, "--json"))["models"][0]["signature"]
    assert (from_folder["backend"], from_folder["versions"]) == ("onnxruntime", [1])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_serve_builds_a_source_and_stops_cleanly(tmp_path, number):
    command = [sys.executable, "-m", "tritonbuild", "serve", linear(tmp_path / "m.onnx"), "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        url = json.loads(process.stdout.readline())["url"]
        np.testing.assert_array_equal(tb.Client(url).predict([1, 0, 0, 0]), WEIGHTS[0])
        started = descendants(process.pid)
        process.send_signal(number)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 0
    assert not any(map(is_alive, started))


def test_doctor():
    checks = {check["name"]: check for check in answer(cli("doctor", "--json"))["checks"]}
    assert "embedded, release 24.10" in checks["Triton"]["detail"]
    assert checks["torch"]["status"] == "ok"


def test_mistakes_get_a_message_and_an_exit_code(server, tmp_path):
    (tmp_path / "bad.json").write_text('{"x": [1, 2,]}')
    (tmp_path / "bad.npy").write_text("no array")
    (tmp_path / "fails.py").write_text("\n1 / 0")
    for arguments, code, message in (
        (["predict", server.url, "bad.json"], 1, "line 1, column 1"),
        (["predict", server.url, "bad.npy"], 1, "not a NumPy file"),
        (["predict", server.url, "absent.json"], 1, "There is no file"),
        (["predict", server.url, "[1, 2]"], 1, "the model takes x: FP32[batch, 4]"),
        (
            ["build", "fails.py:model", "-o", "out"],
            1,
            "ZeroDivisionError: division by zero (fails.py, line 2)",
        ),
        (["build", "fails.py", "-o", "out"], 1, "fails.py:model"),
        (["inspect", "absent"], 1, "no model repository"),
        (["build", "m.onnx"], 2, "--output"),
        (["build", "m.onnx", "-o", "out", "--dynamic", "x"], 2, "INPUT:AXIS"),
        (["build", "m.onnx", "-o", "out", "--device", "cuda"], 2, "--device"),
    ):
        result = cli(*arguments, cwd=tmp_path)
        assert (result.returncode, result.stdout) == (code, ""), arguments
        assert message in result.stderr
        assert "Traceback" not in result.stderr
