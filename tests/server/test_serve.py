"""The embedded runtime: starting, failing, stopping, and downloading what it needs."""

import os
import re
import shutil
import signal
import socket
import threading
import time
import urllib.request
import zipfile
from types import SimpleNamespace
from urllib.parse import urlsplit
from wsgiref.simple_server import make_server

import numpy as np
import psutil
import pytest
import specs
from naming import naming
from support import (
    EXECUTE,
    VECTOR,
    WEIGHTS,
    build,
    descendants,
    eventually,
    is_alive,
    leftovers,
    linear,
    python_model,
    rows,
    snapshot,
    start_python,
)

import tritonbuild as tb
from tritonbuild.errors import LoadFailure, RuntimeUnavailable
from tritonbuild.host.gpus import find_gpus
from tritonbuild.server.flags import check_flags
from tritonbuild.server.installation import assemble_embedded
from tritonbuild.server.readiness import wait_until_ready
from tritonbuild.server.runtime import Launch, Ports
from tritonbuild.server.wheel import fetch_triton

NEVER_LOADS = f"def initialize(self, args): print('loading', flush=True); time.sleep(3600)\n{EXECUTE}"

SERVE_AND_WAIT = """
    import sys, time, tritonbuild as tb
    server = tb.serve(sys.argv[1])
    print(server.client().predict([1, 0, 0, 0]).round(1).tolist(), flush=True)
    sys.stdin.read()
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("serve")
    return build(linear(folder / "m.onnx"), folder / "models")


def test_stopping_leaves_nothing_and_can_be_repeated(built):
    before, files = descendants(), snapshot(built.path)
    with tb.serve(built) as server:
        started = descendants() - before
        made = leftovers(started)
        listening = [c.laddr for p in started for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
        assert [address.ip.removeprefix("::ffff:") for address in listening] == ["127.0.0.1"] * 3
        server.client().predict(rows(1))
        with urllib.request.urlopen(server.metrics_url) as metrics:
            assert b"nv_inference_request_success" in metrics.read()
    server.stop()
    assert not any(map(is_alive, started))
    assert not any(path.exists() for path in made)
    assert "successfully loaded 'model'" in server.logs()
    assert snapshot(built.path) == files


@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, *(pytest.param(own, marks=pytest.mark.slow) for own in (signal.SIGINT, signal.SIGTERM))],
)
def test_no_process_outlives_its_parent(built, number):
    with start_python(SERVE_AND_WAIT, built.path, stdin=-1, stderr=-3) as parent:
        assert parent.stdout.readline()
        started = descendants(parent.pid)
        made = leftovers(started)
        parent.send_signal(number)
        parent.wait()
    eventually(lambda: not any(map(is_alive, started)))
    assert not any(path.exists() for path in made)


def test_ctrl_c_while_loading(repo):
    python_model(repo, "model", VECTOR, NEVER_LOADS)
    with start_python(SERVE_AND_WAIT, repo, stderr=-3) as parent:
        eventually(
            lambda: any("stub" in p.name() or "triton_python" in p.name() for p in descendants(parent.pid))
        )
        started = descendants(parent.pid)
        parent.send_signal(signal.SIGINT)
        parent.wait()
    assert not any(map(is_alive, started))


def test_a_server_is_not_ready_before_its_metrics_port_answers(built):
    # Triton opens that port a moment after the others. To lengthen the moment, the first requests for it fail.
    statuses = ["503 Not yet", "503 Not yet", "200 OK"]

    def metrics(_, start_response):
        start_response(statuses.pop(0), [])
        return []

    with tb.serve(built) as server, make_server("127.0.0.1", 0, metrics) as late:
        threading.Thread(target=late.serve_forever, daemon=True).start()
        ports = Ports(urlsplit(server.url).port, 0, late.server_port)
        wait_until_ready(SimpleNamespace(ports=ports, exit_code=lambda: None, logs=lambda start: b""), 60)
        late.shutdown()
    assert statuses == []


def test_a_server_without_metrics_starts(built):
    with tb.serve(built, args=["--allow-metrics=false"]) as server:
        np.testing.assert_allclose(server.client().predict(np.eye(4)), WEIGHTS, rtol=1e-6)


def test_a_killed_triton_is_noticed(built):
    before = descendants()
    with tb.serve(built) as server:
        started = descendants() - before
        client = server.client()
        client.predict(rows(1))
        next(p for p in started if p.name() == "tritonserver").kill()
        with pytest.raises(tb.ServeError, match=r"^.*\b137\b"):
            server.wait()
        assert not any(map(is_alive, started))
        with pytest.raises(tb.InferenceError, match=re.escape(server.url)):
            client.predict(rows(1))


def test_a_load_failure_does_not_wait_for_the_other_models(repo):
    python_model(repo, "slow", VECTOR, NEVER_LOADS)
    fails = "def initialize(self, args): raise OSError('the weights are \"gone\"')"
    python_model(repo, "broken", VECTOR, f"{fails}\n{EXECUTE}")
    before = descendants()
    with pytest.raises(
        LoadFailure, match="failed to load 'broken'.*OSError: the weights are \"gone\""
    ) as raised:
        tb.serve(repo)
    assert descendants() == before
    failure = raised.value
    assert (failure.unknown_field, failure.needs_nvidia_backend, failure.spec_failed) == (None, False, False)


def test_a_config_field_that_this_triton_does_not_have_is_named(repo):
    python_model(repo, "step", VECTOR, EXECUTE)
    maps = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }'
    steps = f'max_inflight_requests: 2 step {{ model_name: "step" model_version: -1 {maps} }}'
    (repo / "model" / "1").mkdir(parents=True)
    (repo / "model/config.pbtxt").write_text(
        f'platform: "ensemble" {VECTOR} ensemble_scheduling {{ {steps} }}'
    )
    with pytest.raises(LoadFailure) as raised:
        tb.serve(repo)
    assert raised.value.unknown_field == "max_inflight_requests"


def test_a_spec_that_fails_to_load_sets_spec_failed(repo, tmp_path):
    build(specs.Tripwire(), repo, examples=rows(1))
    with pytest.raises(LoadFailure, match="FileNotFoundError") as raised:
        tb.serve(repo, env={"TRIPWIRE": str(tmp_path / "absent" / "file")})
    assert raised.value.spec_failed


@pytest.mark.fast
def test_a_syntax_error_reports_its_line(repo):
    python_model(repo, "model", "input [ {", "pass")
    with pytest.raises(tb.ServeError, match=r"config.pbtxt:3:\d+"):
        tb.serve(repo)


def test_a_timeout_shows_the_log(repo):
    python_model(repo, "model", VECTOR, NEVER_LOADS)
    with pytest.raises(tb.ServeError, match=r"(?s)\b1 s\b.*timeout.*\n  I\d{4} "):
        tb.serve(repo, timeout=1)


def test_an_unknown_flag(built):
    with pytest.raises(tb.ServeError, match="--no-such-flag") as raised:
        tb.serve(built, args=["--no-such-flag"])
    assert "Usage: tritonserver" not in str(raised.value)


def test_chosen_models_ports_and_variables_under_an_awkward_path(tmp_path):
    repo = tmp_path / "my models; ü $HOME"
    response = "pb.InferenceResponse([pb.Tensor('y', np.float32([os.environ['ANSWER']]))])"
    python_model(repo, "good", VECTOR, f"def execute(self, requests): return [{response}]")
    python_model(repo, "broken", "nonsense", "pass")
    files = snapshot(repo)
    with socket.socket() as taken:
        taken.bind(("127.0.0.1", 0))
        taken.listen()
        port = taken.getsockname()[1]
        with pytest.raises(tb.ServeError, match=f"{port}.*Address already in use.*http_port"):
            tb.serve(repo, models=["good"], http_port=port)
    with tb.serve(repo, models=["good"], http_port=port, env={"ANSWER": "42"}) as server:
        assert server.url == f"http://127.0.0.1:{port}"
        assert server.client().predict([0]) == [42]
        server.stop(0)
    assert snapshot(repo) == files


@pytest.mark.skipif(bool(find_gpus()), reason="needs a machine without a GPU")
def test_a_gpu_repository_on_a_cpu_host(tmp_path, repo):
    build(linear(tmp_path / "m.onnx"), repo, device=[1])
    files = snapshot(repo)
    with pytest.raises(tb.ServeError, match="'model'.*GPU.*device=\"cpu\""):
        tb.serve(repo)
    with tb.serve(repo, device="cpu") as server:
        np.testing.assert_allclose(server.client().predict(rows(1)), rows(1) @ WEIGHTS, rtol=1e-5)
        server.stop(0)
    assert snapshot(repo) == files


@pytest.mark.fast
def test_paths_that_are_not_a_repository(repo, tmp_path):
    with pytest.raises(tb.TritonBuildError, match=re.escape(str(repo))):
        tb.serve(repo)
    with pytest.raises(tb.ServeError, match=re.escape(str(tmp_path))):
        tb.serve(tmp_path)
    with pytest.raises(tb.TritonBuildError, match=f"config.pbtxt.*{re.escape(str(repo))}(?!/)"):
        tb.serve(python_model(repo, "model", VECTOR, EXECUTE))


@pytest.mark.fast
def test_a_backend_that_the_embedded_runtime_does_not_have(repo):
    (repo / "model" / "1").mkdir(parents=True)
    (repo / "model" / "1" / "model.plan").write_bytes(b"a plan")
    (repo / "model" / "config.pbtxt").write_text('platform: "tensorrt_plan"')
    with pytest.raises(RuntimeUnavailable, match="'model'.*tensorrt"):
        tb.serve(repo, runtime="embedded")


@pytest.mark.fast
@pytest.mark.parametrize(
    ("attribute", "value", "named"),
    [("machine", "ppc64le", "ppc64le"), ("libc_ver", ("glibc", "2.31"), "2.31")],
)
def test_an_unsupported_platform_is_reported(repo, monkeypatch, attribute, value, named):
    python_model(repo, "model", VECTOR, EXECUTE)
    monkeypatch.setattr(f"platform.{attribute}", lambda: value)
    with pytest.raises(RuntimeUnavailable, match=named):
        tb.serve(repo, runtime="embedded")


@pytest.mark.fast
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"runtime": "embedded", "image": "25.09"}, ["image", "runtime"]),
        ({"runtime": "embedded", "multi_model": True}, ["multi_model", "runtime"]),
        ({"watch": True, "detach": True, "image": "25.09"}, ["watch", "detach"]),
        ({"watch": True, "multi_model": True}, ["watch", "multi_model"]),
    ],
)
def test_conflicting_arguments_are_named(repo, options, named):
    with pytest.raises(tb.ServeError, match=naming(*named)):
        tb.serve(repo, **options)


def test_an_installed_triton_is_preferred(built, tmp_path, monkeypatch):
    installed = assemble_embedded(tmp_path / "triton")
    (tmp_path / "triton" / "bin").mkdir()
    shutil.copy(installed.binary, tmp_path / "triton" / "bin")
    monkeypatch.delenv("TRITONBUILD_TRITON")
    monkeypatch.setenv("PATH", f"{tmp_path / 'triton' / 'bin'}:{installed.env['PATH']}")
    libraries = {"LD_LIBRARY_PATH": str(fetch_triton().parent.parent / "nvidia_pytriton.libs")}
    with tb.serve(built, env=libraries) as server:
        assert str(tmp_path / "triton" / "bin" / "tritonserver") in {p.exe() for p in descendants()}
        np.testing.assert_allclose(server.client().predict(rows(1)), rows(1) @ WEIGHTS, rtol=1e-5)
        server.stop(0)


def no_index(**more):
    return {"PIP_NO_INDEX": "1", "PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": "", **more}


@pytest.mark.slow
def test_two_first_starts_at_once_and_then_offline(built, tmp_path):
    env = {**os.environ, "TRITONBUILD_CACHE": str(tmp_path / "a cache")}
    for batch in ([env, env], [{**env, **no_index()}]):
        for process in [start_python(SERVE_AND_WAIT, built.path, stdin=-3, env=each) for each in batch]:
            assert np.allclose(eval(process.communicate()[0]), WEIGHTS[0])
            assert process.returncode == 0
    shutil.rmtree(tmp_path / "a cache")


def test_a_wheel_with_the_wrong_checksum_is_rejected(built, tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "nvidia_pytriton-0.7.0-py3-none-any.whl", "w") as wheel:
        info = "nvidia_pytriton-0.7.0.dist-info"
        wheel.writestr(f"{info}/METADATA", "Metadata-Version: 2.1\nName: nvidia-pytriton\nVersion: 0.7.0\n")
        wheel.writestr(f"{info}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(f"{info}/RECORD", "")
    for name, value in no_index(
        PIP_FIND_LINKS=str(tmp_path), TRITONBUILD_CACHE=str(tmp_path / "cache")
    ).items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeUnavailable, match="DO NOT MATCH THE HASHES"):
        tb.serve(built, runtime="embedded")
    assert not [entry for entry in (tmp_path / "cache").iterdir() if entry.is_dir()]


def test_an_edit_that_watching_refuses_is_not_applied(repo, caplog):
    for version in (1, 2):
        build(specs.Scaled(WEIGHTS * version), repo, examples=rows(1), version=version, load_check=False)
    with tb.serve(repo, watch=True) as server:
        config = repo / "model/config.pbtxt"
        config.write_text(re.sub(r"all \{\s*\}", "specific { versions: [1] }", config.read_text()))
        eventually(lambda: "config.pbtxt" in caplog.text)
        time.sleep(3)  # Triton polls once a second.
        np.testing.assert_allclose(server.client().predict(rows(1)), rows(1) @ WEIGHTS * 2, rtol=1e-5)
        assert "unloaded" not in server.logs()
        tb.sign(repo)
        eventually(lambda: "successfully unloaded 'model' version 2" in server.logs())
        np.testing.assert_allclose(server.client().predict(rows(1)), rows(1) @ WEIGHTS, rtol=1e-5)


@pytest.mark.fast
@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"args": ["--http-address=127.0.0.2"]}, ["--http-address=127.0.0.2", "127.0.0.1"]),
        ({"args": ["--log-verbose=1", "--grpc-addr", "127.0.0.2"]}, ["--grpc-addr=127.0.0.2"]),
        ({"args": ["--http-port=1"]}, ["http_port"]),
        ({"args": ["--allow-http=0"]}, ["--allow-http=0"]),
        ({"args": ["--http-address=127.0.0.1"], "image": "25.09"}, ["--http-address=127.0.0.1"]),
    ],
)
def test_a_flag_that_would_hide_the_server_is_rejected(repo, options, named):
    python_model(repo, "model", VECTOR, EXECUTE)
    with pytest.raises(tb.ServeError, match=naming("`args`", *named)):
        tb.serve(repo, timeout=20, **options)


@pytest.mark.fast
@pytest.mark.parametrize("flag", ["--http-address=0.0.0.0", "--metrics-address=::", "--allow-sagemaker=true"])
def test_the_embedded_server_cannot_be_opened_to_other_machines(flag):
    def launch(*args):
        return Launch(None, {}, {}, "auto", None, Ports(0, 0, 0), {}, args, False)

    check_flags(
        launch("--http-address=127.0.0.1", "--allow-sagemaker=false", "--http-thread-count=2"), "127.0.0.1", 1
    )
    with pytest.raises(tb.ServeError, match=naming(flag)):
        check_flags(launch(flag), "127.0.0.1", 1)


def test_watching_keeps_shared_files_and_skips_an_editors_lock(repo):
    code = f"def initialize(self, args): open(args['model_repository'] + '/../shared.txt').close()\n{EXECUTE}"
    (python_model(repo, "model", VECTOR, code) / "1/.#model.py").symlink_to("absent")
    (repo / "shared.txt").touch()
    with tb.serve(repo, watch=True) as server:
        assert "successfully loaded 'model'" in server.logs()
