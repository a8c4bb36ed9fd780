"""Which operations stay in FP32 in an FP16 build.

These tests use ONNX's reference evaluator, which really computes in FP16. ONNX Runtime would hide an overflow.
"""

import numpy as np
import onnx
import pytest
import torch
from naming import any_names
from onnx import TensorProto
from onnx.reference import ReferenceEvaluator
from support import build, rows
from torch import nn

pytestmark = pytest.mark.usefixtures("quick_exports")


def source_output(module, x):
    with torch.no_grad():
        return module(torch.tensor(x))


def graph_of(repository):
    return onnx.load(repository.path / "model" / "1" / "model.onnx")


def in_true_fp16(repository, **inputs):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(graph_of(repository)).run(None, inputs)[0]


class RmsNorm(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 4)

    def forward(self, x):
        return self.layer(x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-9))


def test_operations_that_would_overflow_or_underflow_stay_in_fp32(repo):
    module, x = RmsNorm(), 400 + 20 * rows(3)
    repository = build(module, repo, examples=x, precision="fp16")
    assert any_names(repository.report().notes, "FP32", "Pow", "ReduceMean")
    assert TensorProto.FLOAT16 in {tensor.data_type for tensor in graph_of(repository).graph.initializer}
    np.testing.assert_allclose(in_true_fp16(repository, x=x), source_output(module, x), atol=5e-3)
    # An exporter that dropped the epsilon would fail here too.
    repository = build(module, repo, examples=rows(3), precision="fp16")
    zeros = np.zeros((1, 4), np.float32)
    np.testing.assert_allclose(in_true_fp16(repository, x=zeros), source_output(module, zeros), atol=5e-3)


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.project = nn.Embedding(20, 16), nn.Linear(16, 16)

    def forward(self, ids, mask, positions):
        x = self.embed(ids) + torch.sin(positions.float() * 0.7)[..., None]
        scores = self.project(x) @ x.mT / 4 + (1 - mask[:, None].float()) * torch.finfo(torch.float32).min
        return scores.softmax(-1) @ x


def test_masks_and_positions_survive_fp16(repo):
    torch.manual_seed(0)
    module = Attention()
    inputs = {
        "ids": np.int64([[1, 7, 19]]),
        "mask": np.int64([[1, 1, 1]]),
        "positions": np.int64([[0, 1, 2]]),
    }
    repository = build(module, repo, examples=inputs, precision="fp16")
    far = {**inputs, "mask": np.int64([[1, 1, 0]]), "positions": np.int64([[5001, 5002, 5003]])}
    with torch.no_grad():
        expected = module(*map(torch.tensor, far.values()))
    np.testing.assert_allclose(in_true_fp16(repository, **far), expected, atol=0.02)
