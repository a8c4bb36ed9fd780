"""Builds images with a real Docker engine, runs them as Kubernetes would, and pushes them to a real registry."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import docker
import numpy as np
import pytest
import requests
from naming import names, naming
from onnx import helper
from support import FLOAT, WEIGHTS, build, cli_in_process, eventually, linear, rows, save_graph

import tritonbuild as tb
from tritonbuild.deploy.containers import api

KEY_IN_IMAGE = "/run/secrets/tritonbuild/signing.key"
API_KEY = "a-key-for-the-tests"
BEARER = {"Authorization": f"Bearer {API_KEY}"}
LARGE = np.random.default_rng(0).normal(size=(4, 100_000)).astype(np.float32)
NEEDS_A_PACKAGE = 'x * float(javaproperties.loads("factor=0.5")["factor"])', "import javaproperties"
SPEC = """
import os, time
import numpy as np
import tritonbuild as tb
{imports}

class Spec(tb.InferenceSpec):
    def load(self, model_dir):
        return None

    def invoke(self, input, model):
        x = input
        time.sleep(2 if x.max() == 1000 else 0)
        if "TRITONBUILD_API_KEY" in os.environ:
            raise RuntimeError("The model can see the API key.")
        return {result}
"""


@pytest.fixture(scope="module")
def engine(image):
    with contextlib.closing(docker.from_env()) as client:
        yield client


@pytest.fixture(scope="module")
def new_tag(engine):
    """Return a function that makes up a tag. The images with these tags are removed at the end."""
    tags = []

    def make(registry=""):
        tags.append(f"{registry}tritonbuild-test-built:{uuid.uuid4().hex[:12]}")
        return tags[-1]

    yield make
    for tag in tags:
        with contextlib.suppress(docker.errors.ImageNotFound):
            engine.images.remove(tag)


@pytest.fixture
def run(engine):
    """Return a function that starts a container with a read-only root and no capabilities."""
    started = []

    def start(image, key=None, arguments=(), volumes=(), **variables):
        started.append(
            engine.containers.run(
                str(image),
                list(arguments),
                detach=True,
                read_only=True,
                tmpfs={"/tmp": "exec"},
                cap_drop=["ALL"],
                shm_size="256m",
                environment=variables,
                volumes=[*volumes, *([f"{key}:{KEY_IN_IMAGE}:ro"] if key else [])],
                ports={f"{port}/tcp": ("127.0.0.1", None) for port in (8000, 8001, 8002, 8003, 18000)},
            )
        )
        return started[-1]

    yield start
    for container in started:
        container.remove(force=True, v=True)


@pytest.fixture
def key(tmp_path):
    """A copy of the signing key that the image's user can read."""
    copy = Path(shutil.copyfile(os.environ["TRITONBUILD_KEY_FILE"], tmp_path / "signing.key"))
    copy.chmod(0o444)
    return copy


@pytest.fixture
def registry(tmp_path):
    """The address of a registry, and the folder in which it stores what is pushed."""
    if not shutil.which("docker-registry"):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs Debian's docker-registry")
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    settings = {
        "storage": {"filesystem": {"rootdirectory": str(tmp_path / "blobs")}},
        "http": {"addr": address},
    }
    (tmp_path / "registry.yml").write_text(json.dumps({"version": 0.1, **settings}))
    command = ["docker-registry", "serve", tmp_path / "registry.yml"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            eventually(lambda: status(f"http://{address}/v2/") == 200)
            yield address, tmp_path / "blobs"
        finally:
            process.kill()


@pytest.fixture
def closed_port():
    """An address at which no registry can be listening."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


def status(address):
    try:
        return requests.get(address, timeout=5).status_code
    except requests.ConnectionError:
        return None


def url(container, port=8000):
    container.reload()
    assert container.status == "running", container.logs().decode()
    return f"http://127.0.0.1:{container.ports[f'{port}/tcp'][0]['HostPort']}"


def ready(container):
    eventually(lambda: status(f"{url(container, 8003)}/health/ready") == 200)
    return container


def refusal(container):
    """Return the log of a container that must exit with an error before it starts Triton."""
    assert container.wait(timeout=30)["StatusCode"] == 1
    (line,) = container.logs().decode().splitlines()
    return line


def layers(engine, image):
    return engine.images.get(str(image)).attrs["RootFS"]["Layers"]


def add_spec(repository, result="x * 2", imports="", name="spec", **options):
    file = repository.with_name(f"{name}_code.py")
    file.write_text(SPEC.format(result=result, imports=imports))
    return build(f"{file}:Spec", repository, name=name, examples=[rows(2)], **options)


def add_large(repository, **options):
    nodes = [
        helper.make_node("MatMul", ["x", "w"], ["h"]),
        helper.make_node("ReduceMax", ["h"], ["y"], axes=[1]),
    ]
    shapes = {"x": (FLOAT, ["n", 4])}, {"y": (FLOAT, ["n", 1])}
    file = save_graph(repository.with_name("large.onnx"), nodes, *shapes, {"w": LARGE})
    return build(file, repository, name="large", examples=[rows(2)], **options)


def stop_during_a_request(container, **options):
    """Send SIGTERM while the spec is running, and return the request's input and output."""
    x = np.full((1, 4), 1000, np.float32)
    with tb.Client(url(container), "spec", **options) as client, ThreadPoolExecutor(1) as pool:
        pool.submit(client.predict, rows(1)).result()
        slow = pool.submit(client.predict, x)
        time.sleep(0.7)
        container.kill("SIGTERM")
        output = slow.result()
    assert container.wait(timeout=30)["StatusCode"] == 0
    return x, output


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """An ONNX model and a signed model, whose files only their owner can read."""
    path = tmp_path_factory.mktemp("source") / "models"
    add_large(path)
    add_spec(path)
    for file in path.rglob("*"):
        file.chmod(0o700 if file.is_dir() else 0o600)
    return path


@pytest.fixture(scope="module")
def stock(models, image, new_tag):
    return tb.containerize(models, new_tag(), base=image)


def test_the_image_serves_the_models_as_a_non_root_user(stock, run, key):
    assert {check.name: check.status for check in stock.checks} == {"large": "passed", "spec": "passed"}
    container = run(stock, key, ["--id=mine"], TRITONBUILD_API_KEY=API_KEY)
    probe = container.attrs["Config"]["Healthcheck"]["Test"][1:]
    assert container.exec_run(probe).exit_code == 1
    ready(container)
    assert container.exec_run(probe).exit_code == 0
    assert container.exec_run("sh -c 'echo $(id -u):$(id -g) $HOME'").output == b"1000:1000 /tmp\n"
    x = rows(3, seed=1)
    with tb.Client(url(container, 8001).replace("http", "grpc"), "large") as client:
        np.testing.assert_allclose(client.predict(x), (x @ LARGE).max(1, keepdims=True), rtol=1e-4)
    assert requests.get(f"{url(container)}/v2").json()["name"] == "mine"
    for port in (8002, 8003):
        assert "nv_inference_count" in requests.get(f"{url(container, port)}/metrics").text
    x, output = stop_during_a_request(container)
    np.testing.assert_array_equal(output, x * 2)


def test_no_layer_label_or_variable_holds_the_signing_key(stock, models, engine, key):
    secret = key.read_bytes().strip()
    built = engine.images.get(stock.id)
    assert secret.decode() not in json.dumps([built.attrs, built.history()])
    container = engine.containers.create(stock.id)
    try:
        archives = [b"".join(container.get_archive(path)[0]) for path in ("/models", "/opt/tritonbuild")]
    finally:
        container.remove()
    assert not any(secret in archive for archive in archives)
    assert (models / "spec/1/spec.pkl").read_bytes() in archives[0]


def test_triton_does_not_start_without_the_right_key(stock, run, key):
    assert names(refusal(run(stock)), "spec", KEY_IN_IMAGE)
    secret = key.read_text().strip()
    assert secret not in refusal(run(stock, TRITONBUILD_KEY_FILE=secret))
    key.chmod(0o000)
    assert names(refusal(run(stock, key)), "spec", "1000")
    key.chmod(0o644)
    key.write_text("0" * 64)
    assert names(refusal(run(stock, key)), "spec", KEY_IN_IMAGE)


@pytest.mark.parametrize("file", ["1/model.py", "config.pbtxt", "1/__pycache__/model.cpython-311.pyc"])
def test_triton_does_not_start_if_a_signed_model_was_changed(stock, models, run, key, tmp_path, file):
    changed = shutil.copytree(models / "spec", tmp_path / "spec")
    (changed / file).parent.mkdir(exist_ok=True)
    (changed / file).write_text("# This replaces the model's own verification.")
    subprocess.run(["chmod", "-R", "a+rX", changed], check=True)
    assert file in refusal(run(stock, key, volumes=[f"{changed}:/models/spec:ro"]))


@pytest.mark.slow
def test_a_config_change_pushes_kilobytes(python_base, engine, new_tag, registry, repo):
    """An image of a GPU model is not started here, so it can have a small base, which is quick to push."""

    def stored():
        return sum(file.stat().st_size for file in blobs.rglob("data"))

    address, blobs = registry
    tag = new_tag(f"{address}/")
    add_large(repo, device="gpu")
    result = cli_in_process("containerize", repo, "-t", tag, "--base", python_base, "--push", "--json")
    assert json.loads(result.stdout)["id"] == engine.images.get(tag).id
    first, before = layers(engine, tag), stored()
    engine.images.remove(tag)  # This also empties the build cache, so equal layers are equal by content.
    config = repo / "large/config.pbtxt"
    config.write_text(config.read_text().replace("max_batch_size: 32", "max_batch_size: 7"))
    tb.containerize(repo, tag, base=python_base, push=True)
    assert layers(engine, tag)[:-1] == first[:-1] and layers(engine, tag)[-1] != first[-1]
    assert 0 < stored() - before < 20_000 < LARGE.nbytes


def test_docker_builds_the_same_layers_from_the_written_context(
    stock, models, image, engine, new_tag, tmp_path
):
    assert cli_in_process("containerize", models, "--base", image, "--context", tmp_path).returncode == 0
    built, _ = engine.images.build(path=str(tmp_path), tag=new_tag(), nocache=True, rm=True)
    assert built.id != stock.id and layers(engine, built.id) == layers(engine, stock)


@pytest.mark.parametrize(
    ("result", "error", "named"),
    [
        ("x * (3 if os.getuid() == 1000 and os.getcwd() == '/tmp' else 2)", tb.ParityError, "tolerance"),
        ("x * pandas.Series([2]).item()", tb.DeployError, "pandas"),
    ],
)
def test_an_image_that_fails_does_not_take_the_tag(stock, image, engine, repo, result, error, named):
    add_spec(repo, result, "import pandas" if "pandas" in result else "")
    spy = mock.patch.object(api, "try_image", wraps=api.try_image)
    with spy as tried, pytest.raises(error, match=naming("spec", named)):
        tb.containerize(repo, stock.tag, base=image)
    assert engine.images.get(stock.tag).id == stock.id
    with pytest.raises(docker.errors.ImageNotFound):
        engine.images.get(tried.call_args.args[1])


def test_a_gpu_model_is_tagged_as_not_checked_and_a_failed_push_keeps_the_tag(
    image, engine, new_tag, repo, closed_port
):
    build(linear(repo.with_name("m.onnx")), repo, device="gpu")
    (check,) = tb.containerize(repo, new_tag(), base=image).checks
    assert check.status == "skipped" and names(check.detail, "GPU")
    tag = new_tag(f"{closed_port}/")
    with pytest.raises(tb.DeployError, match=naming(f"docker push {tag}")):
        tb.containerize(repo, tag, base=image, push=True)
    assert engine.images.get(tag)


def test_a_missing_base_is_not_pulled_if_pulling_is_off(models, image, closed_port):
    with pytest.raises(tb.DeployError, match=naming("TRITONBUILD_PULL", f"{closed_port}/absent:1")):
        tb.containerize(models, "unused:1", base=f"{closed_port}/absent:1")


def test_a_base_without_triton_is_reported(models, python_base):
    with pytest.raises(tb.DeployError, match=naming("tritonserver", "slim")):
        tb.containerize(models, "unused:1", base=python_base)


@pytest.mark.slow
def test_a_stock_image_with_the_gateway_needs_an_api_key_or_the_choice_of_none(models, image, new_tag, run):
    built = tb.containerize(models, new_tag(), models=["large"], base=image, gateway=True)
    assert names(refusal(run(built)), "TRITONBUILD_API_KEY", "TRITONBUILD_NO_AUTH")
    assert names(refusal(run(built, TRITONBUILD_API_KEY="two words")), "TRITONBUILD_API_KEY")
    for flag in ("--http-address=0.0.0.0", "--grpc-addr", "--allow-sagemaker=true"):
        assert flag in refusal(run(built, arguments=[flag], TRITONBUILD_NO_AUTH="1"))
    container = ready(run(built, TRITONBUILD_NO_AUTH="1"))
    answer = requests.post(f"{url(container)}/predict/large", json={"inputs": [[0, 1, 0, 0]]}).json()
    np.testing.assert_allclose(answer["outputs"]["y"], [[LARGE[1].max()]])
    assert requests.post(f"{url(container)}/predict/spec", json={"inputs": [[0, 1, 0, 0]]}).status_code == 404
    container.exec_run(
        ["sh", "-c", "kill -9 $(grep -l 'tritonbuild[.]gateway' /proc/[0-9]*/cmdline | cut -d/ -f3)"]
    )
    assert container.wait(timeout=30)["StatusCode"] == 1


@pytest.mark.slow
def test_a_slim_image_on_debian_has_python_and_the_packages_of_its_specs(
    debian_base, new_tag, run, repo, key
):
    build(linear(repo.with_name("m.onnx")), repo, name="linear")
    add_spec(repo, *NEEDS_A_PACKAGE)
    built = tb.containerize(repo, new_tag(), base=debian_base, slim=True)
    assert [check.status for check in built.checks] == ["passed", "passed"]
    container = ready(run(built, key, TRITONBUILD_API_KEY=API_KEY))
    assert status(f"{url(container)}/v2/models/linear") == 401
    assert [status(f"{url(container, port)}/v2") for port in (8001, 8002, 18000)] == [None] * 3
    sockets = [line.split() for line in container.exec_run("cat /proc/net/tcp").output.decode().splitlines()]
    assert {row[1] for row in sockets if row[3] == "0A" and row[1][:8] != "0100007F"} <= {
        f"00000000:{port:04X}" for port in (8000, 8003)
    }
    with tb.Client(url(container), "linear", headers=BEARER) as client:
        np.testing.assert_allclose(client.predict(rows(3)), rows(3) @ WEIGHTS, atol=1e-5)
    assert "nv_inference_count" in requests.get(f"{url(container, 8003)}/metrics").text
    x, output = stop_during_a_request(container, headers=BEARER)
    np.testing.assert_array_equal(output, x / 2)


@pytest.mark.slow
def test_a_slim_image_with_minilm_is_under_one_gigabyte(python_base, new_tag, run, repo, key):
    from sentence_transformers import SentenceTransformer

    source, texts = "sentence-transformers/all-MiniLM-L6-v2", ["A small image.", "It serves embeddings."]
    build(f"hf:{source}", repo, name="minilm")
    add_spec(repo, *NEEDS_A_PACKAGE)
    built = tb.containerize(repo, new_tag(), base=python_base, slim=True)
    assert built.size < 1e9 and [check.status for check in built.checks] == ["passed", "passed"]
    container = ready(run(built, key, TRITONBUILD_API_KEY=API_KEY))
    answer = requests.post(
        f"{url(container)}/v1/embeddings", json={"model": "minilm", "input": texts}, headers=BEARER
    )
    embeddings = [row["embedding"] for row in answer.json()["data"]]
    np.testing.assert_allclose(embeddings, SentenceTransformer(source).encode(texts), atol=1e-4)
