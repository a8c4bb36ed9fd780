"""The container runtime and the SageMaker rehearsal, on a real Docker engine."""

import contextlib
import json
import os
import shutil
import signal
import socket
import sys
import textwrap
from pathlib import Path

import docker
import numpy as np
import pytest
import specs
import urllib3
from support import (
    EXECUTE,
    VECTOR,
    WEIGHTS,
    Traffic,
    build,
    cli,
    descendants,
    eventually,
    linear,
    output_of,
    python_model,
    rows,
    snapshot,
    start_python,
)
from tensorrt_mocks import derive_image

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.host.gpus import Gpu, find_gpus
from tritonbuild.repository.signing import key_path

HALF = np.float16([[0.1, -2], [3, 1000]])
TEXTS = ["straße", "banana 名"]


@pytest.fixture(scope="module")
def built(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    repo, network = folder / "my models", linear(folder / "net.onnx")
    build(network, repo, name="network")
    build(tb.Pipeline(specs.lengths, network, specs.best), repo, name="pipeline", examples=["a", "bb"])
    build(specs.Words(), repo, name="words", examples=["a b"])
    return tb.Repository(repo)


@pytest.fixture(scope="module")
def with_env(image, tmp_path_factory):
    repo, example = tmp_path_factory.mktemp("env") / "my models", {"half": HALF[:1], "text": np.array(["a"])}
    return build(
        specs.describe_rows, repo, name="spec", examples=example, env=["six==1.16.0"], target="24.09"
    )


@contextlib.contextmanager
def served(repo, **options):
    """Like `tb.serve`, but it skips the second that Triton takes to unload its models."""
    with tb.serve(repo, **options) as server:
        yield server
        server.stop(0)


@pytest.fixture
def engine(image):
    """A Docker client. It also checks that the test leaves no container behind."""
    with contextlib.closing(docker.from_env()) as client:
        before = tritonbuild_containers(client)
        yield client
        assert tritonbuild_containers(client) == before


def tritonbuild_containers(engine):
    return {found["Id"] for found in engine.api.containers(all=True, filters={"label": "tritonbuild.run"})}


def inspect(engine, server):
    return engine.api.inspect_container(f"tritonbuild-{server.id}")


CASES = {
    "network": (rows(40), lambda x: {"y": x @ WEIGHTS}),
    "spec": (
        {"half": HALF, "text": TEXTS},
        lambda x: {"twice": HALF * np.float16(2), "label": ["STRASSE 1.16.0", "BANANA 名 1.16.0"]},
    ),
    "pipeline": (TEXTS, lambda x: specs.best(specs.lengths(x) @ WEIGHTS)),
}


def assert_correct_outputs(client, name):
    given, source = CASES[name]
    result, expected = client.predict(given, parameters={"package": "six"}), source(given)
    result = result if isinstance(result, dict) else {"y": result}
    assert list(result) == list(expected)
    for key, wanted in expected.items():
        if result[key].dtype.kind == "f":
            assert result[key].dtype == wanted.dtype
            np.testing.assert_allclose(result[key], wanted, atol=1e-5)
        else:
            assert result[key].tolist() == list(wanted)


def options_for(where, image):
    return {
        "embedded": {"runtime": "embedded"},
        "container": {"image": image},
        "rehearsal": {"image": image, "sagemaker": True},
        "multi-model": {"image": image, "multi_model": True},
    }[where]


@pytest.mark.parametrize(
    ("where", "names"),
    [
        ("embedded", ["network", "pipeline"]),
        ("container", ["network", "pipeline"]),
        ("rehearsal", ["pipeline"]),
        pytest.param("rehearsal", ["network"], marks=pytest.mark.slow),
        ("multi-model", ["network", "pipeline"]),
    ],
)
def test_the_same_outputs_in_every_runtime(built, image, engine, where, names):
    with served(built, models=names, **options_for(where, image)) as server:
        for name in names:
            assert_correct_outputs(server.client(name if len(names) > 1 else None), name)
        assert ("network.tar.gz" in server.logs()) == (where == "multi-model")


@pytest.mark.slow
@pytest.mark.parametrize("where", ["embedded", "container", "rehearsal", "multi-model"])
def test_the_same_outputs_from_a_packed_environment(with_env, image, engine, where):
    with served(with_env, models=["spec"], **options_for(where, image)) as server:
        assert_correct_outputs(server.client(), "spec")


@pytest.mark.slow
def test_an_image_whose_python_differs_from_the_environments(with_env, engine):
    with pytest.raises(tb.ServeError, match=r"'spec'.*3\.10.*25\.09.*3\.12"):
        tb.serve(with_env, image="25.09")


def test_a_multi_model_rehearsal_rejects_a_streaming_model(built, image, engine):
    with pytest.raises(tb.DeployError, match="'words'.*words_stream"):
        tb.serve(built, models=["words"], image=image, multi_model=True)


def test_a_model_that_does_not_load_leaves_a_multi_model_instance_healthy(built, image, engine):
    with tb.serve(built, models=["network"], image=image, multi_model=True) as server:
        container = engine.containers.get(f"tritonbuild-{server.id}")
        broken = "/opt/ml/models/broken/model"
        script = f"mkdir -p {broken}/1 && echo 'backend: \"python\"' > {broken}/config.pbtxt"
        assert (
            container.exec_run(["sh", "-c", f"{script} && touch {broken}/1/model.py"], user="root").exit_code
            == 0
        )
        loaded = urllib3.request(
            "POST",
            f"{server.url}/models",
            json={"model_name": "broken", "url": broken},
            headers={"X-Amzn-SageMaker-Target-Model": "broken.tar.gz"},
        )
        assert loaded.status == 400 and "TritonPythonModel" in loaded.json()["error"]
        assert urllib3.request("GET", f"{server.url}/ping").status == 200


def test_rehearsing_an_archive_with_a_stream(built, image, engine, tmp_path):
    archive = sagemaker.package(built, tmp_path, name="words")
    with served(archive, image=image, sagemaker=True) as server:
        client = server.client()
        assert client.predict("a é") == "<a><é>"
        assert list(client.stream("a é")) == ["<a><é>"]
        with pytest.raises(tb.InferenceError, match="RuntimeError: it went boom"):
            client.predict("a boom")
        with pytest.raises(tb.RequestError, match="6,291,456"):
            client.predict("a" * 7_000_000)
        details = inspect(engine, server)
    assert details["Config"]["Cmd"] == ["serve"]
    assert [(mount["Destination"], mount["RW"]) for mount in details["Mounts"]] == [("/opt/ml/model", False)]
    assert {f"{name}={value}" for name, value in archive.environment.items()} <= set(details["Config"]["Env"])


@pytest.mark.slow
def test_rehearsing_generation(image, engine, repo, tmp_path):
    import tiny_hub

    source = tiny_hub.generator(tmp_path / "tiny")
    with served(build(source, repo), image=image, sagemaker=True) as server:
        result = server.client().predict("Hello", parameters={"max_new_tokens": 9})
    assert result == tiny_hub.generated(source, "Hello", max_new_tokens=9)


@pytest.mark.slow
def test_the_rehearsal_finds_a_failure_that_happens_only_on_sagemaker(image, engine, repo, tmp_path):
    build(specs.Double(), repo, examples=rows(1), instances=5)
    # Use SageMaker's default shared memory size for each instance.
    with pytest.raises(tb.ServeError, match="shared memory"):
        tb.serve(
            repo, image=image, sagemaker=True, env={"SAGEMAKER_TRITON_SHM_DEFAULT_BYTE_SIZE": "16777216"}
        )
    with served(repo, image=image, sagemaker=True) as server:
        assert server.client().predict([1, 2, 3, 4]).tolist() == [2, 4, 6, 8]


def test_a_container_recovers_from_a_killed_python_process(built, image, engine):
    with served(built, models=["network"], image=image) as server:
        before = engine.api.top(f"tritonbuild-{server.id}")["Processes"]
        stub = next(int(row[1]) for row in before if "triton_python_backend_stub" in row[-1])
        os.kill(stub, signal.SIGKILL)
        eventually(lambda: server.logs().count("Started Metrics Service") == 2)
        assert_correct_outputs(server.client("network"), "network")
        assert "signal 9" in server.logs()


def test_how_a_container_is_set_up(built, image, engine, repo):
    shutil.copytree(built.path, repo)
    (repo / "words/1/__pycache__").mkdir(exist_ok=True)
    (repo / "words/1/__pycache__/model.cpython-311.pyc").touch()
    files = snapshot(repo)
    with tb.serve(
        repo, models=["words"], image=image, env={"GREETING": "hi"}, args=["--log-verbose=1"]
    ) as server:
        assert list(server.client().stream("a b")) == ["<a>", "<b>"]
        details = inspect(engine, server)
        bytecode = engine.containers.get(details["Id"]).exec_run("ls /tritonbuild/models/words/1/__pycache__")
    assert (bytecode.exit_code, bytecode.output) == (0, b"")  # Bytecode is not signed, so it is hidden.
    bindings = [binding for found in details["NetworkSettings"]["Ports"].values() for binding in found]
    assert [binding["HostIp"] for binding in bindings] == ["127.0.0.1"] * 3
    assert [mount["RW"] for mount in details["Mounts"]] == [False] * 4
    assert details["HostConfig"]["ShmSize"] == 3 * 256 << 20
    assert "GREETING=hi" in details["Config"]["Env"]
    assert details["Config"]["Cmd"][-1] == "--log-verbose=1"
    assert key_path().read_text().strip() not in json.dumps(details)
    assert "successfully loaded 'words'" in server.logs()
    assert snapshot(repo) == files
    assert not Path(json.loads(details["Config"]["Labels"]["tritonbuild.about"])["folder"]).exists()


@pytest.mark.skipif(bool(find_gpus()), reason="needs a machine without a GPU")
def test_a_gpu_repository_on_a_cpu_host(image, engine, repo, monkeypatch):
    build(specs.Double(), repo, examples=rows(1), device="gpu")
    with pytest.raises(tb.ServeError, match="'model'.*Docker.*device=\"cpu\""):
        tb.serve(repo, image=image)
    with served(repo, image=image, device="cpu") as server:
        assert server.client().predict([1, 2, 3, 4]).tolist() == [2, 4, 6, 8]

    # Mock GPUs that the engine does not have. Its error shows that they were requested.
    gpus = [Gpu(0, "A10G", "550.1"), Gpu(1, "A10G", "550.1")]
    monkeypatch.setattr("tritonbuild.server.container.plain.engine_gpus", lambda engine: gpus)
    with pytest.raises(tb.ServeError, match="could not select device driver.*NVIDIA Container Toolkit"):
        tb.serve(repo, image=image, device=[1])
    with pytest.raises(tb.ServeError, match=r"\[2\].*\[0, 1\]"):
        tb.serve(repo, image=image, device=[2])
    with pytest.raises(tb.ServeError, match=r"25\.09.*580.*550\.1"):
        tb.serve(repo, image="25.09")
    with pytest.raises(tb.ServeError, match="tritonserver:25.04-py3.*TRITONBUILD_PULL"):
        tb.serve(repo, runtime="container")


def test_a_load_failure_keeps_its_log(image, engine, repo):
    python_model(repo, "model", VECTOR, f"def initialize(self, args): raise OSError('no weights')\n{EXECUTE}")
    with pytest.raises(tb.ServeError, match="failed to load 'model'.*OSError: no weights"):
        tb.serve(repo, image=image)


def test_a_port_that_is_taken(built, image, engine):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(tb.ServeError, match=f"{port}: bind: address already in use.*port"):
            tb.serve(built, models=["network"], image=image, http_port=port)


SERVE = """
    import sys, tritonbuild as tb
    server = tb.serve(sys.argv[1], models=["network"], image=sys.argv[2])
    print("ready", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("reaper_too", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_killed_parents_container_is_removed(built, image, engine, reaper_too):
    before = tritonbuild_containers(engine)
    with start_python(SERVE, built.path, image, stdin=-1) as parent:
        assert parent.stdout.readline()
        assert len(json.loads(cli("ps", "--json").stdout)["servers"]) == len(before) + 1
        for child in descendants(parent.pid) if reaper_too else ():
            child.kill()
        parent.send_signal(signal.SIGKILL)
    if reaper_too:
        assert tritonbuild_containers(engine) != before
        cli("ps")
    eventually(lambda: tritonbuild_containers(engine) == before)


@pytest.mark.slow
def test_ctrl_c_anywhere_in_a_docker_request_leaves_the_client_able_to_clean_up(engine):
    code = """
        import contextlib, itertools, sys
        from tritonbuild.server.container.engine import connect

        def interrupt(frame, event, value):
            if event == "return" and next(returns) == point:
                raise KeyboardInterrupt

        engine = connect()
        for point in itertools.count():
            returns = itertools.count()
            with contextlib.suppress(KeyboardInterrupt):
                sys.setprofile(interrupt)
                engine.ping()
                sys.setprofile(None)
            assert engine.ping()
            if next(returns) <= point:
                break
        engine.close()
        print(point)
    """
    assert int(output_of(sys.executable, "-c", textwrap.dedent(code), timeout=60)) > 100


@pytest.mark.slow
def test_watching_a_container_and_killing_it_under_traffic(built, image, engine, repo, tmp_path):
    build(linear(tmp_path / "m.onnx"), repo)
    with tb.serve(repo, image=image, watch=True) as server:
        with Traffic(server, lambda x: [x @ WEIGHTS, 2 * x @ WEIGHTS]) as traffic:
            build(linear(tmp_path / "m.onnx", 2), repo)
            eventually(lambda: server.client().predict([0, 0, 0, 1])[0] > 1.5 * WEIGHTS[3, 0])
            traffic.wait_for_responses()
            assert traffic.errors == []
            engine.api.kill(f"tritonbuild-{server.id}")
            eventually(lambda: len(traffic.errors) > 30)
        assert not any(isinstance(error, TimeoutError) for error in traffic.errors)
        with pytest.raises(tb.ServeError, match=r"^.*\b137\b"):
            server.wait()
    assert "successfully loaded 'model'" in server.logs()
    with pytest.raises(tb.ServeError, match="'words.*embedded"):
        tb.serve(built, models=["words"], image=image, watch=True)


def test_detach_list_logs_and_stop(built, image, engine):
    started = json.loads(
        cli("serve", built.path, "--name", "network", "--image", image, "--detach", "--json").stdout
    )
    (listed,) = (s for s in json.loads(cli("ps", "--json").stdout)["servers"] if s["id"] == started["id"])
    assert (listed["url"], listed["models"]) == (started["url"], ["network"])
    assert_correct_outputs(tb.Client(started["url"], "network"), "network")
    engine.api.kill(f"tritonbuild-{started['id']}")
    assert "successfully loaded 'network'" in cli("logs", started["id"]).stdout
    assert cli("stop", started["id"]).returncode == 0
    gone = cli("logs", started["id"])
    assert gone.returncode == 1 and started["id"] in gone.stderr and "tritonbuild ps" in gone.stderr


def test_the_default_image_follows_the_target(engine, repo, tmp_path):
    build(linear(tmp_path / "m.onnx"), repo, target="24.09")
    with pytest.raises(tb.ServeError, match="nvidia/tritonserver:24.09-py3.*TRITONBUILD_PULL"):
        tb.serve(repo, runtime="container")
    on_aws = "dkr.ecr.us-west-2.amazonaws.com/sagemaker-tritonserver:24.09-py3"
    with pytest.raises(tb.ServeError, match=f"{on_aws}.*TRITONBUILD_PULL"):
        tb.serve(repo, sagemaker=True)


def test_auto_falls_back_to_a_container(built, image, engine, repo, monkeypatch):
    build(linear(repo.parent / "m.onnx"), repo, target=image)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.17"))
    with served(repo) as server:
        assert server.id
        assert_correct_outputs(server.client(), "network")


# Stands in for Triton's vLLM backend. It fails to load without what vLLM needs to read the weights.
VLLM_BACKEND = """
import json, os, pathlib

class TritonPythonModel:
    def initialize(self, args):
        source = json.loads(pathlib.Path(args["model_repository"], "1/model.json").read_text())["model"]
        if source.startswith("/"):
            print("weights:", pathlib.Path(source, "model.safetensors").read_text(), flush=True)
        elif os.environ.get("HF_TOKEN") != "hf_own":
            raise OSError("You are trying to access a gated repo")

    def execute(self, requests):
        pass
"""


@pytest.mark.parametrize("is_local", [True, False])
def test_a_vllm_model_can_reach_its_weights(image, engine, repo, tmp_path, monkeypatch, is_local):
    monkeypatch.setenv("HF_TOKEN", "hf_own")
    weights = tmp_path / "cache/snapshots/main"
    weights.mkdir(parents=True)
    (weights / "config.json").write_text("{}")
    (tmp_path / "cache/blob").write_text("0123")
    (weights / "model.safetensors").symlink_to("../../blob")
    (repo / "llm/1").mkdir(parents=True)
    (repo / "llm/config.pbtxt").write_text(f'backend: "vllm" {VECTOR}')
    (repo / "llm/1/model.json").write_text(json.dumps({"model": str(weights) if is_local else "org/gated"}))
    files = {"opt/tritonserver/backends/vllm/model.py": VLLM_BACKEND}
    with_vllm = derive_image(engine, image, "tritonbuild-test-vllm:own", files)
    try:
        with served(repo, image=with_vllm) as server:
            assert ("weights: 0123" in server.logs()) == is_local
            assert ("HF_TOKEN=hf_own" in inspect(engine, server)["Config"]["Env"]) != is_local
    finally:
        engine.images.remove(with_vllm)
