"""Tests that need a real GPU. `scripts/test -m gpu` runs them in a Triton image that is already on the machine.

TRITONBUILD_TEST_IMAGE selects the image. The default is NVIDIA's image for release 25.09.
"""

import os

import numpy as np
import pytest
import torch
from torch import nn

import tritonbuild as tb
from tritonbuild.checks.images import nvidia_uri

pytestmark = [pytest.mark.gpu, pytest.mark.timeout(1800)]

IMAGE = os.environ.get("TRITONBUILD_TEST_IMAGE") or nvidia_uri("25.09")


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(100, 64)
        self.layers = nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 64), nn.LayerNorm(64))

    def forward(self, ids):
        return self.layers(self.embed(ids))


@pytest.mark.parametrize(("precision", "error"), [("fp32", 2e-3), ("fp16", 0.02), ("int8", 0.2)])
@pytest.mark.parametrize(
    "way", [{}, {"format": "tensorrt"}, {"accelerator": "tensorrt"}], ids=["onnx", "plan", "accelerator"]
)
def test_outputs_on_a_gpu_match_the_source_model(repo, way, precision, error):
    torch.manual_seed(0)
    model, examples = Tagger(), [torch.randint(100, (4, 8)), torch.randint(100, (8, 32))]
    bounds = {"bounds": {"ids": {1: (1, 64)}}} if way else {}
    repository = tb.build(
        model, repo, examples=examples, precision=precision, device="gpu", target=IMAGE, **way, **bounds
    )
    assert {check.name: check.status for check in repository.report().checks}["triton"] == "passed"
    with tb.serve(repository, image=IMAGE, device="gpu") as server, torch.no_grad():
        for shape in [(1, 1), (5, 13), (32, 64)]:
            ids = torch.randint(100, shape)
            expected = model(ids).numpy()
            assert np.linalg.norm(server.client().predict(ids) - expected) < error * np.linalg.norm(expected)


def test_a_plan_rejects_a_length_outside_its_profile(repo):
    examples = [torch.randint(100, (1, 4)), torch.randint(100, (1, 8))]
    repository = tb.build(Tagger(), repo, examples=examples, format="tensorrt", target=IMAGE)
    with tb.serve(repository) as server, pytest.raises(tb.InferenceError):
        server.client().predict(torch.randint(100, (1, 9)))
