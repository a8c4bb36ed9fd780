"""The package as users get it: its names, its imports, and its wheel on each Python."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import tiny_hub
import torch
import transformers
from support import ROOT, WEIGHTS, build, linear

import tritonbuild as tb
from tritonbuild.host.wheels import install_wheels

PUBLIC = """AsyncClient Benchmark BuildError Client DeployError Finding InferenceError InferenceSpec InferenceTimeout
InstanceGroup ParityError Pipeline Report Repository RequestError ServeError Server Signature SignatureError Step
TensorSpec Tolerance TritonBuildError Tuning bench build check load serve sign tune verify"""


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def find_python(version):
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for candidate in (*pyenv.glob(f"versions/{version}.*/bin/python"), shutil.which(f"python{version}")):
        if (
            candidate
            and subprocess.run([candidate, "-c", "import ensurepip"], capture_output=True).returncode == 0
        ):
            return candidate
    pytest.skip(f"this machine has no Python {version}")


def test_the_public_names():
    assert tb.__all__ == PUBLIC.split()
    assert all(getattr(tb, name) for name in tb.__all__)


@pytest.mark.parametrize(
    ("code", "unwanted"),
    [
        ("import tritonbuild, tritonbuild.cli", "numpy grpc onnx"),
        ("import tritonbuild as tb; tb.Client, tb.AsyncClient, tb.Repository, tb.serve", "onnx onnxruntime"),
        ("import tritonbuild as tb; tb.build", ""),
    ],
)
def test_importing_loads_no_framework(code, unwanted):
    loaded = run(sys.executable, "-c", f"{code}; import sys; print(*sys.modules)").split()
    assert not {"torch", "tensorflow", "transformers", "pandas", "boto3", *unwanted.split()} & set(loaded)


@pytest.fixture(scope="module")
def git_url(tmp_path_factory):
    source = tmp_path_factory.mktemp("git") / "source"
    hidden = shutil.ignore_patterns(".*", "build", "models", "*.egg-info", "__pycache__")
    shutil.copytree(ROOT, source, symlinks=True, ignore=hidden)
    for command in (
        ["init"],
        ["add", "."],
        ["-c", "user.name=test", "-c", "user.email=", "commit", "-m", "All"],
    ):
        run("git", *command, cwd=source)
    return f"git+{source.as_uri()}"


@pytest.fixture(scope="module")
def wheel(git_url, tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, git_url)
    return next(folder.glob("*.whl"))


def test_the_wheel_holds_the_backends_and_the_data(wheel):
    names = set(zipfile.ZipFile(wheel).namelist())
    backends = {f"tritonbuild/_{path.relative_to(ROOT)}" for path in ROOT.glob("backends/**/*.py")}
    assert {"tritonbuild/py.typed", "tritonbuild/repository/data/images.json", *backends} <= names
    assert {name.split("/")[0] for name in names if "dist-info" not in name} == {"tritonbuild"}


@pytest.mark.parametrize(
    ("version", "numpy"), [("3.10", "numpy<2"), ("3.12", "numpy>=2"), ("3.13", "numpy>=2")]
)
def test_the_main_job_from_the_wheel_or_from_git(wheel, git_url, tmp_path, version, numpy):
    run(find_python(version), "-m", "venv", tmp_path / "venv")
    bin_folder = tmp_path / "venv" / "bin"
    run(bin_folder / "pip", "install", "--no-compile", git_url if version == "3.12" else wheel, numpy)
    installed = run(bin_folder / "pip", "freeze")
    assert "torch" not in installed
    # With no other Python on PATH, 3.13 must fetch one for the server.
    (tmp_path / "tools").mkdir()
    for tool in ("bash", "sh", "env"):
        (tmp_path / "tools" / tool).symlink_to(shutil.which(tool))
    options = {"cwd": tmp_path, "env": {**os.environ, "PATH": str(tmp_path / "tools")}}
    built = run(bin_folder / "tritonbuild", "build", linear(tmp_path / "m.onnx"), "-o", "models", **options)
    assert "triton    passed" in built
    answer = run(bin_folder / "tritonbuild", "predict", "models", "[0, 1, 0, 0]", **options)
    np.testing.assert_allclose(json.loads(answer)["y"], WEIGHTS[1])
    assert run(bin_folder / "pip", "freeze") == installed
    (tmp_path / "m.pt2").touch()
    refused = subprocess.run(
        [bin_folder / "tritonbuild", "build", "m.pt2", "-o", "models"], stderr=-1, **options
    )
    assert b"its 'torch' extra" in refused.stderr
    shutil.rmtree(tmp_path / "venv")


@pytest.fixture(scope="module")
def old_runtime(tmp_path_factory):
    if sys.version_info >= (3, 12):
        pytest.skip("ONNX Runtime 1.16 has no wheel for this Python")
    folder = tmp_path_factory.mktemp("old")
    install_wheels(["onnxruntime==1.16.3", "numpy<2"], folder, "{}.{}".format(*sys.version_info))
    return folder


def test_a_fused_and_packed_network_runs_there_too(tmp_path, repo, old_runtime):
    folder = tiny_hub.text_model(tmp_path / "model", transformers.BertForSequenceClassification, list("abc"))
    assert "are packed" in build(folder, repo).report("model_network").batching
    ids = np.int64([[2, 7, 8, 3, 0, 0], [2, 9, 10, 11, 12, 3]])
    inputs = {
        "input_ids": ids.tolist(),
        "attention_mask": np.sign(ids).tolist(),
        "token_type_ids": (0 * ids).tolist(),
    }
    code = f"""import numpy, onnxruntime
session = onnxruntime.InferenceSession({str(repo / "model_network" / "1" / "model.onnx")!r})
print(session.run(None, {{name: numpy.int64(rows) for name, rows in {inputs}.items()}})[0].tolist())"""
    actual = json.loads(run(sys.executable, "-S", "-c", code, env={"PYTHONPATH": old_runtime}))
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    expected = model(**{name: torch.tensor(rows) for name, rows in inputs.items()}).logits.detach()
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_the_default_export_runs_in_the_onnx_runtime_of_release_23_12(tmp_path, repo, old_runtime):
    model = torch.nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True).eval()
    built = build(model, repo, examples=[torch.randn(1, 5, 8), torch.randn(1, 9, 8)])
    x = torch.randn(2, 7, 8)
    code = f"""import json, numpy, onnxruntime
session = onnxruntime.InferenceSession({str(repo / "model" / "1" / "model.onnx")!r})
y = session.run(None, dict(src=numpy.float32({x.tolist()})))[0]
print(json.dumps([onnxruntime.__version__, session.get_outputs()[0].shape, y.tolist()]))"""
    version, shape, y = json.loads(run(sys.executable, "-S", "-c", code, env={"PYTHONPATH": old_runtime}))
    assert version == "1.16.3"
    assert (
        tuple(size if isinstance(size, int) else -1 for size in shape) == built.signature().outputs[0].shape
    )
    np.testing.assert_allclose(y, model(x).detach(), atol=1e-5)
