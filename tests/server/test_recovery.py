"""A server that can no longer answer says so, and recovers by itself."""

import contextlib
import ctypes
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import requests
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
)

import tritonbuild as tb
from tritonbuild._backends.common import watchdog
from tritonbuild.server import health
from tritonbuild.server.installation import assemble_embedded

pytestmark = pytest.mark.independent

RETURNS_ITS_PID = """
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor('y', np.float32([os.getpid()]))]) for _ in requests]
"""


@pytest.fixture
def troubled(repo):
    def double(x, parameters):
        if "sleep" in parameters:
            time.sleep(parameters["sleep"])
        if "hold_the_gil" in parameters:
            ctypes.PyDLL(None).pause()
        if "exit" in parameters:
            os._exit(parameters["exit"])
        return x * 2

    return build(double, repo, examples=rows(2), load_check=False)


def status(url):
    try:
        return requests.get(url, timeout=10).status_code
    except requests.RequestException:
        return None


def is_ready(server):
    return status(f"{server.url}/v2/health/ready") == 200


def notices(server):
    return re.findall(f"{health.NOTICE}(.*)", server.logs())


def wait_for_restart(server, count=1):
    eventually(lambda: len(notices(server)) == count)
    eventually(lambda: server.logs().count("Started HTTPService") > count and is_ready(server))


def triton_of(started):
    return next(process for process in started if process.name() == "tritonserver")


def test_a_killed_python_process_makes_the_server_not_ready_and_is_replaced(repo, caplog):
    python_model(repo, "model", VECTOR, RETURNS_ITS_PID)
    before = descendants()
    with tb.serve(repo, gateway=True) as server:
        clients = [server.client(protocol=protocol) for protocol in ("http", "grpc")]
        (stub,) = {int(client.predict([0])[0]) for client in clients}
        started = descendants() - before
        triton, regions = triton_of(started), leftovers(started)[1:]
        time.sleep(1)
        os.kill(stub, signal.SIGKILL)
        eventually(lambda: not is_ready(server))
        assert status(f"{server.gateway_url}/health/ready") == 503
        wait_for_restart(server)
        assert all(int(client.predict([0])[0]) not in (0, stub) for client in clients)
        eventually(lambda: status(f"{server.gateway_url}/health/ready") == 200)
        assert requests.post(f"{server.gateway_url}/predict/model", json={"inputs": [0]}).status_code == 200
        assert not is_alive(triton) and not any(region.exists() for region in regions)
        assert re.search(r"'model_0.*signal 9\b", notices(server)[0])
        eventually(lambda: notices(server)[0] in caplog.text)


@pytest.mark.slow
def test_a_spec_that_keeps_exiting_is_restarted_with_growing_pauses(troubled):
    with tb.serve(troubled) as server:
        client = server.client()
        for count, code in enumerate((0, 3, 3), 1):
            with pytest.raises(tb.InferenceError):
                client.predict(rows(1), parameters={"exit": code})
            wait_for_restart(server, count)
            np.testing.assert_array_equal(client.predict(rows(1)), rows(1) * 2)
        assert [re.findall(r"\d+(?= s\b)", notice) for notice in notices(server)] == [[], ["1"], ["2"]]
        assert "code 3" in notices(server)[-1]


@pytest.mark.parametrize("hang", [{"sleep": 3600}, pytest.param({"hold_the_gil": 1}, marks=pytest.mark.slow)])
def test_a_spec_that_hangs_counts_as_dead(troubled, hang):
    with tb.serve(troubled, hang_timeout=2) as server:
        client = server.client()
        with pytest.raises(tb.InferenceError):
            client.predict(rows(1), parameters=hang)
        wait_for_restart(server)
        np.testing.assert_array_equal(client.predict(rows(1)), rows(1) * 2)
        assert re.search(r"line \d+ in double", server.logs())


@pytest.mark.slow
def test_idle_time_and_long_streams_do_not_count_as_a_hang(repo):
    def count(x):
        for number in range(8):
            time.sleep(0.5)
            yield x + number

    with tb.serve(build(count, repo, examples=rows(1), load_check=False), hang_timeout=3) as server:
        time.sleep(4)
        assert len(list(server.client().stream(rows(1)))) == 8
        assert notices(server) == []


@pytest.mark.parametrize("number", [signal.SIGSEGV, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)])
def test_a_triton_that_crashes_or_freezes_is_restarted(tmp_path, repo, number):
    built = build(linear(tmp_path / "m.onnx"), repo, load_check=False)
    before = descendants()
    with tb.serve(built) as server:
        time.sleep(1)
        triton_of(descendants() - before).send_signal(number)
        wait_for_restart(server)
        np.testing.assert_allclose(server.client().predict(np.eye(4)), WEIGHTS, rtol=1e-6)


@pytest.mark.slow
def test_a_server_whose_models_no_longer_load_gives_up(repo):
    model = python_model(repo, "model", VECTOR, RETURNS_ITS_PID)
    with tb.serve(repo) as server:
        stub = int(server.client().predict([0])[0])
        (model / "1/model.py").write_text("raise OSError('the weights are gone')")
        os.kill(stub, signal.SIGKILL)
        with pytest.raises(tb.ServeError):
            server.wait()
        assert len(notices(server)) == 4 and "the weights are gone" in server.logs()


@pytest.mark.slow
def test_a_python_process_that_is_killed_while_loading_fails_the_start(repo):
    python_model(repo, "model", VECTOR, f"os.kill(os.getpid(), 9)\n{EXECUTE}")
    with pytest.raises(tb.ServeError, match=r"signal 9\b"):
        tb.serve(repo, timeout=100)


@pytest.mark.slow
def test_a_watched_server_tells_a_reload_from_a_death(repo):
    model = python_model(repo, "model", VECTOR, RETURNS_ITS_PID)
    code = (model / "1/model.py").read_text()
    with tb.serve(repo, watch=True) as server:
        client = server.client()
        first = client.predict([0])
        (model / "1/model.py").write_text(f"{code}\nraise OSError")
        eventually(lambda: "failed to load" in server.logs())
        (model / "1/model.py").write_text(f"{code}\n# Changed.")
        eventually(lambda: client.predict([0]) != first)
        eventually(lambda: not psutil.pid_exists(int(first[0])))
        assert notices(server) == []
        os.kill(int(client.predict([0])[0]), signal.SIGKILL)
        wait_for_restart(server)
        assert client.predict([0]) > 0


@pytest.mark.parametrize(("size", "scheduler"), [(None, os.SCHED_OTHER), (8, os.SCHED_BATCH)])
def test_a_queue_policy_changes_tritons_scheduling_class_for_any_backend(repo, size, scheduler):
    policy = f"dynamic_batching {{ default_queue_policy {{ max_queue_size: {size} }} }}" if size else ""
    python_model(repo, "model", f"{VECTOR}\n{policy}", RETURNS_ITS_PID)
    before = descendants()
    with tb.serve(repo):
        assert os.sched_getscheduler(triton_of(descendants() - before).pid) == scheduler


def test_the_probe_port_tells_the_truth(repo, tmp_path):
    python_model(repo, "model", VECTOR, RETURNS_ITS_PID)
    triton = assemble_embedded(tmp_path / "triton")
    with contextlib.ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)]
        http, metrics, probe = (each.getsockname()[1] for each in held)
    command = [str(triton.binary), f"--model-repository={repo}", f"--backend-directory={triton.backends}"]
    command += [
        "--allow-grpc=false",
        "--http-address=127.0.0.1",
        f"--http-port={http}",
        f"--metrics-port={metrics}",
    ]
    ports = {"http_port": http, "probe_port": probe, "metrics_url": f"http://127.0.0.1:{metrics}/metrics"}
    program = f"import health; raise SystemExit(health.supervise({command!r}, **{ports!r}))"
    script = shutil.copy(health.__file__, tmp_path)
    url = f"http://127.0.0.1:{probe}"

    def is_healthy():
        return subprocess.run([sys.executable, "-S", script, "--probe", str(probe)]).returncode == 0

    assert not is_healthy()
    with subprocess.Popen(
        [sys.executable, "-S", "-c", program], cwd=tmp_path, env=os.environ | triton.env
    ) as server:
        try:
            eventually(is_healthy)
            os.kill(int(tb.Client(f"http://127.0.0.1:{http}", "model").predict([0])[0]), signal.SIGKILL)
            eventually(lambda: status(f"{url}/health/ready") == 503)
            assert status(f"{url}/health/live") == 200
            eventually(is_healthy)
            eventually(lambda: "nv_inference_count" in requests.get(f"{url}/metrics").text)
            assert "\ntritonbuild_restarts_total 1\n" in requests.get(f"{url}/metrics").text
            assert status(f"{url}/v2") == 404
        finally:
            server.terminate()
    assert server.returncode == 0


@pytest.mark.fast
@pytest.mark.parametrize("value", [-1, "60", float("nan")])
def test_an_invalid_hang_limit_is_named(repo, value):
    with pytest.raises(tb.ServeError, match=naming("`hang_timeout`", repr(value))):
        tb.serve(repo, hang_timeout=value)


@pytest.mark.fast
def test_the_supervisor_and_the_watchdog_share_their_variable():
    assert health.HANG_VARIABLE == watchdog.LIMIT_VARIABLE
