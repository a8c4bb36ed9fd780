"""The manifests and the commands, as far as they need no cluster."""

import json
import os
import socket
import sys
from pathlib import Path

import pytest
import yaml
from docstrings import run_examples
from naming import names, naming
from support import build, cli_in_process, linear, python_model, rows

import tritonbuild as tb
from tritonbuild import kubernetes

pytestmark = pytest.mark.fast

IMAGE = "registry.example.com/ranker:1"
TO = ("--to", "kubernetes")
TENSORS = 'input { name: "x" data_type: TYPE_FP32 dims: 4 } output { name: "y" data_type: TYPE_FP32 dims: 4 }'


@pytest.fixture(autouse=True)
def _no_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "no-kubeconfig"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """An ONNX model and a signed model."""
    folder = tmp_path_factory.mktemp("source")
    build(linear(folder / "linear.onnx"), folder / "shop", name="My_Ranker", examples=[rows(2)])
    return build(lambda x: x * 2, folder / "shop", name="signed", examples=[rows(2)]).path


def pod_of(repo, **options):
    return kubernetes.manifests(repo, IMAGE, **options)[0]["spec"]["template"]["spec"]


def container_of(repo, **options):
    return pod_of(repo, **options)["containers"][0]


def handwritten(repo, group="", weights=0):
    folder = python_model(repo, "model", TENSORS, "def execute(self, requests): pass")
    config = folder / "config.pbtxt"
    config.write_text(config.read_text().replace("kind: KIND_CPU", group or "kind: KIND_CPU"))
    with (folder / "1/weights.bin").open("wb") as file:
        file.truncate(weights)
    return repo


def test_the_objects_fit_together_and_need_no_kubernetes_package(models, monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)
    objects = kubernetes.manifests(models, IMAGE, namespace="search", replicas=3, disruption_budget=True)
    deployment, service, budget = objects
    assert {(own["metadata"]["name"], own["metadata"]["namespace"]) for own in objects} == {
        ("tritonbuild-shop", "search")
    }
    template = deployment["spec"]["template"]
    (container,) = template["spec"]["containers"]
    assert (container["image"], deployment["spec"]["replicas"]) == (IMAGE, 3)
    for selector in (service["spec"]["selector"], budget["spec"]["selector"]["matchLabels"]):
        assert selector.items() <= template["metadata"]["labels"].items()
    ports = {own["name"]: own["containerPort"] for own in container["ports"]}
    assert [ports[own["targetPort"]] for own in service["spec"]["ports"]] == [8000, 8001]
    probes = [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "readiness", "liveness")]
    assert probes == [{"path": f"/health/{route}", "port": 8003} for route in ("ready", "ready", "live")]
    assert template["metadata"]["annotations"]["prometheus.io/port"] == "8003"
    volumes = {own["name"]: own for own in template["spec"]["volumes"]}
    mounted = {own["mountPath"]: volumes[own["name"]] for own in container["volumeMounts"]}
    assert mounted["/dev/shm"]["emptyDir"]["medium"] == "Memory"
    assert container["securityContext"]["readOnlyRootFilesystem"]
    with pytest.raises(tb.TritonBuildError, match=naming("'kubernetes' extra")):
        kubernetes.deploy(models, IMAGE)


def test_the_default_name_is_made_valid(models):
    assert (
        kubernetes.manifests(models, IMAGE, models=["My_Ranker"])[0]["metadata"]["name"]
        == "tritonbuild-my-ranker"
    )


def test_an_autoscaler_owns_the_number_of_replicas(models):
    deployment, _, scaler = kubernetes.manifests(models, IMAGE, replicas=2, max_replicas=5, queue_ms=20)
    assert "replicas" not in deployment["spec"]
    assert (scaler["spec"]["minReplicas"], scaler["spec"]["maxReplicas"]) == (2, 5)
    assert scaler["spec"]["metrics"][0]["pods"]["target"]["averageValue"] == "20000"


def test_the_requests_cover_the_weights_of_every_instance(tmp_path):
    small = container_of(handwritten(tmp_path / "small"))["resources"]
    large = container_of(handwritten(tmp_path / "large", "kind: KIND_CPU count: 4", 2**30))["resources"]
    assert int(small["requests"]["memory"].removesuffix("Mi")) < 1024
    assert int(large["requests"]["memory"].removesuffix("Mi")) > 4 * 1024
    assert (small["requests"]["cpu"], large["requests"]["cpu"]) == ("250m", "1000m")
    assert "limits" not in small
    chosen = container_of(tmp_path / "large", cpu=1.5, memory="3Gi")["resources"]
    assert chosen == {"requests": {"cpu": "1.5", "memory": "3Gi"}, "limits": {"memory": "3Gi"}}


@pytest.mark.parametrize(("group", "count"), [("kind: KIND_GPU", "1"), ("kind: KIND_GPU gpus: [0, 2]", "3")])
def test_gpus_are_requested_for_the_models_that_need_them(repo, group, count):
    assert container_of(handwritten(repo, group))["resources"]["limits"] == {"nvidia.com/gpu": count}
    with pytest.raises(tb.DeployError, match=naming("gpus", 0, count)):
        pod_of(repo, gpus=0)


def test_keys_come_from_secrets(models):
    def secrets(**options):
        return [
            own["secret"]["secretName"] for own in pod_of(models, **options)["volumes"] if "secret" in own
        ]

    assert secrets(name="ranker") == ["ranker-signing-key"]
    assert secrets(signing_secret="mine") == ["mine"]
    assert secrets(models=["My_Ranker"]) == []
    protected = container_of(models, api_key_secret="mine")
    assert protected["env"][0]["valueFrom"]["secretKeyRef"] == {
        "name": "mine",
        "key": "api-key",
        "optional": False,
    }
    assert protected["startupProbe"]["httpGet"]["port"] == 8000  # Only a gateway passes this probe.
    assert container_of(models, api_key=False)["env"] == [{"name": "TRITONBUILD_NO_AUTH", "value": "1"}]


def test_no_key_reaches_a_manifest_or_an_error(models, monkeypatch):
    monkeypatch.setenv("TRITONBUILD_API_KEY", "the-api-key-of-the-test")
    for key in ("the-api-key-of-the-test", Path(os.environ["TRITONBUILD_KEY_FILE"]).read_text().strip()):
        result = cli_in_process("deploy", models, *TO, "--image", IMAGE, "--dry-run", "--verbose")
        assert result.returncode == 0
        assert key not in result.stdout + result.stderr
        for options in ({"api_key": key}, {"environment": {"A": key}}, {"args": [f"--id={key}"]}):
            with pytest.raises(tb.DeployError, match=naming("key")) as caught:
                pod_of(models, **options)
            assert key not in str(caught.value)


def test_kubernetes_does_not_expand_the_users_text(models):
    container = container_of(models, args=["--id=$(TRITONBUILD_API_KEY)"], environment={"A": "$$(B)"})
    assert container["args"] == ["--id=$$(TRITONBUILD_API_KEY)"]
    assert container["env"][0] == {"name": "A", "value": "$$$$(B)"}


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"name": "My_Ranker"}, ["My_Ranker", "lowercase"]),
        ({"name": "1st"}, ["1st", "letter"]),
        ({"name": "a" * 64}, [63]),
        ({"name": "ranker\n"}, ["name"]),
        ({"namespace": "a/b"}, ["namespace", "a/b"]),
        ({"replicas": 0}, ["replicas", 1]),
        ({"replicas": True}, ["replicas"]),
        ({"replicas": 3, "max_replicas": 2}, ["max_replicas", 2, 3]),
        ({"queue_ms": 5}, ["max_replicas"]),
        ({"queue_ms": 5, "max_replicas": 2, "kserve": True}, ["queue_ms", "kserve"]),
        ({"cpu": 0}, ["cpu"]),
        ({"memory": "4GB"}, ["4GB", "4Gi"]),
        ({"memory": "512m"}, ["512m", "512Mi"]),
        ({"pull_secrets": ["A B"]}, ["pull_secrets", "A B"]),
        ({"args": [1]}, ["args", "strings"]),
        ({"environment": {"A": 1}}, ["environment", "strings"]),
        ({"environment": {"A=B": "c"}}, ["A=B"]),
        ({"environment": {"HF_TOKEN": "c"}}, ["HF_TOKEN", "env_secrets"]),
        ({"environment": {"TRITONBUILD_NO_AUTH": "1"}}, ["api_key"]),
        ({"api_key": False, "api_key_secret": "a"}, ["api_key", "api_key_secret"]),
        ({"role": "a"}, ["role", "replicas"]),
    ],
)
def test_an_invalid_setting_is_refused(models, options, words):
    with pytest.raises(tb.DeployError, match=naming(*words)):
        kubernetes.manifests(models, IMAGE, **options)


def test_the_example_in_the_docstring_runs(models):
    run_examples("tritonbuild.kubernetes.manifests", {"repo": models})


def test_a_dry_run_prints_the_manifests(models):
    command = (
        "deploy",
        models,
        *TO,
        "--image",
        IMAGE,
        "--dry-run",
        "--deployment-name",
        "ranker",
        "-n",
        "search",
    )
    command += (
        "--replicas",
        2,
        "--setenv",
        "A=no",
        "--arg=--log-verbose=1",
        "--node-selector",
        "pool=a",
        "--no-auth",
    )
    options = {
        "name": "ranker",
        "namespace": "search",
        "replicas": 2,
        "environment": {"A": "no"},
        "api_key": False,
    }
    options.update(args=["--log-verbose=1"], node_selector={"pool": "a"})
    result = cli_in_process(*command)
    assert list(yaml.safe_load_all(result.stdout)) == kubernetes.manifests(models, IMAGE, **options)
    assert names(result.stderr, "create secret", "ranker-signing-key")
    printed = json.loads(cli_in_process(*command, "--json", "--kserve", "-m", "My_Ranker").stdout)
    assert printed["items"] == kubernetes.manifests(
        models, IMAGE, kserve=True, models=["My_Ranker"], **options
    )


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (("deploy", "DIR", *TO), ["--image", "containerize"]),
        (("deploy", "DIR", *TO, "--image", IMAGE, "--role", "a"), ["--role", "--to sagemaker"]),
        (("deploy", "DIR", *TO, "--image", IMAGE, "--no-wait"), ["--no-wait", "--to sagemaker"]),
        (("deploy", "DIR", *TO, "--image", IMAGE, "--kserve"), ["--dry-run"]),
        (("deploy", "DIR", *TO, "--image", IMAGE, "--name", "ranker"), ["My_Ranker", "--deployment-name"]),
        (("deploy", "DIR", *TO, "--image", IMAGE, "--memory", "4"), ["--memory", "4Gi"]),
        (("deploy", "DIR", *TO, "--image", "a b"), ["--image", "a b"]),
        (("deploy", "DIR", *TO, "--image", IMAGE), ["no-kubeconfig", "--kubeconfig"]),
        (("deploy", "DIR", "--replicas", "2"), ["--replicas", "--to kubernetes"]),
        (("deploy", "DIR", "--instance-type", "ml.c6i.large"), ["--role"]),
        (("rollback", "ranker", "--namespace", "a"), ["--namespace", "--to kubernetes"]),
        (("delete", "ranker", *TO, "--region", "us-west-2"), ["--region", "--to sagemaker"]),
        (("delete", "../ranker", *TO), ["../ranker", "lowercase"]),
    ],
)
def test_a_wrong_command_is_explained(models, arguments, words):
    result = cli_in_process(*(models if word == "DIR" else word for word in arguments))
    assert result.returncode != 0
    assert names(result.stderr, *words), result.stderr


def test_a_kubeconfig_that_does_not_work_is_explained(tmp_path):
    file = tmp_path / "kubeconfig"
    file.write_text("users: [{token: a-secret-token")
    with pytest.raises(tb.DeployError, match=naming(file)) as caught:
        kubernetes.Deployment("ranker", kubeconfig=file)
    assert "a-secret-token" not in str(caught.value)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{closed.getsockname()[1]}"
        contexts = [{"name": "staging", "context": {"cluster": "a", "namespace": "search"}}]
        file.write_text(
            json.dumps({"contexts": contexts, "clusters": [{"name": "a", "cluster": {"server": server}}]})
        )
        with pytest.raises(tb.DeployError, match=naming("production")):
            kubernetes.Deployment("ranker", kubeconfig=file, context="production")
        deployment = kubernetes.Deployment("ranker", kubeconfig=file, context="staging")
        assert deployment.namespace == "search"
        with pytest.raises(tb.DeployError, match=naming(server, "reached")):
            deployment.rollback()
