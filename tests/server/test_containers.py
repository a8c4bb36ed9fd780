"""The container runtime and the SageMaker rehearsal, on a real Docker engine."""

import contextlib
import io
import json
import signal
import socket
import tarfile
from pathlib import Path

import docker
import numpy as np
import pytest
import specs
import tiny_hub
from moto import mock_aws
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
    python_model,
    rows,
    snapshot,
    start_python,
)

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.host.gpus import Gpu, find_gpus
from tritonbuild.repository.signing import key_path
from tritonbuild.server.container import engine as engines

HALF = np.float16([[0.1, -2], [3, 1000]])
TEXTS = ["straße", "banana 名"]


@pytest.fixture(scope="module")
def built(image, tmp_path_factory):
    folder = tmp_path_factory.mktemp("containers")
    repo, network = folder / "my models", linear(folder / "net.onnx")
    build(network, repo, name="network")
    example = {"half": HALF[:1], "text": np.array(["a"])}
    build(specs.describe_rows, repo, name="spec", examples=example, env=["six==1.16.0"], target="24.09")
    build(tb.Pipeline(specs.lengths, network, specs.best), repo, name="pipeline", examples=["a", "bb"])
    build(specs.Words(), repo, name="words", examples=["a b"])
    return tb.Repository(repo)


@pytest.fixture
def engine(image):
    """Also checks that a test leaves no container."""
    with contextlib.closing(docker.from_env()) as client:
        before = ours(client)
        yield client
        assert ours(client) == before


def ours(engine):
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


def assert_right(client, name):
    given, source = CASES[name]
    answer, expected = client.predict(given, parameters={"package": "six"}), source(given)
    answer = answer if isinstance(answer, dict) else {"y": answer}
    assert list(answer) == list(expected)
    for key, wanted in expected.items():
        if answer[key].dtype.kind == "f":
            assert answer[key].dtype == wanted.dtype
            np.testing.assert_allclose(answer[key], wanted, atol=1e-5)
        else:
            assert answer[key].tolist() == list(wanted)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("where", ["embedded", "container", "rehearsal"])
def test_the_same_answers_everywhere(built, image, engine, name, where):
    options = {
        "embedded": {"runtime": "embedded"},
        "container": {"image": image},
        "rehearsal": {"image": image, "sagemaker": True},
    }
    with tb.serve(built, models=[name], **options[where]) as server:
        assert_right(server.client(), name)


def test_a_multi_model_rehearsal(built, image, engine):
    with tb.serve(built, models=list(CASES), image=image, multi_model=True) as server:
        for name in CASES:
            assert_right(server.client(name), name)
        assert "network.tar.gz" in server.logs()
    with pytest.raises(tb.DeployError, match="endpoint of its own"):
        tb.serve(built, models=["words"], image=image, multi_model=True)


def test_rehearsing_an_archive_with_a_stream(built, image, engine, tmp_path):
    archive = sagemaker.package(built, tmp_path, name="words")
    with tb.serve(archive, image=image, sagemaker=True) as server:
        client = server.client()
        assert client.predict("a é") == "<a><é>"
        assert list(client.stream("a é")) == ["<a><é>"]
        with pytest.raises(tb.InferenceError, match="RuntimeError: it went boom"):
            client.predict("a boom")
        with pytest.raises(tb.RequestError, match="takes 6,291,456"):
            client.predict("a" * 7_000_000)
        details = inspect(engine, server)
    assert details["Config"]["Cmd"] == ["serve"]
    assert [(mount["Destination"], mount["RW"]) for mount in details["Mounts"]] == [("/opt/ml/model", False)]
    assert {f"{name}={value}" for name, value in archive.environment.items()} <= set(details["Config"]["Env"])


def test_rehearsing_generation(image, engine, repo, tmp_path):
    source = tiny_hub.generator(tmp_path / "tiny")
    with tb.serve(build(source, repo), image=image, sagemaker=True) as server:
        answer = server.client().predict("Hello", parameters={"max_new_tokens": 9})
    assert answer == tiny_hub.generated(source, "Hello", max_new_tokens=9)


def test_the_rehearsal_finds_what_only_sagemaker_refuses(image, engine, repo, tmp_path):
    build(specs.Double(), repo, examples=rows(1), instances=5)
    # With SageMaker's own default for each instance.
    with pytest.raises(tb.ServeError, match="shared memory"):
        tb.serve(
            repo, image=image, sagemaker=True, env={"SAGEMAKER_TRITON_SHM_DEFAULT_BYTE_SIZE": "16777216"}
        )
    with tb.serve(repo, image=image, sagemaker=True) as server:
        assert server.client().predict([1, 2, 3, 4]).tolist() == [2, 4, 6, 8]
    with tarfile.open(tmp_path / "flat.tar.gz", "w:gz") as archive:
        archive.addfile(tarfile.TarInfo("config.pbtxt"), io.BytesIO())
    with pytest.raises(tb.ServeError, match="config.pbtxt at its root"):
        tb.serve(tmp_path / "flat.tar.gz", image=image, sagemaker=True)


def test_how_a_container_is_set_up(built, image, engine):
    files = snapshot(built.path)
    with tb.serve(
        built, models=["words"], image=image, env={"GREETING": "hi"}, args=["--log-verbose=1"]
    ) as server:
        assert list(server.client().stream("a b")) == ["<a>", "<b>"]
        details = inspect(engine, server)
    bindings = [binding for found in details["NetworkSettings"]["Ports"].values() for binding in found]
    assert [binding["HostIp"] for binding in bindings] == ["127.0.0.1"] * 3
    assert [mount["RW"] for mount in details["Mounts"]] == [False, False]
    assert details["HostConfig"]["ShmSize"] == 3 * 256 << 20
    assert "GREETING=hi" in details["Config"]["Env"]
    assert details["Config"]["Cmd"][-1] == "--log-verbose=1"
    assert key_path().read_text().strip() not in json.dumps(details)
    assert "successfully loaded 'words'" in server.logs()
    assert snapshot(built.path) == files
    assert not Path(json.loads(details["Config"]["Labels"]["tritonbuild.about"])["folder"]).exists()


@pytest.mark.skipif(bool(find_gpus()), reason="needs a machine without a GPU")
def test_a_gpu_repository_on_a_cpu_host(image, engine, repo, monkeypatch):
    build(specs.Double(), repo, examples=rows(1), device="gpu")
    with pytest.raises(tb.ServeError, match='the Docker engine has none.*device="cpu"'):
        tb.serve(repo, image=image)
    with tb.serve(repo, image=image, device="cpu") as server:
        assert server.client().predict([1, 2, 3, 4]).tolist() == [2, 4, 6, 8]

    # With GPUs that the engine cannot in fact give, its refusal shows that they were asked for.
    gpus = [Gpu(0, "A10G", "550.1"), Gpu(1, "A10G", "550.1")]
    monkeypatch.setattr("tritonbuild.server.container.plain.engine_gpus", lambda engine: gpus)
    with pytest.raises(tb.ServeError, match="could not select device driver.*NVIDIA Container Toolkit"):
        tb.serve(repo, image=image, device=[1])
    with pytest.raises(tb.ServeError, match=r"has the GPUs \[0, 1\]"):
        tb.serve(repo, image=image, device=[2])
    with pytest.raises(tb.ServeError, match="needs NVIDIA driver 580 or later, and this machine has 550.1"):
        tb.serve(repo, image="25.09")
    with pytest.raises(tb.ServeError, match="tritonserver:25.04-py3 is not on this machine"):
        tb.serve(repo, runtime="container")


def test_a_load_failure_and_a_crash_keep_their_logs(built, image, engine, repo):
    python_model(repo, "model", VECTOR, f"def initialize(self, args): raise OSError('no weights')\n{EXECUTE}")
    with pytest.raises(tb.ServeError, match="failed to load 'model'.*OSError: no weights"):
        tb.serve(repo, image=image)
    with tb.serve(built, models=["network"], image=image) as server:
        engine.api.kill(inspect(engine, server)["Id"])
        with pytest.raises(tb.ServeError, match="exited with code 137"):
            server.wait()
    assert "successfully loaded 'network'" in server.logs()


def test_bytecode_beside_a_signed_model_is_hidden(image, engine, repo):
    build(specs.Double(), repo, examples=rows(1))
    (repo / "model" / "1" / "__pycache__").mkdir()
    (repo / "model" / "1" / "__pycache__" / "model.cpython-311.pyc").touch()
    with tb.serve(repo, image=image) as server:
        listed = engine.containers.get(f"tritonbuild-{server.id}").exec_run(
            "ls /tritonbuild/models/model/1/__pycache__"
        )
    assert (listed.exit_code, listed.output) == (0, b"")


def test_a_port_that_is_taken(built, image, engine):
    with (
        socket.create_server(("127.0.0.1", 0)) as taken,
        pytest.raises(tb.ServeError, match="Choose another port"),
    ):
        tb.serve(built, models=["network"], image=image, http_port=taken.getsockname()[1])


SERVE = """
    import sys, tritonbuild as tb
    server = tb.serve(sys.argv[1], models=["network"], image=sys.argv[2])
    print("ready", flush=True)
    sys.stdin.read()
"""


@pytest.mark.parametrize("reaper_too", [False, True])
def test_a_killed_parents_container_is_removed(built, image, engine, reaper_too):
    before = ours(engine)
    with start_python(SERVE, built.path, image, stdin=-1) as parent:
        assert parent.stdout.readline()
        assert len(json.loads(cli("ps", "--json").stdout)["servers"]) == len(before) + 1
        for child in descendants(parent.pid) if reaper_too else ():
            child.kill()
        parent.send_signal(signal.SIGKILL)
    if reaper_too:
        assert ours(engine) != before
        cli("ps")
    eventually(lambda: ours(engine) == before)


def test_watching_a_container_and_killing_it_under_traffic(built, image, engine, repo, tmp_path):
    build(linear(tmp_path / "m.onnx"), repo)
    with tb.serve(repo, image=image, watch=True) as server:
        with Traffic(server, lambda x: [x @ WEIGHTS, 2 * x @ WEIGHTS]) as traffic:
            build(linear(tmp_path / "m.onnx", 2), repo)
            eventually(lambda: server.client().predict([0, 0, 0, 1])[0] > 1.5 * WEIGHTS[3, 0])
            traffic.wait_for_answers()
            assert traffic.errors == []
            engine.api.kill(f"tritonbuild-{server.id}")
            eventually(lambda: len(traffic.errors) > 30)
        assert not any(isinstance(error, TimeoutError) for error in traffic.errors)
    with pytest.raises(tb.ServeError, match="Watch it in the embedded runtime"):
        tb.serve(built, models=["words"], image=image, watch=True)


def test_detach_list_logs_and_stop(built, image, engine):
    started = json.loads(
        cli("serve", built.path, "--name", "network", "--image", image, "--detach", "--json").stdout
    )
    (listed,) = (s for s in json.loads(cli("ps", "--json").stdout)["servers"] if s["id"] == started["id"])
    assert (listed["url"], listed["models"]) == (started["url"], ["network"])
    assert_right(tb.Client(started["url"], "network"), "network")
    engine.api.kill(f"tritonbuild-{started['id']}")
    assert "successfully loaded 'network'" in cli("logs", started["id"]).stdout
    assert cli("stop", started["id"]).returncode == 0
    assert "No server has the id" in cli("logs", started["id"]).stderr


def test_the_default_image_follows_the_target(built, engine):
    with pytest.raises(tb.ServeError, match="nvidia/tritonserver:24.09-py3 is not on this machine"):
        tb.serve(built, models=["spec"], runtime="container")
    with pytest.raises(
        tb.ServeError, match="dkr.ecr.us-west-2.amazonaws.com/sagemaker-tritonserver:24.09-py3 is not"
    ):
        tb.serve(built, models=["spec"], sagemaker=True)
    with pytest.raises(tb.ServeError, match="has Python 3.10, and release 25.09 needs 3.12"):
        tb.serve(built, models=["spec"], image="25.09")


def test_auto_turns_to_a_container(built, image, engine, repo, monkeypatch):
    build(linear(repo.parent / "m.onnx"), repo, target=image)
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "2.17"))
    with tb.serve(repo) as server:
        assert server.id
        assert_right(server.client(), "network")


def test_no_engine_and_no_permission(tmp_path, repo, monkeypatch):
    build(linear(tmp_path / "m.onnx"), repo)
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    with pytest.raises(tb.ServeError, match="No Docker engine answers at .*absent.sock"):
        tb.serve(repo, runtime="container")

    def denied(self, address):  # The tests may run as root, whom no file's mode stops.
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(socket.socket, "connect", denied)
    with pytest.raises(tb.ServeError, match="no permission.*'docker' group"):
        tb.serve(repo, runtime="container")


class RecordingEngine:
    """Stands in for a pull, which the tests never make."""

    def __init__(self, events):
        self.api, self.events = self, events

    def inspect_image(self, image):
        raise docker.errors.ImageNotFound(image)

    def pull(self, image, **options):
        self.login = options["auth_config"]
        return self.events


def test_a_pull_logs_in_to_ecr_and_shows_progress(monkeypatch, caplog):

    monkeypatch.delenv("TRITONBUILD_PULL")
    caplog.set_level("INFO", "tritonbuild")
    engine = RecordingEngine(
        [{"status": "Downloading", "id": "a", "progressDetail": {"current": 5e8, "total": 2e9}}]
    )
    with mock_aws():
        engines.ensure_image(
            engine, "763104351884.dkr.ecr.us-west-2.amazonaws.com/sagemaker-tritonserver:25.09-py3"
        )
    assert engine.login["username"] == "AWS"
    assert "500 MB of 2.0 GB" in caplog.text
    with pytest.raises(tb.ServeError, match="could not be pulled: manifest unknown"):
        engines.ensure_image(RecordingEngine([{"error": "manifest unknown"}]), "example.test/triton:1")
