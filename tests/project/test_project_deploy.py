"""The named deployments of a project. tests/kubernetes/test_cluster.py deploys one to a real cluster."""

import json
import shutil

import pytest
from aws import NOTHING, ROLE
from naming import names
from projects import built, edit, write
from support import cli_in_process, linear

PROJECT = f"""
    load_check = false
    [models.ranker]
    source = "ranker.onnx"
    [models.other]
    source = "other.onnx"

    [deployments.live]
    to = "sagemaker"
    endpoint_name = "search"
    models = ["ranker"]
    role = "{ROLE}"
    instance_type = "ml.c5.xlarge"
    replay = false
    autoscaling = {{ min = 1, max = 3, target = 500 }}
    environment = {{ NOTE = " a = $(b) ", LEVEL = "info" }}

    [deployments.staging]
    to = "kubernetes"
    image = "example.com/search:1"
    namespace = "trial"
    replicas = 3
    cpu = 0.5
    no_auth = true
    args = ["--log-verbose=1"]
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = write(tmp_path_factory.mktemp("project"), PROJECT)
    for name in ("ranker", "other"):
        linear(folder / f"{name}.onnx")
    built(folder)
    return folder


@pytest.fixture
def project(original, tmp_path):
    return shutil.copytree(original, tmp_path / "project")


def test_deploy_roll_back_and_delete_on_sagemaker(project, cloud, monkeypatch):
    monkeypatch.setattr("boto3.Session", lambda **_: cloud.session)
    for level in ("debug", "error"):
        result = cli_in_process("deploy", "live", "--setenv", f"LEVEL={level}", cwd=project / "models")
        assert result.stdout.startswith("search is InService\n"), result.stderr
    assert cloud.sent("CreateEndpointConfig")[0]["ProductionVariants"][0]["InstanceType"] == "ml.c5.xlarge"
    assert cloud.sent("RegisterScalableTarget")[-1]["MaxCapacity"] == 3
    assert cli_in_process("rollback", "live", cwd=project).returncode == 0
    wanted = {"NOTE": " a = $(b) ", "LEVEL": "debug", "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME": "ranker"}
    assert wanted.items() <= cloud.container("search")["Environment"].items()
    assert cli_in_process("delete", "live", cwd=project).returncode == 0
    assert cloud.inventory() == NOTHING


def test_the_manifests_follow_the_table_and_options_override_it(project):
    edit(project / "tritonbuild.toml", "[deployments.live]", "[unused]")
    text = (project / "tritonbuild.toml").read_text()
    (project / "tritonbuild.toml").write_text(
        text[: text.index("[unused]")] + text[text.index("[deployments.s") :]
    )
    result = cli_in_process("deploy", "--image", "example.com/search:2", "--dry-run", "--json", cwd=project)
    deployment = json.loads(result.stdout)["items"][0]
    assert (deployment["metadata"]["name"], deployment["metadata"]["namespace"]) == ("staging", "trial")
    [container] = deployment["spec"]["template"]["spec"]["containers"]
    assert (deployment["spec"]["replicas"], container["image"]) == (3, "example.com/search:2")
    assert container["resources"]["requests"]["cpu"] == "0.5"
    assert "--log-verbose=1" in container["args"]


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ([], ["live", "staging"]),
        (["live", "--to", "kubernetes"], ["sagemaker", "--to"]),
        (["staging", "--role", "a"], ["--role", "kubernetes"]),
        (["stagin"], ["'stagin'", "'staging'"]),
    ],
)
def test_a_deployment_that_is_not_clear(project, arguments, named):
    result = cli_in_process("deploy", *arguments, "--dry-run", cwd=project)
    assert result.returncode != 0
    assert names(result.stderr, *named), result.stderr


def test_a_model_that_is_out_of_date_or_removed_is_not_deployed(project):
    linear(project / "other.onnx", 2)
    assert cli_in_process("deploy", "live", "--dry-run", cwd=project).returncode == 0
    assert names(cli_in_process("deploy", "staging", "--dry-run", cwd=project).stderr, "error", "other.onnx")
    edit(project / "tritonbuild.toml", '[models.other]\nsource = "other.onnx"', "")
    assert names(cli_in_process("deploy", "staging", "--dry-run", cwd=project).stderr, "error", "--prune")


def test_a_mistake_in_the_file_does_not_block_deploying_a_folder(project):
    edit(project / "tritonbuild.toml", "replicas", "replica")
    command = ["deploy", "models", "--to", "kubernetes", "--image", "example.com/a:1", "--dry-run"]
    assert cli_in_process(*command, cwd=project).returncode == 0
