"""Deploys real images to the real one-node cluster that scripts/cluster/start.py runs.

The tests of the signed models share one deployment, which serves version 1 before and after each of them.
"""

import base64
import contextlib
import io
import json
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path

import docker
import numpy as np
import psutil
import pytest
import yaml
from docstrings import run_examples
from naming import naming
from projects import built, write
from support import ROOT, WEIGHTS, build, cli_in_process, eventually, linear, output_of, rows, start_python

import tritonbuild as tb
from tritonbuild import kubernetes
from tritonbuild.host.cache import cache_root

pytestmark = pytest.mark.slow

NAMESPACE = "models"
X = rows(2, seed=5)
TEXT = "$(HOME) $$ y: [1e3"
SPEC = """
import tritonbuild as tb

class Spec(tb.InferenceSpec):
    def load(self, model_dir):
        return None

    def invoke(self, input, model):
        return input * {scale}
"""
# Calls the Service from the cluster's network until standard input is closed. One caller makes a new connection
# for each request, and the others keep one client, over HTTP or gRPC.
LOAD = """
import json, sys, threading, time
import numpy as np
import tritonbuild as tb

answers, errors, done = [], [], threading.Event()

def call(url, reconnects):
    client = tb.Client(url, "model", timeout=30)
    while not done.wait(0.03):
        try:
            answers.append(float(client.predict(np.ones((1, 4), np.float32))[0, 0]))
        except tb.TritonBuildError as error:
            errors.append(f"After {len(answers)} answers: {error}")
        if reconnects:
            client.close()

http = sys.argv[1]
grpc = http.replace("http", "grpc").replace(":8000", ":8001")
callers = [(http, True), (http, False), (http, False), (grpc, False)]
threads = [threading.Thread(target=call, args=caller) for caller in callers]
[thread.start() for thread in threads]
while not answers and not errors:
    time.sleep(0.01)
print("started", flush=True)
sys.stdin.read()
done.set()
[thread.join() for thread in threads]
print(json.dumps([answers, errors]))
"""


@dataclass
class Cluster:
    process: subprocess.Popen
    kubeconfig: str
    registry: str
    containerd: str

    def import_images(self, store, images):
        """Copy images from Docker to containerd. The node runs those in the store "k8s.io"."""
        ctr = ["ctr", "--address", self.containerd, "--namespace", store, "images", "import", "-"]
        with subprocess.Popen(["docker", "save", *images], stdout=subprocess.PIPE) as saving:
            output_of(*ctr, *([] if store == "k8s.io" else ["--no-unpack"]), stdin=saving.stdout)

    def push(self, image, tag):
        """Push an image from the store "built". Docker would compress it first, which takes a minute."""
        ctr = ["ctr", "--address", self.containerd, "--namespace", "built"]
        output_of(*ctr, "images", "push", "--plain-http", tag, image)

    def kubectl(self, *arguments, input=None):
        (program,) = cache_root().glob("kubernetes-*/env/bin/kubectl")
        cache = Path(self.kubeconfig).with_name("kubectl")
        command = [
            program,
            "--kubeconfig",
            self.kubeconfig,
            "--cache-dir",
            cache,
            "--namespace",
            NAMESPACE,
            *arguments,
        ]
        result = subprocess.run(command, input=input, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def get(self, *arguments):
        return json.loads(self.kubectl("get", *arguments, "-o", "json"))

    def contents(self, name):
        """Return the objects of a deployment that are not being deleted, with their specs or data."""
        kinds = "deployments,replicasets,services,secrets,pods,hpa,pdb"
        found = self.get(kinds, "-l", f"app.kubernetes.io/name={name}")["items"]
        return {
            (item["kind"], item["metadata"]["name"]): item.get("spec") or item["data"]
            for item in found
            if "deletionTimestamp" not in item["metadata"]
        }

    def pods(self, name):
        return self.get("pods", "-l", f"tritonbuild/serves={name}")["items"]

    def service_url(self, name):
        return f"http://{self.get('service', name)['spec']['clusterIP']}:8000"

    def inside(self, *command):
        return ["nsenter", "--net", "--target", str(self.process.pid), *command]

    @contextlib.contextmanager
    def load(self, name):
        """Call the Service during the block. Afterwards, the list has the scale of the model behind each answer."""
        command, scales = self.inside(sys.executable, "-c", LOAD, self.service_url(name)), []
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as callers:
            assert callers.stdout.readline() == "started\n"
            try:
                yield scales
            finally:
                answers, errors = json.loads(callers.communicate()[0])
        assert errors == []
        scales += [round(answer / WEIGHTS[:, 0].sum(), 3) for answer in answers]


@pytest.fixture(scope="module")
def cluster(image):
    """A cluster whose current context has a namespace that enforces the "restricted" Pod Security level."""
    command = [sys.executable, ROOT / "scripts/cluster/start.py"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process, pytest.MonkeyPatch.context() as patch:
        if not (line := process.stdout.readline()):
            reason = process.stderr.read()
            (pytest.skip if "requires" in reason[:30] and not os.environ.get("CI") else pytest.fail)(reason)
        found = Cluster(process, **json.loads(line))
        patch.setenv("KUBECONFIG", found.kubeconfig)
        found.kubectl("create", "namespace", NAMESPACE)
        found.kubectl("label", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=restricted")
        found.kubectl("config", "set-context", "--current", "--namespace", NAMESPACE)
        yield found
    assert not Path(found.kubeconfig).exists()


@pytest.fixture(scope="module")
def engine(cluster):
    """The Docker engine. The images for the cluster's registry are removed at the end."""
    with contextlib.closing(docker.from_env()) as client:
        yield client
        for own in client.api.images():
            for tag in own["RepoTags"] or ():
                if tag.startswith(f"{cluster.registry}/"):
                    client.images.remove(tag)


@pytest.fixture(scope="module")
def versions(cluster, engine, image, tmp_path_factory):
    """A repository and an image for each scale, with the ONNX model "model" and the signed Python model "spec"."""
    found = {}
    for scale in (1, 2):
        folder = tmp_path_factory.mktemp("version")
        (folder / f"scaled_{scale}.py").write_text(SPEC.format(scale=scale))
        build(linear(folder / "linear.onnx", scale), folder / "models", examples=[rows(2)])
        repo = build(f"{folder}/scaled_{scale}.py:Spec", folder / "models", name="spec", examples=[rows(2)])
        tag = f"{cluster.registry}/scaled:{scale}"
        tb.containerize(repo, tag, base=image)
        found[scale] = repo, tag
    crashing = f"{cluster.registry}/scaled:crashing"
    dockerfile = f'FROM {tag}\nENTRYPOINT ["sh", "-c", "echo A library is missing; exit 3"]'
    engine.images.build(fileobj=io.BytesIO(dockerfile.encode()), tag=crashing, rm=True)
    found["crashing"] = repo, crashing
    tags = [tag for _, tag in found.values()]
    cluster.import_images("built", tags)
    for tag in tags:
        cluster.push(tag, tag)
    return found


def deploy(repo, image, **options):
    return kubernetes.deploy(repo, image, **{"name": "scaled", "environment": {"NOTE": TEXT}, **options})


@pytest.fixture(scope="module")
def deployed(versions):
    return deploy(*versions[1])


def assert_serves(client, scale):
    np.testing.assert_allclose(client.predict(X), X @ WEIGHTS[:, :3] * scale, rtol=1e-4, atol=1e-5)


def test_signed_models_are_served_in_a_restricted_namespace(cluster, deployed):
    assert {check.name: check.status for check in deployed.checks} == {"model": "passed", "spec": "passed"}
    with kubernetes.Deployment("scaled").client() as client, deployed.client("spec") as spec:
        assert_serves(client, 1)
        np.testing.assert_array_equal(spec.predict(X), X)
    contents = cluster.contents("scaled")
    assert sorted(kind for kind, _ in contents) == ["Deployment", "Pod", "ReplicaSet", "Secret", "Service"]
    key = Path(os.environ["TRITONBUILD_KEY_FILE"]).read_text()
    (secret,) = (data for (kind, _), data in contents.items() if kind == "Secret")
    assert base64.b64decode(secret["signing.key"]).decode() == key
    assert key.strip() not in cluster.kubectl("get", "all,events", "-o", "json")
    assert cluster.kubectl("exec", "deployment/scaled", "--", "printenv", "NOTE") == f"{TEXT}\n"
    with pytest.raises(tb.DeployError, match=naming("scaled", "previous version")):
        deployed.rollback()


def test_diff_with_a_deployment(versions, deployed):
    assert tb.diff(deployed, versions[1][0]).same
    result = tb.diff(f"kubernetes://{NAMESPACE}/scaled", versions[2][0])
    found = {model.name: model.answers.outputs[0].relative_error for model in result.models}
    assert found.keys() == {"model", "spec"}
    assert all(0.5 < error <= 1 for error in found.values())  # The second version doubles every output.


def test_a_deployment_of_a_project(cluster, versions, tmp_path, monkeypatch):
    linear(tmp_path / "linear.onnx")
    (tmp_path / "kubeconfig").symlink_to(cluster.kubeconfig)
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "absent"))
    text = f"""
        [models.model]
        source = "linear.onnx"
        [models.spec]
        source = "scaled_1.py:Spec"
        examples = "rows.npy"
        [deployments.staging]
        to = "kubernetes"
        image = "{versions[1][1]}"
        kubeconfig = "kubeconfig"
    """
    np.save(tmp_path / "rows.npy", rows(2))
    built(write(tmp_path, text, scaled_1=SPEC.format(scale=1)))
    for command in ("deploy", "diff staging models", "delete staging"):
        result = cli_in_process(*command.split(), cwd=tmp_path)
        assert result.returncode == 0, result.stdout + result.stderr
        assert bool(cluster.contents("staging")) == (command != "delete staging")


def test_an_image_that_crashes_or_answers_wrongly_leaves_the_old_version_serving(cluster, versions, deployed):
    repo, wrong, crashing = versions[1][0], versions[2][1], versions["crashing"][1]
    before = cluster.contents("scaled")
    with cluster.load("scaled") as scales:
        with pytest.raises(
            tb.DeployError, match=naming(crashing, "status 3", "Started", "A library is missing")
        ):
            deploy(repo, crashing)
        with pytest.raises(tb.DeployError, match=naming("'model'", "does not match", "Scheduled", "READY")):
            deploy(repo, wrong)
        with pytest.raises(tb.DeployError, match=naming("scaled:absent", "not found", "pull_secrets")):
            deploy(repo, f"{cluster.registry}/scaled:absent")
    assert set(scales) == {1}
    assert cluster.contents("scaled") == before


def test_another_model_under_the_same_name_is_refused(cluster, versions, tmp_path):
    other = shutil.copytree(versions[1][0], tmp_path / "models")
    build(linear(tmp_path / "narrow.onnx", width=2), other, examples=[rows(2)], overwrite=True)
    with pytest.raises(tb.DeployError, match=naming("FP32[batch, 3]", "FP32[batch, 2]")):
        deploy(other, versions[1][1], name="first")
    assert cluster.contents("first") == {}


def test_a_key_is_refused_for_an_image_that_would_ignore_it(cluster, versions):
    with pytest.raises(tb.DeployError, match=naming("gateway")):
        deploy(*versions[1], name="first", api_key="a-key-for-the-tests")
    assert cluster.contents("first") == {}


def test_a_killed_python_process_is_recovered_without_help(cluster, deployed):
    def answers():
        with contextlib.suppress(tb.InferenceError):
            return np.array_equal(client.predict(X), X)

    (before,) = cluster.pods("scaled")
    processes = psutil.Process(cluster.process.pid).children(recursive=True)
    stubs = [process for process in processes if process.name().startswith("triton_python")]
    (stub,) = (process for process in stubs if "/spec/" in " ".join(process.cmdline()))
    with deployed.client("spec", timeout=5) as client:
        assert answers()
        stub.kill()
        eventually(answers)
    eventually(lambda: cluster.pods("scaled")[0]["status"]["containerStatuses"][0]["ready"])
    (after,) = cluster.pods("scaled")
    assert after["metadata"]["uid"] == before["metadata"]["uid"]
    metrics = f"/api/v1/namespaces/{NAMESPACE}/pods/{after['metadata']['name']}:8003/proxy/metrics"
    assert "tritonbuild_restarts_total 1" in cluster.kubectl("get", "--raw", metrics)


def test_an_update_and_a_rollback_under_load_fail_no_request(cluster, versions, deployed):
    """The new image is pushed under the tag that is already deployed."""
    tag = versions[1][1]
    forwarded, done = [], threading.Event()

    def call_from_outside():
        with deployed.client("spec") as client:
            while not done.wait(0.1):
                try:
                    forwarded.append(float(client.predict(np.ones((1, 4), np.float32))[0, 0]))
                except tb.TritonBuildError as error:
                    forwarded.append(error)

    def replaced():
        return len(cluster.pods("scaled")) == 1

    cluster.push(versions[2][1], tag)
    caller = threading.Thread(target=call_from_outside)
    try:
        with cluster.load("scaled") as scales:
            caller.start()
            deploy(versions[2][0], tag, disruption_budget=True)
            eventually(replaced)
            assert cli_in_process("rollback", "scaled", "--to", "kubernetes").returncode == 0
            eventually(replaced)
    finally:
        done.set()
        caller.join()
        cluster.push(tag, tag)
    for seen in (scales, forwarded):
        assert (seen[0], set(seen), seen[-1]) == (1, {1, 2}, 1)


def test_a_rollout_that_fails_after_the_candidate_is_undone(cluster, versions, deployed, caplog):
    """The new pod's Secret disappears after the candidate has used it."""

    class Saboteur(logging.Handler):
        def emit(self, record):
            if record.getMessage().startswith("Checking"):
                cluster.kubectl("delete", "secret", "passing", "--ignore-not-found")

    cluster.kubectl("create", "secret", "generic", "passing", "--from-literal=A=b")
    budget = kubernetes.manifests(*versions[1], name="scaled", disruption_budget=True)[-1]
    cluster.kubectl("apply", "--server-side", "-f-", input=json.dumps(budget))  # The update removes it.
    before, logger = cluster.contents("scaled"), logging.getLogger("tritonbuild.kubernetes")
    logger.addHandler(saboteur := Saboteur())
    try:
        with (
            caplog.at_level("INFO", logger.name),
            pytest.raises(tb.DeployError, match=naming('"passing" not found')),
        ):
            deploy(*versions[2], env_secrets=["passing"])
    finally:
        logger.removeHandler(saboteur)
    assert cluster.contents("scaled") == before


def test_an_interrupted_first_deployment_leaves_nothing(cluster, versions):
    code = """
        import sys
        from tritonbuild import kubernetes
        kubernetes.deploy(*sys.argv[1:], name="interrupted")
    """
    with start_python(code, versions[1][0].path, versions[1][1], stderr=subprocess.PIPE) as process:
        eventually(lambda: time.sleep(0.3) or cluster.pods("interrupted"))
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in process.communicate()[1]
    eventually(lambda: cluster.contents("interrupted") == {})


def test_objects_of_other_owners_are_not_touched(cluster, versions):
    cluster.kubectl("create", "deployment", "theirs", "--image=theirs", "--replicas=0")
    cluster.kubectl("create", "service", "clusterip", "their-service", "--tcp=80")

    def theirs():
        return [item["spec"] for item in cluster.get("deployment/theirs", "service/their-service")["items"]]

    before = theirs()
    for name, kind in (("theirs", "Deployment"), ("their-service", "Service")):
        with pytest.raises(tb.DeployError, match=naming(name, kind, "did not create")):
            deploy(*versions[1], name=name)
    for action in (kubernetes.Deployment.rollback, kubernetes.Deployment.delete):
        with pytest.raises(tb.DeployError, match=naming("theirs", "did not create")):
            action(kubernetes.Deployment("theirs"))
    kubernetes.Deployment("their-service").delete()
    assert theirs() == before


def test_a_missing_namespace_or_secret_is_named(cluster, versions):
    with pytest.raises(tb.DeployError, match=naming("nowhere", "create namespace")):
        deploy(*versions[1], namespace="nowhere")
    with pytest.raises(tb.DeployError, match=naming("absent", "signing.key")):
        deploy(*versions[1], name="first", signing_secret="absent")


def test_kubectl_reads_the_printed_manifests_as_they_were_meant(cluster, versions):
    texts = {
        f"V{n}": text for n, text in enumerate(["y", "no", "1e3", "0o7", "1_0", "null", "a: b\n---\n#", "é"])
    }
    options = [word for name, text in texts.items() for word in ("--setenv", f"{name}={text}")]
    options += ["--max-replicas", "3", "--disruption-budget", "--gpus", "1", "--deployment-name", "printed"]
    printed = cli_in_process(
        "deploy", versions[1][0].path, "--to", "kubernetes", "--image", "a:1", "--dry-run", *options
    )
    read = cluster.kubectl(
        "apply", "--server-side", "--dry-run=server", "-f-", "-ojson", input=printed.stdout
    )
    objects = json.loads(read)["items"]
    assert [item["kind"] for item in objects] == [item["kind"] for item in yaml.safe_load_all(printed.stdout)]
    variables = objects[0]["spec"]["template"]["spec"]["containers"][0]["env"]
    assert {own["name"]: own["value"] for own in variables if "value" in own} == texts


@pytest.fixture(scope="module")
def slim(cluster, engine, python_base, tmp_path_factory):
    """A repository and its slim image, which is loaded onto the node and is not in the registry."""
    folder, tag = tmp_path_factory.mktemp("slim"), f"{cluster.registry}/slim:1"
    repo = build(linear(folder / "linear.onnx", width=2), folder / "models", examples=[rows(2)])
    tb.containerize(repo, tag, base=python_base, slim=True)
    cluster.import_images("k8s.io", [tag])
    return repo, tag


def test_a_slim_image_requires_its_api_key(cluster, slim, caplog):
    def status(*headers):
        url = f"{cluster.service_url('slim')}/v2/models/model/config"
        command = ["curl", "-s", "--noproxy", "*", "-o", os.devnull, "-w", "%{http_code}", *headers, url]
        return subprocess.run(cluster.inside(*command), capture_output=True, text=True).stdout

    repo, tag = slim
    with caplog.at_level("DEBUG", "tritonbuild"):
        deployment = kubernetes.deploy(repo, tag, name="slim", max_replicas=3)
    assert [check.status for check in deployment.checks] == ["passed"]
    before = cluster.contents("slim")
    ((secret, data),) = ((name, data) for (kind, name), data in before.items() if kind == "Secret")
    key = base64.b64decode(data["api-key"]).decode()
    assert secret in caplog.text
    assert key not in caplog.text + cluster.kubectl("get", "all,events", "-o", "json")
    eventually(lambda: status() == "401")
    assert status("-H", f"Authorization: Bearer {key}") == "200"
    with deployment.client() as client:
        np.testing.assert_allclose(client.predict(X), X @ WEIGHTS[:, :2], rtol=1e-4, atol=1e-5)

    # Deploying again keeps the key, the pods, and the number of replicas that the autoscaler has chosen.
    cluster.kubectl("scale", "deployment/slim", "--replicas=2")
    kubernetes.deploy(repo, tag, name="slim", max_replicas=3)
    after = cluster.contents("slim")
    assert before.keys() < after.keys()
    assert after["Deployment", "slim"] == {**before["Deployment", "slim"], "replicas": 2}

    cluster.kubectl("create", "secret", "generic", "slim-api-key", "--from-literal=api-key=theirs")
    for _ in range(2):
        assert cli_in_process("delete", "slim", "--to", "kubernetes").returncode == 0
    assert cluster.contents("slim") == {}
    assert cluster.get("secret", "slim-api-key")


def test_the_examples_in_the_docstrings_run_with_the_documented_permissions(
    cluster, slim, tmp_path, monkeypatch
):
    permissions = {
        "deployments,services": "get,create,patch,delete",
        "pods,secrets": "get,list,create,delete",
        "replicasets": "list,delete",
        "pods/portforward": "get,create",
    }
    cluster.kubectl("create", "serviceaccount", "deployer")
    for number, (resources, verbs) in enumerate(permissions.items()):
        cluster.kubectl("create", "role", f"r{number}", "--resource", resources, "--verb", verbs)
        cluster.kubectl(
            "create",
            "rolebinding",
            f"r{number}",
            f"--role=r{number}",
            f"--serviceaccount={NAMESPACE}:deployer",
        )
    config = yaml.safe_load(Path(cluster.kubeconfig).read_text())
    config["users"][0]["user"] = {"token": cluster.kubectl("create", "token", "deployer").strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    repo, tag = slim
    for name in ("deploy", "Deployment"):
        run_examples(
            f"tritonbuild.kubernetes.{name}",
            {"kubernetes": kubernetes, "repo": repo, "image": tag, "x": rows(3)},
        )
