"""The client of an endpoint, tested through boto3 and a relay to the SageMaker port of a real Triton."""

import contextlib
import json
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import specs
from aws import NOTHING
from support import WEIGHTS, build, linear, rows

import tritonbuild as tb
from tritonbuild import sagemaker
from tritonbuild.repository.signing import key_path


@pytest.fixture(scope="module")
def host(image):
    """Returns the URL of a real Triton that serves an archive. Identical archives and variables share a server."""
    servers = {}

    def url_of(archive, environment, multi_model):
        if (key := (archive.read_bytes(), json.dumps(environment))) not in servers:
            variables = {"TRITONBUILD_MANIFEST_DIGESTS": "", **environment}
            servers[key] = tb.serve(
                archive, image=image, sagemaker=True, multi_model=multi_model, env=variables
            )
            stack.callback(servers[key].stop, 0)
        return servers[key].url

    with contextlib.ExitStack() as stack:
        yield url_of


@pytest.fixture
def hosted(cloud, relay, host, tmp_path):
    """Mocks SageMaker's instances by running Triton on the archive in S3, with the deployed model's variables."""

    def container(target):
        inventory = cloud.inventory()
        model = cloud.container(*inventory["endpoints"])
        url = model["ModelDataUrl"] + (target or "")
        if not any(url.endswith(key) for key in inventory["objects"]):
            return None
        return host(cloud.download(url, tmp_path / "hosted.tar.gz"), model["Environment"], bool(target))

    relay.container = container


@pytest.fixture(scope="module")
def sums(tmp_path_factory):
    path = tmp_path_factory.mktemp("sums") / "models"
    return build(specs.Recorded(), path, examples=[rows(1, 2), rows(1, 3)])


def test_deploy_call_attach_and_delete(cloud, relay, hosted, repo):
    example = {"text": np.array(["a"]), "data": b"ab"}
    endpoint = cloud.deploy(build(specs.text_and_bytes, repo, examples=example))
    assert (endpoint.name, endpoint.status) == ("tritonbuild-model", "InService")
    assert [check.status for check in endpoint.checks] == ["passed"]
    assert key_path().read_text().strip() not in json.dumps(cloud.calls, default=str)

    url = relay.container(None)
    relay.container = lambda target: url
    client = sagemaker.Endpoint("tritonbuild-model", cloud.session).client()
    assert client.signature == tb.Repository(repo).signature()
    with ThreadPoolExecutor(8) as pool:
        results = list(pool.map(lambda n: client.predict(f"é{n}", bytes([n, 255])), range(32)))
    assert results == [{"shout": f"É{n}", "reversed": bytes([255, n])} for n in range(32)]
    assert relay.seen[-1]["Content-Type"].startswith(
        "application/vnd.sagemaker-triton.binary+json;json-header-size="
    )

    endpoint.delete()
    endpoint.delete()
    assert cloud.inventory() == NOTHING


@pytest.mark.parametrize("multi_model", [False, True])
def test_diff_with_an_endpoint(cloud, relay, hosted, repo, tmp_path, multi_model):
    pipeline = tb.Pipeline(linear(tmp_path / "layer.onnx"))
    build(pipeline, repo, name="rank", examples=rows(2))
    endpoint = cloud.deploy(repo, endpoint_name="rank", multi_model=multi_model)
    before = len(relay.seen)
    assert tb.diff(endpoint, repo).same
    assert len(relay.seen) == before  # The manifest shows that the files are identical.

    linear(tmp_path / "layer.onnx", 2)
    build(pipeline, repo, name="rank", examples=rows(2))
    build(tmp_path / "layer.onnx", repo, name="other")
    *added, rank = tb.diff(endpoint, repo).models
    assert [(model.name, model.status) for model in added] == [("other", "added")] * multi_model
    assert "rank_layer: built file 1/model.onnx" in [change.about for change in rank.source]
    assert rank.answers.differing == rank.answers.requests > 1


def test_throttling_limits_and_the_models_own_error(cloud, relay, hosted, sums):
    client = cloud.deploy(sums).client()
    relay.throttle, before = 3, len(relay.seen)
    assert client.predict([1, 2]) == 3
    assert len(relay.seen) == before + 4
    with pytest.raises(tb.InferenceError, match="ValueError: thirteen is unlucky"):
        client.predict([13, 0])
    with pytest.raises(tb.RequestError, match="6,?291,?456"):
        client.predict(np.zeros(2_000_000))
    assert len(relay.seen) == before + 5
    relay.throttle = 1000
    with pytest.raises(tb.InferenceTimeout):
        client.predict([1, 2], timeout=0.3)


def test_a_full_queue_raises_overloaded(cloud, relay, hosted, repo):
    def slow(x, parameters):
        time.sleep(parameters.get("wait", 0))
        return x

    queue = {"dynamic_batching": {"default_queue_policy": {"max_queue_size": 1}}}
    client = cloud.deploy(build(slow, repo, examples=rows(1), config=queue), image="own:1").client()
    url = relay.container(None)
    relay.container = lambda target: url
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(client.predict, rows(1), parameters={"wait": 1}) for _ in range(6)]
    assert {type(call.exception()) for call in calls} == {type(None), tb.Overloaded}


def test_an_asynchronous_endpoint(cloud, hosted, sums):
    endpoint = cloud.deploy(sums, asynchronous=True, autoscaling=sagemaker.Autoscaling(0, 2, 5))
    assert endpoint.checks[0].status == "passed"
    assert endpoint.client().predict(np.ones(2_000_000)) == 2_000_000
    with pytest.raises(tb.InferenceError, match="thirteen is unlucky"):
        endpoint.client().predict([13, 0])
    assert len(cloud.inventory()["objects"]) == 1
    assert "ApproximateBacklogSizePerInstance" in json.dumps(cloud.sent("PutScalingPolicy"))


@pytest.mark.slow
def test_a_multi_model_endpoint(cloud, relay, hosted, repo, tmp_path):
    options = {"endpoint_name": "many", "multi_model": True}

    def pinned():
        return cloud.container("many")["Environment"].get("TRITONBUILD_MANIFEST_DIGESTS")

    cloud.deploy(build(linear(tmp_path / "m.onnx"), repo, name="first"), **options)
    endpoint = cloud.deploy(
        build(linear(tmp_path / "m.onnx", 2), repo, name="second"), name="second", **options
    )
    assert (cloud.container("many")["Mode"], pinned(), cloud.sent("UpdateEndpoint")) == (
        "MultiModel",
        None,
        [],
    )
    np.testing.assert_allclose(endpoint.client("first").predict(rows(2)), rows(2) @ WEIGHTS, atol=1e-5)
    assert relay.seen[-1]["X-Amzn-SageMaker-Target-Model"].startswith("first-")

    cloud.deploy(build(specs.Double(), repo, name="spec", examples=rows(1)), name="spec", **options)
    assert pinned() == tb.verify(repo)["spec"]
    client = endpoint.client("spec")
    assert client.predict([1, 1, 1, 1]).tolist() == [2] * 4
    cloud.deploy(build(specs.Tripwire(), repo, name="spec", examples=rows(1)), name="spec", **options)
    assert pinned() == tb.verify(repo)["spec"]
    assert client.predict([1, 1, 1, 1]).tolist() == [3] * 4
    assert (
        len(cloud.inventory()["objects"]) == 6
    )  # Three archives and the index, and one of each for a rollback.

    with pytest.raises(tb.DeployError, match="third") as raised:
        endpoint.client("third")
    assert all(name in str(raised.value) for name in ("first", "second", "spec"))
    endpoint.delete()
    assert cloud.inventory() == NOTHING


def test_wrong_outputs_roll_the_deployment_back(cloud, relay, hosted, sums, repo):
    cloud.deploy(sums)
    before, stuck = cloud.inventory(), relay.container(None)
    relay.container = lambda target: stuck  # The new version then returns the earlier version's outputs.
    other = build(specs.Scaled(np.array([2, 3])), repo, examples=rows(1, 2))
    with pytest.raises(tb.DeployError, match=f"'{other.signature().outputs[0].name}'") as raised:
        cloud.deploy(other)
    assert isinstance(raised.value.__cause__, tb.ParityError)
    assert cloud.inventory() == before
