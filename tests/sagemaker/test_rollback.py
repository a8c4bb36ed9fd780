"""Rolling an endpoint back, tested against moto's control plane."""

import json

import pytest
import specs
from aws import BUCKET, NOTHING, ROLE
from naming import naming
from support import build, linear, rows

import tritonbuild as tb
from tritonbuild import sagemaker

NAME = "tritonbuild-model"
INDEX = {"Bucket": BUCKET, "Key": "tritonbuild/endpoints/many/models/tritonbuild-index.json"}


@pytest.fixture(scope="module")
def versions(tmp_path_factory):
    folders = [tmp_path_factory.mktemp("version") for _ in range(3)]
    return [build(linear(own / "m.onnx", scale), own / "models") for scale, own in enumerate(folders, 1)]


def config_of(cloud, name=NAME):
    return cloud.inventory()["endpoints"][name]


def index_of(cloud):
    return json.load(cloud.s3.get_object(**INDEX)["Body"])


def test_a_rollback_restores_the_earlier_version_and_a_second_one_undoes_it(cloud, versions):
    seen = []
    for version in (*versions, versions[-1]):
        cloud.deploy(version, replay=False)
        seen.append((config_of(cloud), cloud.container(NAME)["ModelDataUrl"]))
    endpoint = sagemaker.Endpoint(NAME, cloud.session)
    for config, url in (seen[1], seen[2], seen[1]):
        endpoint.rollback()
        assert (endpoint.status, config_of(cloud)) == ("InService", config)
        assert url.removeprefix(f"s3://{BUCKET}/") in cloud.inventory()["objects"]
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_a_deployment_that_nobody_waited_for_can_be_rolled_back(cloud, versions):
    cloud.deploy(versions[0])
    first = config_of(cloud)
    cloud.deploy(versions[1], wait=False)
    sagemaker.Endpoint(NAME, cloud.session).rollback()
    assert config_of(cloud) == first


def test_a_failed_update_does_not_change_what_a_rollback_restores(cloud, versions):
    cloud.deploy(versions[0])
    first = config_of(cloud)
    endpoint = cloud.deploy(versions[1])
    cloud.outcomes.append("Insufficient capacity.")
    with pytest.raises(tb.DeployError, match="Insufficient capacity"):
        cloud.deploy(versions[2])
    endpoint.rollback()
    assert config_of(cloud) == first


@pytest.mark.parametrize("autoscaling", [sagemaker.Autoscaling(1, 8, 50), None])
def test_a_scaled_endpoint_keeps_its_instances_and_its_autoscaling(cloud, versions, autoscaling):
    cloud.deploy(versions[0], autoscaling=autoscaling)
    endpoint = cloud.deploy(versions[1], instance_type="ml.g4dn.2xlarge")
    cloud.scale(NAME, 6)
    del cloud.calls[:]
    endpoint.rollback()
    order = ["DeregisterScalableTarget", "UpdateEndpoint", "RegisterScalableTarget", "PutScalingPolicy"]
    assert [name for name, _ in cloud.calls if name in order] == (
        order if autoscaling else ["UpdateEndpoint"]
    )
    assert cloud.instances(NAME) == 6


def test_a_rollback_that_cannot_work_says_why_and_changes_nothing(cloud, versions):
    endpoint = cloud.deploy(versions[0])
    first = config_of(cloud)
    with pytest.raises(tb.DeployError, match=naming(NAME, "no earlier version")):
        endpoint.rollback()
    cloud.deploy(versions[1])
    before = cloud.inventory()
    cloud.outcomes.append("Insufficient capacity.")
    with pytest.raises(tb.DeployError, match=naming(first, "Insufficient capacity")):
        endpoint.rollback()
    assert cloud.inventory() == before
    cloud.sagemaker.delete_endpoint_config(EndpointConfigName=first)
    with pytest.raises(tb.DeployError, match=naming(first, "deleted")):
        endpoint.rollback()
    with pytest.raises(tb.DeployError, match="absent"):
        sagemaker.Endpoint("absent", cloud.session).rollback()


def test_only_our_own_deployment_to_someone_elses_endpoint_is_undone(cloud, versions):
    cloud.sagemaker.create_model(ModelName="own", ExecutionRoleArn=ROLE, PrimaryContainer={"Image": "own"})
    variant = {
        "VariantName": "a",
        "ModelName": "own",
        "InstanceType": "ml.m5.large",
        "InitialInstanceCount": 1,
    }
    made = cloud.sagemaker.create_endpoint_config(EndpointConfigName="own", ProductionVariants=[variant])
    cloud.sagemaker.create_endpoint(EndpointName=NAME, EndpointConfigName="own")
    sagemaker.Endpoint(NAME, cloud.session).wait()
    endpoint = cloud.deploy(versions[0], endpoint_name=NAME)
    endpoint.rollback()
    assert config_of(cloud) == "own"
    assert cloud.sagemaker.list_tags(ResourceArn=made["EndpointConfigArn"])["Tags"] == []
    with pytest.raises(tb.DeployError, match=naming(NAME, "'own'")):
        endpoint.rollback()


def test_a_multi_model_endpoint_gets_back_its_models_and_their_digests(cloud, versions, repo):
    signed = build(specs.Double(), repo, name="signed", examples=rows(1), load_check=False)
    seen = []
    for source in (versions[0], versions[1], signed):
        endpoint = cloud.deploy(source, endpoint_name="many", multi_model=True)
        seen.append((index_of(cloud), config_of(cloud, "many")))
        if len(seen) > 1:
            for wanted in seen[-2:]:
                endpoint.rollback()
                assert (index_of(cloud), config_of(cloud, "many")) == wanted
                stored = {key.rpartition("/")[2] for key in cloud.inventory()["objects"]}
                assert {entry["archive"] for entry in wanted[0].values()} <= stored
    assert seen[0][1] == seen[1][1] != seen[2][1]
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_an_archive_that_the_first_release_kept_is_deleted_with_its_endpoint(cloud, versions):
    endpoint = cloud.deploy(versions[0], endpoint_name="many", multi_model=True)
    index = index_of(cloud)
    index["model"]["earlier"] = "model-old.tar.gz"
    cloud.s3.put_object(**INDEX, Body=json.dumps(index))
    cloud.s3.put_object(Bucket=BUCKET, Key="tritonbuild/endpoints/many/models/model-old.tar.gz", Body=b"old")
    cloud.deploy(versions[1], endpoint_name="many", multi_model=True)
    endpoint.delete()
    assert cloud.inventory() == NOTHING
