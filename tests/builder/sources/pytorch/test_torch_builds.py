"""The side effects of building a torch module, and the mistakes that a build rejects."""

import logging
from fractions import Fraction
from types import SimpleNamespace

import onnx
import pytest
import torch
from naming import any_names, naming
from support import build
from torch import nn
from torch_modules import Difference, Function

import tritonbuild as tb

pytestmark = pytest.mark.usefixtures("quick_exports")

ONES = torch.ones(1, 4)


def test_an_old_target_gets_its_opset(repo):
    build(nn.Linear(4, 2), repo, examples=torch.randn(1, 4), target="23.02")
    model = onnx.load(repo / "model" / "1" / "model.onnx")
    assert (model.ir_version, model.opset_import[0].version) == (8, 17)


def test_the_callers_model_is_left_as_it_was(repo):
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout().eval(), nn.ReLU(inplace=True))
    model = nn.Sequential(nn.ReLU(inplace=True), model)
    example = -torch.ones(1, 4)
    modes = [part.training for part in model.modules()]
    state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    random = torch.get_rng_state()
    build(model, repo, examples=example)
    assert [part.training for part in model.modules()] == modes
    assert all(torch.equal(tensor, state[name]) for name, tensor in model.state_dict().items())
    assert torch.equal(example, -torch.ones(1, 4))
    assert torch.equal(torch.get_rng_state(), random)


def test_the_library_prints_nothing(repo, capfd, caplog):
    with caplog.at_level(logging.INFO, "tritonbuild"), pytest.raises(tb.BuildError, match="svd"):
        build(Function(torch.linalg.svdvals), repo, examples=torch.randn(1, 3, 3))
    assert capfd.readouterr() == ("", "")
    assert any_names([r.getMessage() for r in caplog.records if r.name.startswith("tritonbuild")], "dynamo")


def test_fixed_axes_are_a_warning_with_the_fix(repo, caplog):
    report = build(nn.Embedding(10, 2), repo, examples=torch.tensor([[1, 4, 2]])).report()
    assert any_names(report.warnings, "dynamic", {"input": {1: "length"}})
    example = {"input": torch.tensor([1, 2, 4, 5, 4, 3]), "offsets": torch.tensor([0, 4])}
    report = build(nn.EmbeddingBag(10, 2), repo, name="bags", examples=example).report()
    assert any_names(report.warnings, "offsets", 0, 2)
    assert all(warning in str(report) and warning in caplog.text for warning in report.warnings)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 2)

    def forward(self, ids, mask):
        return self.embed(ids) * mask[..., None]


def test_an_axis_that_must_grow_with_a_dynamic_one_is_a_warning_with_the_fix(repo):
    example = (torch.tensor([[1, 4, 2]]), torch.tensor([[1, 1, 0]]))
    report = build(Masked(), repo, examples=example, dynamic={"ids": {1: "seq"}}).report()
    both = {"mask": {1: "seq"}, "ids": {1: "seq"}}
    assert any_names(report.warnings, "dynamic", both)
    assert not build(Masked(), repo, examples=example, dynamic=both).report().warnings


def test_an_example_without_a_batch_axis_is_told_to_add_one(repo):
    assert any_names(build(nn.Linear(4, 2), repo, examples=torch.ones(4)).report().warnings, [1, 4])


@pytest.mark.parametrize(
    ("model", "options", "named"),
    [
        (nn.Linear(4, 2), {}, ["examples", "torch"]),
        (nn.Linear(4, 2), {"examples": []}, ["examples", "empty"]),
        (nn.Linear(4, 2), {"examples": torch.ones(1, 5)}, [[1, 5], "RuntimeError"]),
        (nn.Linear(4, 2), {"examples": [ONES, torch.ones(1, 2, 4)]}, ["input", [1, 4], [1, 2, 4]]),
        (nn.Linear(4, 2), {"examples": ONES, "dynamic": {"x": {1: "n"}}}, ["dynamic", "x", "input"]),
        (nn.Linear(4, 2), {"examples": ONES, "dynamic": {"input": {7: "n"}}}, ["dynamic", "input", 7, 2]),
        (Difference(), {"examples": {"a": ONES}}, ["forward(a, b, unused)", "'b'"]),
        (Function(lambda x: x + torch.rand(4), "noisy"), {"examples": ONES}, ["noisy", "format", "python"]),
        (Function(torch.fft.fft), {"examples": ONES}, ["complex64", "view_as_real"]),
        (Function(lambda x: None), {"examples": ONES}, ["tensor"]),
        (
            Function(lambda x: x / x.abs().max(), "scaled"),
            {"examples": ONES, "max_batch_size": 8},
            ["max_batch_size", 8, "scaled"],
        ),
        (Difference(), {}, ['{"a": ..., "b": ...}']),
        (Difference(), {"examples": {"x": ONES, "y": ONES}}, [["x", "y"], '{"a": ..., "b": ...}']),
        (nn.Linear(4, 2), {"examples": [[[1, 2, 3, 4]]]}, ["INT64", "1.0"]),
        (Fraction(1), {}, ["Fraction"]),
        (nn.Linear(4, 2).state_dict(), {}, ["load_state_dict"]),
        (SimpleNamespace(predict=abs), {}, ["model.predict"]),
        ("org/name", {}, ["hf:org/name"]),
        ("missing.onnx", {}, ["missing.onnx"]),
    ],
)
def test_mistakes_are_rejected(repo, model, options, named):
    with pytest.raises(tb.BuildError, match=naming(*named)) as raised:
        build(model, repo, **options)
    assert not isinstance(raised.value, tb.ParityError)
    assert list(repo.parent.iterdir()) == []
