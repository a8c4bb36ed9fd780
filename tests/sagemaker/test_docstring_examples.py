"""Runs the examples in the docstrings of `tritonbuild.sagemaker` and `tritonbuild.djl` against moto."""

import json
import shutil
import urllib.request

import aws
import boto3
import pytest
from docstrings import has_examples, public_objects, run_examples
from reference import api

import tritonbuild as tb
from tritonbuild import djl, sagemaker

NEEDS_AWS = ("tritonbuild.sagemaker.", "tritonbuild.djl.", "Upload")
DJL_RESPONSE = json.dumps({"generated_text": " there was a model."}).encode()


@pytest.fixture(scope="module")
def namespace(tmp_path_factory):
    """The names that the reference page defines for its examples."""
    names = {"sagemaker": sagemaker, "djl": djl}
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("examples"))
        exec(api.SET_UP, names)
    with names["server"]:
        yield names


@pytest.fixture
def account(cloud, relay, namespace, monkeypatch):
    """Makes the mock the default AWS session, with the role that the examples use and endpoints that respond.

    A Triton endpoint forwards to the embedded server, so no container is needed. A DJL endpoint returns fixed text.
    """

    def forward(handler, body, content_type):
        if "djl-inference" in cloud.container(handler.path.split("/")[2])["Image"]:
            return 200, "application/json", DJL_RESPONSE
        prefix, _, size = content_type.rpartition("=")
        url = f"{namespace['server'].url}/v2/models/model/infer"
        request = urllib.request.Request(url, body, {"Inference-Header-Content-Length": size})
        with urllib.request.urlopen(request) as response:
            return 200, f"{prefix}={response.headers['Inference-Header-Content-Length']}", response.read()

    cloud.session.client("iam").create_role(RoleName="SageMakerRole", AssumeRolePolicyDocument="{}")
    monkeypatch.setattr(boto3, "Session", lambda: cloud.session)
    monkeypatch.setattr(aws._Handler, "_forward", forward)
    relay.container = str  # Any value other than None allows requests.


@pytest.mark.parametrize("name", [n for n in public_objects() if n.startswith(NEEDS_AWS) and has_examples(n)])
def test_the_examples_run(name, namespace, account, tmp_path, monkeypatch):
    shutil.copytree(namespace["repo"].path, tmp_path / "models")
    monkeypatch.chdir(tmp_path)
    run_examples(name, {**namespace, "repo": tb.Repository("models")})
