"""tritonbuild's handler for DJL Serving, run in a mock DJL server and deployed to moto."""

import logging
import subprocess
import sys

import pytest
from aws import ROLE
from djl_python import serving, unpacked
from support import ROOT
from tiny_hub import generated, generator

import tritonbuild as tb
from tritonbuild import djl, sagemaker
from tritonbuild.djl import DJLModel


def test_the_handler_on_an_endpoint(cloud, relay, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # The handler converts the model there.
    name, prompts = generator(tmp_path / "tiny"), ["東京東京東京東京東京東京", "The fox"]
    made = DJLModel(name, engine="ctranslate2", container_log_level=logging.DEBUG, session=cloud.session)
    endpoint = made.deploy(role=ROLE, instance_type="ml.c5.xlarge")
    container = cloud.container("tritonbuild-tiny")
    assert container["Image"].endswith("us-west-2.amazonaws.com/djl-inference:0.36.0-cpu-full")
    assert container["Environment"] == {"SERVING_OPTS": "-Dai.djl.logging.level=debug"}
    with serving(cloud.download(container["ModelDataUrl"], tmp_path / "model.tar.gz")) as url:
        relay.container = lambda target: url
        for client in (djl.Endpoint(endpoint.name, cloud.session).client(), djl.Client(url)):
            assert client.predict(prompts) == [generated(name, prompt) for prompt in prompts]
            chunks = list(client.stream(prompts[0], {"max_new_tokens": 12}))
            assert len(chunks) > 3 and "".join(chunks) == generated(name, prompts[0], max_new_tokens=12)
            with pytest.raises(tb.InferenceError, match="top_k"):
                client.predict("a", {"topk": 1})
    with pytest.raises(tb.DeployError, match="tritonbuild.djl.Endpoint"):
        sagemaker.Endpoint(endpoint.name, cloud.session).client()
    endpoint.delete()
    assert not any(cloud.inventory().values())


@pytest.mark.slow
def test_partition_converts_ahead_of_time(tmp_path):
    name, prompt = "google-t5/t5-small", "translate English to German: Good morning."
    folder = unpacked(DJLModel(name, engine="ctranslate2").package(tmp_path / "first"))
    saved = f"save_mp_checkpoint_path={tmp_path / 'converted'}"
    subprocess.run([sys.executable, ROOT / "tests/djl_python.py", folder, "partition", saved], check=True)
    with serving(DJLModel(tmp_path / "converted").package(tmp_path / "second")) as url:
        assert djl.Client(url).predict(prompt, {"beam_width": 2}) == generated(name, prompt, num_beams=2)
    assert "torch" not in (tmp_path / "second/unpacked/requirements.txt").read_text()
