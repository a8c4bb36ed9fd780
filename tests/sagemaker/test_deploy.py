"""Deployment, tested against moto's control plane."""

import functools
import json
import re
import shutil
import time

import boto3
import numpy as np
import pytest
import specs
from aws import ACCOUNT, BUCKET, NOTHING, ROLE
from botocore.stub import Stubber
from naming import naming
from support import build, cli, linear, rows

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.deploy.replay import NoResponse
from tritonbuild.repository.signing import key_path
from tritonbuild.sagemaker import plan as plan_module
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    """Builds one repository for each scale and set of options. The tests share them and must not change them."""

    @functools.cache
    def built(scale=1, **options):
        folder = tmp_path_factory.mktemp("network")
        return build(linear(folder / "m.onnx", scale), folder / "models", **options)

    return built


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    return build(specs.Double(), tmp_path_factory.mktemp("signed") / "models", examples=rows(1))


@pytest.mark.fast
def test_the_public_names():
    assert sagemaker.__all__ == [
        "Autoscaling",
        "Endpoint",
        "Package",
        "Plan",
        "deploy",
        "package",
        "register",
    ]


def test_every_setting_reaches_its_request(cloud, network):
    cloud.session.client("iam").create_role(RoleName="serving", AssumeRolePolicyDocument="{}")
    cloud.s3.create_bucket(Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    endpoint = cloud.deploy(
        network(),
        role="serving",
        endpoint_name="ranker",
        bucket="mine",
        prefix="/team/a/",
        image="registry.example.test/triton:25.09-own",
        image_config={"RepositoryAccessMode": "Vpc"},
        instance_count=2,
        volume_size=30,
        download_timeout=600,
        startup_timeout=900,
        subnets=["subnet-1"],
        security_groups=["sg-1"],
        kms_key="s3-key",
        volume_kms_key="volume-key",
        tags={"team": "a"},
        environment={"MAX_TOKENS": "5", "DB_SECRET": "arn:aws:secretsmanager:us-west-2:1:secret:db"},
        data_capture=0,
        autoscaling=sagemaker.Autoscaling(2, 4, 100),
    )
    (model,), (config,), (created,) = map(
        cloud.sent, ("CreateModel", "CreateEndpointConfig", "CreateEndpoint")
    )
    container = model["PrimaryContainer"]
    assert (model["ExecutionRoleArn"], model["VpcConfig"]) == (
        ROLE,
        {"Subnets": ["subnet-1"], "SecurityGroupIds": ["sg-1"]},
    )
    assert (container["Image"], container["ImageConfig"]) == (
        "registry.example.test/triton:25.09-own",
        {"RepositoryAccessMode": "Vpc"},
    )
    assert container["ModelDataUrl"].startswith("s3://mine/team/a/archives/")
    assert container["Environment"]["MAX_TOKENS"] == "5"
    assert config["ProductionVariants"] == [
        {
            "VariantName": "AllTraffic",
            "ModelName": model["ModelName"],
            "InstanceType": "ml.g4dn.xlarge",
            "InitialInstanceCount": 2,
            "VolumeSizeInGB": 30,
            "ModelDataDownloadTimeoutInSeconds": 600,
            "ContainerStartupHealthCheckTimeoutInSeconds": 900,
            "InferenceAmiVersion": "al2023-ami-sagemaker-inference-gpu-4-1",
        }
    ]
    capture = config["DataCaptureConfig"]
    assert (config["KmsKeyId"], capture["KmsKeyId"], capture["InitialSamplingPercentage"]) == (
        "volume-key",
        "s3-key",
        0,
    )
    assert cloud.sent("PutObject")[0]["SSEKMSKeyId"] == "s3-key"
    assert all({"Key": "team", "Value": "a"} in request["Tags"] for request in (model, config, created))
    assert [(r["MinCapacity"], r["MaxCapacity"]) for r in cloud.sent("RegisterScalableTarget")] == [(2, 4)]
    assert [check.status for check in endpoint.checks] == [
        "skipped"
    ]  # This user is not allowed to invoke the endpoint.
    endpoint.delete()
    assert cloud.inventory() == NOTHING
    assert (
        cloud.session.client("application-autoscaling").describe_scalable_targets(
            ServiceNamespace="sagemaker"
        )["ScalableTargets"]
        == []
    )


def test_uploads_are_multipart_and_made_once(cloud, repo, tmp_path, caplog):
    caplog.set_level("INFO", "tritonbuild")
    build(linear(tmp_path / "m.onnx"), repo)
    (repo / "model" / "1" / "big").write_bytes(np.random.default_rng(0).bytes(17 << 20))
    one, two = cloud.deploy(repo, endpoint_name="one"), cloud.deploy(repo, endpoint_name="two")
    cloud.deploy(repo, endpoint_name="two")
    assert (len(cloud.sent("CreateMultipartUpload")), len(cloud.sent("UploadPart"))) == (1, 2)
    assert cloud.sent("CreateMultipartUpload")[0]["ExpectedBucketOwner"] == ACCOUNT
    assert (len(cloud.sent("CreateModel")), cloud.sent("UpdateEndpoint")) == (2, [])
    assert "100%" in caplog.text
    one.delete()
    assert len(cloud.inventory()["objects"]) == 1
    two.delete()
    assert cloud.inventory() == NOTHING


def test_a_default_bucket_that_someone_else_owns(cloud):
    aws = Aws(cloud.session)
    with Stubber(aws.s3) as stub, pytest.raises(tb.DeployError, match=BUCKET):
        stub.add_client_error(
            "head_bucket", "403", expected_params={"Bucket": BUCKET, "ExpectedBucketOwner": ACCOUNT}
        )
        storage.ensure_default_bucket(aws)
    assert cloud.sent("CreateBucket") == []


def test_an_archive_in_s3_is_used_in_place_and_never_deleted(cloud, signed, tmp_path, monkeypatch):
    made = sagemaker.package(signed, tmp_path)
    cloud.s3.create_bucket(Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    cloud.s3.upload_file(str(made.path), "mine", "a/model.tar.gz")
    endpoint = cloud.deploy("s3://mine/a/model.tar.gz")
    container = cloud.container(endpoint.name)
    assert (container["ModelDataUrl"], container["Environment"]) == (
        "s3://mine/a/model.tar.gz",
        made.environment,
    )
    endpoint.delete()
    assert cloud.inventory() == {**NOTHING, "objects": ["a/model.tar.gz"]}
    assert cloud.deploy(made, dry_run=True).model["PrimaryContainer"]["Environment"] == made.environment
    monkeypatch.setenv("TRITONBUILD_KEY_FILE", str(tmp_path / "absent.key"))
    with pytest.raises(tb.SignatureError, match="s3://mine/a/model.tar.gz"):
        cloud.deploy("s3://mine/a/model.tar.gz")


def test_an_update_replaces_the_earlier_version(cloud, network):
    cloud.deploy(network(), autoscaling=sagemaker.Autoscaling(1, 3, 50))
    before = cloud.inventory()
    endpoint = cloud.deploy(network(2), wait=False, replay=False)
    assert endpoint.status == "Updating"
    assert set(before["models"]) < set(cloud.inventory()["models"])
    after = endpoint.wait() and cloud.inventory()
    assert after["endpoints"] != before["endpoints"]
    assert all(len(after[kind]) == 2 for kind in ("configs", "models", "objects"))
    assert cloud.sent("UpdateEndpoint")[-1]["RetainAllVariantProperties"]

    del cloud.calls[:]
    cloud.deploy(network(2), instance_type="ml.g4dn.2xlarge")
    order = ["DeregisterScalableTarget", "UpdateEndpoint", "RegisterScalableTarget", "PutScalingPolicy"]
    assert [name for name, _ in cloud.calls if name in order] == order
    assert cloud.sent("RegisterScalableTarget")[0]["MaxCapacity"] == 3


def test_an_update_that_gets_no_response_is_rolled_back(cloud, relay, network, monkeypatch):
    monkeypatch.setattr("tritonbuild.sagemaker.invokers._MAX_ATTEMPTS", 1)
    relay.container, relay.throttle = str, 1000
    [check] = cloud.deploy(network()).checks
    assert check.status == "skipped" and "ThrottlingException" in check.detail
    before = cloud.inventory()
    with pytest.raises(tb.DeployError, match="replay=False") as raised:
        cloud.deploy(network(2))
    assert isinstance(raised.value.__cause__, NoResponse)
    assert cloud.inventory() == before


@pytest.mark.parametrize("instance_type", ["ml.g4dn.xlarge", "ml.g4dn.2xlarge"])
@pytest.mark.parametrize("autoscaling", [sagemaker.Autoscaling(1, 8, 50), None])
def test_a_rollback_does_not_shrink_a_scaled_out_endpoint(
    cloud, relay, network, monkeypatch, autoscaling, instance_type
):
    name = cloud.deploy(network(), autoscaling=autoscaling).name
    cloud.scale(name, 6)
    monkeypatch.setattr("tritonbuild.sagemaker.invokers._MAX_ATTEMPTS", 1)
    relay.container, relay.throttle = str, 1000
    before = cloud.inventory()
    with pytest.raises(tb.DeployError, match="replay=False"):
        cloud.deploy(network(2), instance_type=instance_type)
    assert len(cloud.sent("UpdateEndpoint")) == 2
    assert (cloud.instances(name), cloud.inventory()) == (6, before)


@pytest.mark.parametrize(("trouble", "count"), [("stale_reads", 2), ("lost_responses", 1)])
def test_a_transient_error_does_not_fail_a_deployment(cloud, network, trouble, count):
    for scale in (1, 2):
        setattr(cloud, trouble, count)
        assert cloud.deploy(network(scale), replay=False).status == "InService"
        assert cloud.inventory()["endpoints"] == {
            "tritonbuild-model": cloud.sent("CreateModel")[-1]["ModelName"]
        }
        assert getattr(cloud, trouble) == 0


def test_a_config_that_is_never_found_leaves_nothing(cloud, network):
    cloud.stale_reads = 1000
    with pytest.raises(tb.DeployError, match="Could not find endpoint configuration"):
        cloud.deploy(network())
    assert cloud.inventory() == NOTHING


def test_an_update_keeps_one_earlier_version(cloud, network):
    seen = []
    for scale in (1, 2, 3, 3):
        assert cloud.deploy(network(scale)).checks[0].status == "skipped"
        seen.append(cloud.inventory()["endpoints"]["tritonbuild-model"])
    after = cloud.inventory()
    assert after["configs"] == after["models"] == sorted(seen[1:3])
    assert len(after["objects"]) == 2


def test_a_multi_model_endpoint_keeps_the_earlier_archive_too(cloud, network):
    for scale in (1, 2, 3, 3):
        endpoint = cloud.deploy(network(scale), endpoint_name="many", multi_model=True)
    assert len(cloud.inventory()["objects"]) == 4  # Two archives, the index and the earlier index.
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_the_advice_for_another_multi_model_folder_works(cloud, network):
    options = {"endpoint_name": "many", "multi_model": True}
    cloud.deploy(network(), prefix="team/a", **options)
    with pytest.raises(tb.DeployError, match=naming(f"bucket={BUCKET!r}", "prefix='team/a'")):
        cloud.deploy(network(2), **options)
    cloud.deploy(network(2), bucket=BUCKET, prefix="team/a", **options)

    folder, options["endpoint_name"] = f"s3://{BUCKET}/own/", "own"
    cloud.deploy(folder, **options)
    with pytest.raises(tb.DeployError, match=naming(folder)) as raised:
        cloud.deploy(network(), **options)
    assert "prefix=" not in str(raised.value)
    cloud.deploy(folder, **options)


@pytest.mark.parametrize("kind", ["multi_model", "asynchronous"])
def test_an_update_cannot_change_the_kind_of_endpoint(cloud, network, kind):
    cloud.deploy(network(), endpoint_name="special", **{kind: True})
    with pytest.raises(tb.DeployError, match=naming("special", f"{kind}=True")):
        cloud.deploy(network(), endpoint_name="special")
    cloud.deploy(network(), endpoint_name="plain")
    with pytest.raises(tb.DeployError, match=naming("plain", f"`{kind}`")):
        cloud.deploy(network(), endpoint_name="plain", **{kind: True})


def test_a_failed_creation_shows_why_and_leaves_nothing(cloud, network):
    logs, group = cloud.session.client("logs"), {"logGroupName": "/aws/sagemaker/Endpoints/tritonbuild-model"}
    logs.create_log_group(**group)
    logs.create_log_stream(**group, logStreamName="AllTraffic/i-1")
    event = {"timestamp": int(time.time() * 1000), "message": "error: out of memory"}
    logs.put_log_events(**group, logStreamName="AllTraffic/i-1", logEvents=[event])
    cloud.outcomes.append("The primary container did not pass the ping health check.")
    with pytest.raises(tb.DeployError, match="ping health check") as raised:
        cloud.deploy(network())
    assert "error: out of memory" in str(raised.value)
    assert cloud.inventory() == NOTHING


def test_a_rejected_request_leaves_nothing(cloud, network):
    with pytest.raises(tb.DeployError, match="CreateEndpointConfig"):
        cloud.deploy(network(), instance_type="ml.g5.tiny")
    assert cloud.inventory() == NOTHING


def test_a_failed_update_leaves_the_earlier_version_serving(cloud, network):
    cloud.deploy(network())
    before = cloud.inventory()
    cloud.outcomes.append("Insufficient capacity.")
    with pytest.raises(tb.DeployError, match="Insufficient capacity") as raised:
        cloud.deploy(network(2))
    assert "ResourceNotFoundException" not in str(raised.value)  # A missing log is not an error.
    assert cloud.inventory() == before


def test_resources_that_tritonbuild_did_not_create_are_left_alone(cloud, network):
    name = "tritonbuild-model"
    cloud.sagemaker.create_model(
        ModelName=f"{name}-own", ExecutionRoleArn=ROLE, PrimaryContainer={"Image": "own"}
    )
    variant = {
        "VariantName": "a",
        "ModelName": f"{name}-own",
        "InstanceType": "ml.m5.large",
        "InitialInstanceCount": 1,
    }
    cloud.sagemaker.create_endpoint_config(EndpointConfigName=f"{name}-own", ProductionVariants=[variant])
    cloud.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=f"{name}-own")
    sagemaker.Endpoint(name, cloud.session).wait()
    theirs = cloud.inventory()
    with pytest.raises(tb.DeployError, match="endpoint_name"):
        cloud.deploy(network())
    endpoint = cloud.deploy(network(), endpoint_name=name)
    with pytest.raises(tb.DeployError, match=name):
        endpoint.delete()
    assert cloud.sent("DeleteEndpoint") == []
    cloud.sagemaker.delete_endpoint(EndpointName=name)
    endpoint.delete()
    assert cloud.inventory() == {**theirs, "endpoints": {}}

    cloud.outcomes.append("Insufficient capacity.")
    cloud.sagemaker.create_endpoint(EndpointName=name, EndpointConfigName=f"{name}-own")
    with pytest.raises(tb.DeployError, match=naming(name, "Failed", "Insufficient capacity")):
        sagemaker.Endpoint(name, cloud.session).wait()
    for options in (
        {},
        {"endpoint_name": name},
    ):  # Neither naming a failed endpoint nor waiting for it helps.
        with pytest.raises(tb.DeployError, match=naming("delete-endpoint", name)):
            cloud.deploy(network(), **options)


@pytest.mark.parametrize("options", [{}, {"multi_model": True, "endpoint_name": "many"}])
def test_a_dry_run_plans_the_real_requests_without_calling_aws(cloud, network, options):
    plan = cloud.deploy(network(), dry_run=True, **options)
    assert (plan.region, plan.updates) == ("us-west-2", None)
    assert plan.uploads[0].url in str(plan) and plan.model["ModelName"] in str(plan)
    by_name = cloud.deploy(network(), role="serving", dry_run=True, **options)
    assert by_name.uploads[0].url.startswith("s3://sagemaker-us-west-2-ACCOUNT/")
    assert cloud.calls == []
    assert cloud.deploy(network(), **options).name == plan.endpoint_name
    assert (cloud.sent("CreateModel"), cloud.sent("CreateEndpointConfig")) == (
        [plan.model],
        [plan.endpoint_config],
    )


def test_a_dry_run_does_not_look_for_credentials(network, monkeypatch):
    session = boto3.Session()
    monkeypatch.setattr(session._session, "get_credentials", pytest.fail)
    plan = sagemaker.deploy(network(), role=ROLE, instance_type="ml.g5.xlarge", session=session, dry_run=True)
    assert plan.endpoint_name == "tritonbuild-model"


def test_a_dry_run_prints_its_plan_when_aws_is_unreachable(network, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    source, machine = network().path, ["--instance-type", "ml.g5.xlarge", "--region", "eu-west-1"]
    settings = ["--autoscaling", "1,2,50", "--tag", "team=a", "--subnet", "s-1", "--security-group", "g-1"]
    plan = json.loads(
        cli("deploy", source, "--role", ROLE, *machine, *settings, "--dry-run", "--json").stdout
    )
    assert plan["uploads"][0]["url"].startswith(f"s3://sagemaker-eu-west-1-{ACCOUNT}/")
    assert {"Key": "team", "Value": "a"} in plan["model"]["Tags"]
    assert plan["model"]["VpcConfig"] == {"Subnets": ["s-1"], "SecurityGroupIds": ["g-1"]}
    assert (plan["updates"], plan["autoscaling"]) == (None, {"min": 1, "max": 2, "target": 50})


def test_a_deployment_needs_credentials(network, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    with pytest.raises(tb.DeployError, match="aws configure"):
        sagemaker.deploy(network(), role=ROLE, instance_type="ml.g5.xlarge")


def test_a_rebuild_during_a_deployment_is_noticed(cloud, signed, repo, monkeypatch):
    shutil.copytree(signed.path, repo)
    choose = plan_module.endpoint_image

    def after_an_edit(*arguments):
        (repo / "model" / "1" / "extra.txt").touch()
        tb.sign(repo)
        return choose(*arguments)

    monkeypatch.setattr(plan_module, "endpoint_image", after_an_edit)
    with pytest.raises(tb.DeployError, match=re.escape(str(repo))):
        cloud.deploy(repo)
    assert cloud.inventory() == NOTHING


def test_the_model_registry(cloud, signed):
    options = {"group": "rankers", "instance_types": ["ml.g5.xlarge"], "session": cloud.session}
    arns = [sagemaker.register(signed, **options) for _ in range(2)]
    assert [arn.rsplit("/", 2)[1:] for arn in arns] == [["rankers", "1"], ["rankers", "2"]]
    container = cloud.sent("CreateModelPackage")[0]["InferenceSpecification"]["Containers"][0]
    assert container["Environment"]["TRITONBUILD_MANIFEST_DIGESTS"] == tb.verify(signed)["model"]
    assert [f"s3://{BUCKET}/{key}" for key in cloud.inventory()["objects"]] == [container["ModelDataUrl"]]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"endpoint_name": "under_score"}, ["endpoint_name", "under_score"]),
        ({"startup_timeout": 10}, ["startup_timeout", "60", "3600"]),
        ({"subnets": ["subnet-1"]}, ["security_groups"]),
        ({"security_groups": ["sg-1"]}, ["subnets=..."]),
        ({"bucket": "s3://mine/team"}, ["'mine'", "prefix"]),
        ({"environment": {"COUNT": 5}}, ["COUNT", "int"]),
        ({"environment": {"1ST": "a"}}, ["1ST", "digit"]),
        ({"asynchronous": True, "multi_model": True}, ["asynchronous"]),
        ({"multi_model": True}, ["endpoint_name"]),
        ({"environment": {"HF_TOKEN": "hf_123"}}, ["HF_TOKEN"]),
        ({"environment": {"LONG": "x" * 1025}}, ["LONG", "1024"]),
        ({"instance_count": 0}, ["instance_count"]),
        ({"instances": 2}, ["instances", "instance_count"]),
        ({"instance_type": "ml.m5.large"}, ["GPU", "ml.m5.large"]),
        ({"role": "absent"}, ["absent", "NoSuchEntity"]),
    ],
)
def test_bad_settings_are_rejected_before_anything_is_created(cloud, network, options, named):
    with pytest.raises(tb.DeployError) as raised:
        cloud.deploy(network(device="gpu"), **options)
    assert all(value in str(raised.value) for value in named)
    assert cloud.s3.list_buckets()["Buckets"] == []


def test_the_signing_key_is_never_put_in_the_environment(cloud, signed):
    key = key_path().read_text().strip()
    with pytest.raises(tb.DeployError, match="HARMLESS") as raised:
        cloud.deploy(signed, environment={"HARMLESS": key})
    assert key not in str(raised.value)
    assert "ARN" not in str(raised.value)  # The endpoint does not need the key in any form.
