"""Starting and stopping the gateway, from Python and from the command line."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from gateway_calls import KEY, assert_refused, get, metric, post, predict
from naming import names, naming
from support import WEIGHTS, build, cli_in_process, descendants, eventually, is_alive, linear, start_python

import tritonbuild as tb


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    def slow(x, parameters):
        import time

        time.sleep(parameters.get("seconds", 0))
        return x

    home = tmp_path_factory.mktemp("lifecycle")
    build(slow, home / "models", name="slow", examples=[np.ones((1, 1))])
    return build(linear(home / "m.onnx"), home / "models")


def assert_answers(server):
    np.testing.assert_allclose(predict(server, "model", [0, 1, 0, 0])["y"], WEIGHTS[1])


def listening(process):
    return {own.laddr.ip for own in process.net_connections() if own.status == psutil.CONN_LISTEN}


def gateway_among(processes):
    [found] = [own for own in processes if is_alive(own) and "tritonbuild.gateway" in own.cmdline()]
    return found


def start_cli(*arguments, **variables):
    command = [sys.executable, "-m", "tritonbuild", *map(str, arguments), "--json"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    process = subprocess.Popen(command, env={**os.environ, **variables}, **options)
    return process, json.loads(process.stdout.readline())["gateway_url"]


def test_another_host_turns_the_gateway_on_and_leaves_triton_on_loopback(built):
    before = descendants()
    with tb.serve(built, host="0.0.0.0", api_key=KEY) as server:
        started = descendants() - before
        gateway = gateway_among(started)
        assert listening(gateway) == {"0.0.0.0"}
        assert set().union(*map(listening, started - {gateway})) <= {"127.0.0.1", "::ffff:127.0.0.1"}
        assert KEY not in str([(own.cmdline(), own.environ()) for own in started])
        assert get(server, "/v1/models", headers={}).status == 401
        assert_answers(server)
    assert not any(map(is_alive, started))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"host": "0.0.0.0"}, ["0.0.0.0", "TRITONBUILD_API_KEY", "api_key=False"]),
        ({"host": ""}, ["TRITONBUILD_API_KEY"]),
        ({"host": "::", "api_key": ""}, ["api_key"]),
        ({"api_key": True}, ["api_key"]),
        ({"api_key": "two words"}, ["api_key"]),
        ({"limits": {"body": 1}}, ["body", "body_bytes"]),
        ({"limits": {"rows": 0}}, ["rows", 0]),
        ({"gateway": True, "detach": True}, ["gateway", "detach"]),
        ({"gateway": True, "sagemaker": True}, ["gateway", "sagemaker"]),
    ],
    ids=str,
)
@pytest.mark.fast
def test_unsafe_or_invalid_settings_are_refused_before_anything_starts(options, named, repo, monkeypatch):
    monkeypatch.setenv("TRITONBUILD_API_KEY", "")
    with pytest.raises(tb.ServeError, match=naming(*named)) as caught:
        tb.serve(repo, **options)
    assert "two words" not in str(caught.value)


@pytest.mark.fast
@pytest.mark.parametrize("command", [["serve", "hf:some/model"], ["gateway", "http://127.0.0.1:9"]])
def test_the_command_line_names_its_own_flags(command):
    refused = cli_in_process(*command, "--host", "0.0.0.0")
    assert refused.returncode == 1 and names(refused.stderr, "TRITONBUILD_API_KEY", "`--no-auth`")
    refused = cli_in_process(*command, "--limit", "body_bytes=1MB")
    assert refused.returncode == 2 and names(refused.stderr, "--limit", "whole number")


@pytest.mark.fast
def test_a_missing_extra_is_named(repo, monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(tb.TritonBuildError, match=naming("uvicorn", "[gateway]")):
        tb.serve(repo, gateway=True)


def test_a_port_in_use_leaves_nothing_running(built):
    before = descendants()
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(tb.ServeError, match=naming("gateway", port, "in use")):
            tb.serve(built, gateway_port=port)
    assert not any(map(is_alive, descendants() - before))


def test_stopping_lets_a_running_request_finish(built):
    with tb.serve(built, gateway=True) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(predict, server, "slow", [[3]], parameters={"seconds": 2})
        eventually(lambda: metric(server, "tritonbuild_gateway_requests_in_flight") == 1)
        server.stop(30)
        assert running.result() == {"output": [[3]]}
        server.wait()


def test_stopping_at_once_prints_no_traceback(built, capfd):
    with tb.serve(built, gateway=True) as server, ThreadPoolExecutor() as pool:
        running = pool.submit(post, server, "/predict/slow", {"inputs": [[3]], "parameters": {"seconds": 60}})
        eventually(lambda: metric(server, "tritonbuild_gateway_requests_in_flight") == 1)
        server.stop(0)
        assert_refused(running.result(), 503, "stopping")
    assert "Traceback" not in capfd.readouterr().err


def test_the_gateway_ends_with_a_program_that_is_killed(built):
    code = """
        import sys, time
        import tritonbuild as tb
        server = tb.serve(sys.argv[1], gateway=True)
        print("ready", flush=True)
        time.sleep(600)
    """
    with start_python(code, built.path) as program:
        program.stdout.readline()
        started = descendants(program.pid)
        gateway_among(started)
        program.kill()
    eventually(lambda: not any(map(is_alive, started)))


def test_waiting_reports_a_gateway_that_died(built):
    before = descendants()
    with tb.serve(built, gateway=True) as server:
        gateway_among(descendants() - before).kill()
        with pytest.raises(tb.ServeError, match=naming("gateway", "exited")):
            server.wait()


def test_the_gateway_follows_a_rebuild(built, tmp_path, repo):
    shutil.copytree(built.path / "model", repo / "model")
    with tb.serve(repo, gateway=True, watch=True) as server:
        assert_answers(server)
        build(linear(tmp_path / "narrow.onnx", width=2), repo, overwrite=True)
        build(linear(tmp_path / "other.onnx"), repo, name="other")
        eventually(lambda: "FP32[batch, 2]" in get(server, "/docs").data.decode())
        eventually(lambda: post(server, "/predict/other", {"inputs": [0] * 4}).status == 200)
        np.testing.assert_allclose(predict(server, "model", [0, 1, 0, 0])["y"], WEIGHTS[1, :2])


def test_serve_logs_neither_the_key_nor_a_request(built):
    process, url = start_cli(
        "serve", built.path, "--gateway", "--limit", "rows=2", "-v", TRITONBUILD_API_KEY=KEY
    )
    with process:
        try:
            assert_answers(url)
            assert_refused(post(url, "/predict/model?key=confidential", {"inputs": "confidential"}), 400)
            assert_refused(post(url, "/predict/model", {"inputs": [[0] * 4] * 3}), 413, "rows", 2)
            assert get(url, "/v1/models", headers={"Authorization": "Bearer confidential"}).status == 401
        finally:
            process.send_signal(signal.SIGINT)
        printed = "".join(process.communicate())
    assert process.returncode == 0 and "successfully loaded" in printed
    assert KEY not in printed and "confidential" not in printed


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_the_gateway_command_outlives_its_triton(built, ending):
    with tb.serve(built) as first:
        process, url = start_cli(
            "gateway", first.url, "--grpc-url", first.grpc_url, "--no-auth", TRITONBUILD_API_KEY="x"
        )
        ports = {
            f"{name}_port": int(own.rpartition(":")[2])
            for name, own in (("http", first.url), ("grpc", first.grpc_url))
        }
        with process:
            try:
                assert_answers(url)
                first.stop(0)
                down = post(url, "/predict/model", {"inputs": [0] * 4})
                assert "127.0.0.1" not in assert_refused(down, 503, "Triton") and down.headers["Retry-After"]
                assert [get(url, f"/health/{name}").status for name in ("live", "ready")] == [200, 503]
                with tb.serve(built, **ports):
                    eventually(lambda: get(url, "/health/ready").status == 200)
                    assert_answers(url)
            finally:
                process.send_signal(ending)
            assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 0


def test_the_gateway_command_warns_about_a_triton_that_does_not_answer():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        address = f"http://127.0.0.1:{unused.getsockname()[1]}"
        process, url = start_cli("gateway", address)
        with process:
            try:
                assert get(url, "/health/ready").status == 503
            finally:
                process.terminate()
            assert names(process.communicate()[1], "warning", address, 503, "--grpc-url")
