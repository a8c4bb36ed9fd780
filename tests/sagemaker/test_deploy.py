"""Deploying: the control plane against moto, and the endpoint's client through boto3 to real Triton."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import specs
from aws import ACCOUNT, BUCKET, ROLE
from botocore.stub import Stubber
from support import WEIGHTS, build, cli, linear, rows

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.repository.signing import key_path
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws

NOTHING = {"endpoints": {}, "configs": [], "models": [], "objects": []}


@pytest.fixture
def deploy(cloud):
    defaults = {"role": ROLE, "instance_type": "ml.g4dn.xlarge", "session": cloud.session}
    return lambda source, **options: sagemaker.deploy(source, **{**defaults, **options})


@pytest.fixture
def network(tmp_path, repo):
    return lambda scale=1, **options: build(linear(tmp_path / "m.onnx", scale), repo, **options)


@pytest.fixture
def hosted(cloud, relay, image, tmp_path):
    """Plays SageMaker's hosts: real Triton on the archive in S3, with the variables of the deployed model."""
    servers = {}

    def container(target):
        (endpoint,) = cloud.inventory()["endpoints"]
        model = cloud.container(endpoint)
        url = model["ModelDataUrl"] + (target or "")
        if not any(url.endswith(key) for key in cloud.inventory()["objects"]):
            return None
        if (key := (url, json.dumps(model["Environment"]))) not in servers:
            archive = cloud.download(url, tmp_path / "hosted.tar.gz")
            variables = {"TRITONBUILD_MANIFEST_DIGESTS": "", **model["Environment"]}
            started = tb.serve(archive, image=image, sagemaker=True, multi_model=bool(target), env=variables)
            servers[key] = stack.enter_context(started)
        return servers[key].url

    with contextlib.ExitStack() as stack:
        relay.container = container
        yield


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


def test_deploy_call_attach_and_delete(cloud, deploy, relay, hosted, repo):
    example = {"text": np.array(["a"]), "data": b"ab"}
    endpoint = deploy(build(specs.text_and_bytes, repo, examples=example))
    assert (endpoint.name, endpoint.status) == ("tritonbuild-model", "InService")
    assert [check.status for check in endpoint.checks] == ["passed"]
    assert key_path().read_text().strip() not in json.dumps(cloud.calls, default=str)

    client = sagemaker.Endpoint("tritonbuild-model", cloud.session).client()
    assert client.signature == tb.Repository(repo).signature()
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(lambda n: client.predict(f"é{n}", bytes([n, 255])), range(32)))
    assert answers == [{"shout": f"É{n}", "reversed": bytes([255, n])} for n in range(32)]
    assert relay.seen[-1]["Content-Type"].startswith(
        "application/vnd.sagemaker-triton.binary+json;json-header-size="
    )

    endpoint.delete()
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_throttling_limits_and_the_models_own_error(deploy, relay, hosted, repo):
    client = deploy(build(specs.Recorded(), repo, examples=[rows(1, 2), rows(1, 3)])).client()
    relay.throttle, before = 3, len(relay.seen)
    assert client.predict([1, 2]) == 3
    assert len(relay.seen) == before + 4
    with pytest.raises(tb.InferenceError, match="says: ValueError: thirteen is unlucky$"):
        client.predict([13, 0])
    with pytest.raises(tb.RequestError, match="8,000,... bytes.*takes 6,291,456"):
        client.predict(np.zeros(2_000_000))
    assert len(relay.seen) == before + 5
    relay.throttle = 1000
    with pytest.raises(tb.InferenceTimeout):
        client.predict([1, 2], timeout=0.3)


def test_an_asynchronous_endpoint(cloud, deploy, hosted, repo):
    built = build(specs.Recorded(), repo, examples=[rows(1, 2), rows(1, 3)])
    endpoint = deploy(built, asynchronous=True, autoscaling=sagemaker.Autoscaling(0, 2, 5))
    assert endpoint.checks[0].status == "passed"
    assert endpoint.client().predict(np.ones(2_000_000)) == 2_000_000
    with pytest.raises(tb.InferenceError, match="thirteen is unlucky"):
        endpoint.client().predict([13, 0])
    assert len(cloud.inventory()["objects"]) == 1
    assert "ApproximateBacklogSizePerInstance" in json.dumps(cloud.sent("PutScalingPolicy"))


def test_a_multi_model_endpoint(cloud, deploy, relay, hosted, network, repo):
    options = {"endpoint_name": "many", "multi_model": True}

    def pinned():
        return cloud.container("many")["Environment"].get("TRITONBUILD_MANIFEST_DIGESTS")

    deploy(network(name="first"), **options)
    endpoint = deploy(network(2, name="second"), name="second", **options)
    assert (cloud.container("many")["Mode"], pinned(), cloud.sent("UpdateEndpoint")) == (
        "MultiModel",
        None,
        [],
    )
    np.testing.assert_allclose(endpoint.client("first").predict(rows(2)), rows(2) @ WEIGHTS, atol=1e-5)
    assert relay.seen[-1]["X-Amzn-SageMaker-Target-Model"].startswith("first-")

    deploy(build(specs.Double(), repo, name="spec", examples=rows(1)), name="spec", **options)
    assert pinned() == tb.verify(repo)["spec"]
    client = endpoint.client("spec")
    assert client.predict([1, 1, 1, 1]).tolist() == [2] * 4
    deploy(build(specs.Tripwire(), repo, name="spec", examples=rows(1)), name="spec", **options)
    assert pinned() == tb.verify(repo)["spec"]
    assert client.predict([1, 1, 1, 1]).tolist() == [3] * 4
    assert len(cloud.inventory()["objects"]) == 4

    with pytest.raises(tb.DeployError, match="no model 'third'. It has: first, second, spec"):
        endpoint.client("third")
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_wrong_answers_bring_the_earlier_version_back(cloud, deploy, relay, hosted, network):
    deploy(network())
    before, stuck = cloud.inventory(), relay.container(None)
    relay.container = lambda target: stuck  # So that the new version seems to answer as the earlier one does.
    with pytest.raises(
        tb.DeployError, match="(?s)not kept.*output 'y'.*is off by.*earlier version is still serving"
    ):
        deploy(network(2))
    assert cloud.inventory() == before


def test_every_setting_reaches_its_request(cloud, deploy, network):
    cloud.session.client("iam").create_role(RoleName="serving", AssumeRolePolicyDocument="{}")
    cloud.s3.create_bucket(Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    endpoint = deploy(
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
    assert [check.status for check in endpoint.checks] == ["skipped"]  # This user may not invoke.
    endpoint.delete()
    assert cloud.inventory() == NOTHING
    assert (
        cloud.session.client("application-autoscaling").describe_scalable_targets(
            ServiceNamespace="sagemaker"
        )["ScalableTargets"]
        == []
    )


def test_uploads_are_multipart_and_made_once(cloud, deploy, network, repo, caplog):
    caplog.set_level("INFO", "tritonbuild")
    network()
    (repo / "model" / "1" / "big").write_bytes(np.random.default_rng(0).bytes(20 << 20))
    one, two = deploy(repo, endpoint_name="one"), deploy(repo, endpoint_name="two")
    deploy(repo, endpoint_name="two")
    assert (len(cloud.sent("CreateMultipartUpload")), len(cloud.sent("UploadPart"))) == (1, 2)
    assert cloud.sent("CreateMultipartUpload")[0]["ExpectedBucketOwner"] == ACCOUNT
    assert (len(cloud.sent("CreateModel")), cloud.sent("UpdateEndpoint")) == (2, [])
    assert "Uploaded 100%" in caplog.text
    one.delete()
    assert len(cloud.inventory()["objects"]) == 1
    two.delete()
    assert cloud.inventory() == NOTHING


def test_a_default_bucket_that_someone_else_owns(cloud):
    aws = Aws(cloud.session)
    with Stubber(aws.s3) as stub, pytest.raises(tb.DeployError, match="does not belong to account"):
        stub.add_client_error(
            "head_bucket", "403", expected_params={"Bucket": BUCKET, "ExpectedBucketOwner": ACCOUNT}
        )
        storage.ensure_default_bucket(aws)


def test_an_archive_in_s3_is_taken_as_it_is_and_stays(cloud, deploy, repo, tmp_path, monkeypatch):
    made = sagemaker.package(build(specs.Double(), repo, examples=rows(1)), tmp_path)
    cloud.s3.create_bucket(Bucket="mine", CreateBucketConfiguration={"LocationConstraint": "us-west-2"})
    cloud.s3.upload_file(str(made.path), "mine", "a/model.tar.gz")
    endpoint = deploy("s3://mine/a/model.tar.gz")
    container = cloud.container(endpoint.name)
    assert (container["ModelDataUrl"], container["Environment"]) == (
        "s3://mine/a/model.tar.gz",
        made.environment,
    )
    endpoint.delete()
    assert cloud.inventory() == {**NOTHING, "objects": ["a/model.tar.gz"]}
    assert deploy(made, dry_run=True).model["PrimaryContainer"]["Environment"] == made.environment
    monkeypatch.setenv("TRITONBUILD_KEY_FILE", str(tmp_path / "absent.key"))
    with pytest.raises(tb.SignatureError, match="there is no key"):
        deploy("s3://mine/a/model.tar.gz")


def test_an_update_replaces_the_earlier_version(cloud, deploy, network):
    deploy(network(), autoscaling=sagemaker.Autoscaling(1, 3, 50))
    before = cloud.inventory()
    endpoint = deploy(network(2), wait=False, replay=False)
    assert endpoint.status == "Updating"
    assert set(before["models"]) < set(cloud.inventory()["models"])
    after = endpoint.wait() and cloud.inventory()
    assert all(len(after[kind]) == 1 and after[kind] != before[kind] for kind in after)
    assert cloud.sent("UpdateEndpoint")[-1]["RetainAllVariantProperties"]

    del cloud.calls[:]
    deploy(network(2), instance_type="ml.g4dn.2xlarge")
    order = ["DeregisterScalableTarget", "UpdateEndpoint", "RegisterScalableTarget", "PutScalingPolicy"]
    assert [name for name, _ in cloud.calls if name in order] == order
    assert cloud.sent("RegisterScalableTarget")[0]["MaxCapacity"] == 3


def test_an_update_that_gets_no_answer_is_undone(cloud, deploy, relay, network, monkeypatch):
    monkeypatch.setattr("tritonbuild.sagemaker.invokers._MAX_ATTEMPTS", 1)
    relay.container, relay.throttle = str, 1000
    assert str(deploy(network()).checks[0]).startswith("not checked: SageMaker did not pass on the call")
    before = cloud.inventory()
    with pytest.raises(tb.DeployError, match="(?s)could not be checked.*replay=False.*still serving"):
        deploy(network(2))
    assert cloud.inventory() == before


def test_an_update_that_may_not_be_checked_keeps_the_earlier_version(cloud, deploy, network, caplog):
    seen = []
    for scale in (1, 2, 3, 3):
        assert deploy(network(scale)).checks[0].status == "skipped"
        seen.append(cloud.inventory()["endpoints"]["tritonbuild-model"])
    after = cloud.inventory()
    assert after["configs"] == after["models"] == sorted(seen[1:3])
    assert len(after["objects"]) == 2
    assert f"the earlier one is kept: {seen[1]}" in caplog.text


def test_a_multi_model_endpoint_keeps_the_earlier_archive_too(cloud, deploy, network):
    for scale in (1, 2, 3, 3):
        endpoint = deploy(network(scale), endpoint_name="many", multi_model=True)
    assert len(cloud.inventory()["objects"]) == 3  # Two archives, and their list.
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_a_failed_creation_shows_why_and_leaves_nothing(cloud, deploy, network):
    logs, group = cloud.session.client("logs"), {"logGroupName": "/aws/sagemaker/Endpoints/tritonbuild-model"}
    logs.create_log_group(**group)
    logs.create_log_stream(**group, logStreamName="AllTraffic/i-1")
    event = {"timestamp": int(time.time() * 1000), "message": "error: out of memory"}
    logs.put_log_events(**group, logStreamName="AllTraffic/i-1", logEvents=[event])
    cloud.outcomes.append("The primary container did not pass the ping health check.")
    with pytest.raises(tb.DeployError, match="(?s)ping health check.*error: out of memory.*was removed"):
        deploy(network())
    assert cloud.inventory() == NOTHING


def test_a_refused_request_leaves_nothing(cloud, deploy, network):
    with pytest.raises(tb.DeployError, match="CreateEndpointConfig"):
        deploy(network(), instance_type="ml.g5.tiny")
    assert cloud.inventory() == NOTHING


def test_a_failed_update_leaves_the_earlier_version_serving(cloud, deploy, network):
    deploy(network())
    before = cloud.inventory()
    cloud.outcomes.append("Insufficient capacity.")
    with pytest.raises(tb.DeployError, match="(?s)Insufficient capacity.*wrote no log.*still serving"):
        deploy(network(2))
    assert cloud.inventory() == before


def test_what_is_not_ours_is_left_alone(cloud, deploy, network):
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
    with pytest.raises(tb.DeployError, match="exists and is not ours"):
        deploy(network())
    endpoint = deploy(network(), endpoint_name=name)
    with pytest.raises(tb.DeployError, match="did not create the endpoint"):
        endpoint.delete()
    cloud.sagemaker.delete_endpoint(EndpointName=name)
    endpoint.delete()
    assert cloud.inventory() == {**theirs, "endpoints": {}}


def test_a_dry_run_makes_nothing(cloud, deploy, network):
    plan = deploy(network(), dry_run=True)
    assert "Create the endpoint tritonbuild-model in us-west-2." in str(plan)
    assert all(name.startswith(("Describe", "Get", "List", "Head")) for name, _ in cloud.calls)
    deploy(network())
    assert (cloud.sent("CreateModel"), cloud.sent("CreateEndpointConfig")) == (
        [plan.model],
        [plan.endpoint_config],
    )


def test_a_dry_run_needs_no_credentials(network, monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    arguments = [
        "deploy",
        network().path,
        "--role",
        ROLE,
        "--instance-type",
        "ml.g5.xlarge",
        "--region",
        "eu-west-1",
    ]
    printed = cli(*arguments, "--dry-run", "--autoscaling", "1,2,50", "--tag", "team=a").stdout
    for part in ("s3://sagemaker-eu-west-1-ACCOUNT/", '"Value": "a"', "Create or update", "between 1 and 2"):
        assert part in printed
    refused = cli(*arguments)
    assert (refused.returncode, "No AWS credentials" in refused.stderr) == (1, True)


def test_the_model_registry(cloud, repo):
    built = build(specs.Double(), repo, examples=rows(1))
    options = {"group": "rankers", "instance_types": ["ml.g5.xlarge"], "session": cloud.session}
    arns = [sagemaker.register(built, **options) for _ in range(2)]
    assert [arn.rsplit("/", 2)[1:] for arn in arns] == [["rankers", "1"], ["rankers", "2"]]
    container = cloud.sent("CreateModelPackage")[0]["InferenceSpecification"]["Containers"][0]
    assert container["Environment"]["TRITONBUILD_MANIFEST_DIGESTS"] == tb.verify(built)["model"]
    assert [f"s3://{BUCKET}/{key}" for key in cloud.inventory()["objects"]] == [container["ModelDataUrl"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"endpoint_name": "under_score"}, "letters, digits and inner hyphens"),
        ({"startup_timeout": 10}, "from 60 to 3600"),
        ({"subnets": ["subnet-1"]}, "both subnets and security_groups"),
        ({"asynchronous": True, "multi_model": True}, "no asynchronous multi-model"),
        ({"multi_model": True}, "give endpoint_name"),
        ({"environment": {"HF_TOKEN": "hf_123"}}, "HF_TOKEN looks like a secret"),
        ({"environment": {"LONG": "x" * 1025}}, "1024 bytes"),
        ({"instance_count": 0}, "instance_count must be"),
        ({"instances": 2}, "no setting 'instances'"),
        ({"instance_type": "ml.m5.large"}, "configured for a GPU, and ml.m5.large has none"),
        ({"role": "absent"}, "find the role 'absent'"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_made(cloud, deploy, network, options, message):
    with pytest.raises(tb.DeployError, match=message):
        deploy(network(device="gpu"), **options)
    assert cloud.s3.list_buckets()["Buckets"] == []


def test_the_signing_key_is_never_put_in_the_environment(deploy, repo):
    built = build(specs.Double(), repo, examples=rows(1))
    key = key_path().read_text().strip()
    with pytest.raises(tb.DeployError, match="HARMLESS looks like a secret") as raised:
        deploy(built, environment={"HARMLESS": key})
    assert key not in str(raised.value)
