"""Exports that are wrong in ways that a plain comparison misses, and differences that are only rounding."""

import pytest
import torch
from naming import any_names, naming
from support import build
from torch import nn
from torch_modules import Function, Packed, exporting

import tritonbuild as tb

pytestmark = pytest.mark.usefixtures("quick_exports")

IDS = torch.tensor([[1, 4, 2]])


@pytest.mark.parametrize(
    ("function", "examples", "probe"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x - 5, torch.ones(1, 4), []),
        (lambda x: x * 2 if x.sum() > 0 else x - 5, torch.ones(1, 4, dtype=torch.int64), []),
        (lambda x: x if x.max() < 500 else x * 0, torch.ones(1, 4), [1000]),
        (lambda x: x if x.any() else x + 1, torch.ones(1, 4), []),
        (lambda x: x * 2 if x.shape[1] < 100 else x, [torch.ones(1, 5), torch.ones(1, 9)], [100]),
    ],
    ids=["negative floats", "negative integers", "large values", "zeros", "long input"],
)
def test_a_frozen_branch_fails_the_build(repo, function, examples, probe):
    with pytest.raises(tb.ParityError, match=naming("branched", "torch.where", *probe)):
        build(Function(function, "branched"), repo, examples=examples)
    assert list(repo.parent.iterdir()) == []


def test_ranges_keep_the_probes_to_valid_input(repo):
    model = Function(lambda x: x * 2 if x.min() >= 0 else x - 5)
    built = build(model, repo, examples=torch.rand(1, 4), ranges={"x": (0, 1)})
    assert built.report().checks[0].status == "passed"


def test_tolerances_can_be_set(repo):
    model = Function(lambda x: x + 0.003 if exporting() else x)
    with pytest.raises(tb.ParityError, match=naming("output", 0.003)):
        build(model, repo, examples=torch.ones(1, 4))
    built = build(model, repo, examples=torch.ones(1, 4), tolerance={"output": tb.Tolerance(atol=0.01)})
    assert built.report().outputs[0].max_error == pytest.approx(0.003)


def test_magnified_rounding_is_not_a_mismatch(repo):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(64, 64), Function(lambda x: torch.sin(30 * x)))
    assert build(model, repo, examples=torch.randn(1, 64)).signature().max_batch_size == 32


def test_magnified_rounding_of_embeddings_is_not_a_mismatch_but_a_real_one_is(repo):
    torch.manual_seed(0)
    layers, ids = [nn.Embedding(50, 64), nn.LayerNorm(64), nn.Linear(64, 64)], torch.tensor([[3, 40, 7]])
    model = nn.Sequential(*layers, Function(lambda x: torch.sin(3000 * x), "waves"))
    assert any_names(build(model, repo, examples=ids).report().notes, "waves")
    assert not layers[0]._forward_hooks
    wrong = nn.Sequential(*layers, Function(lambda x: x + 0.002 * exporting()))
    with pytest.raises(tb.ParityError):
        build(wrong, repo, examples=ids)


def test_ties_in_a_ranking_are_not_a_mismatch(repo):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 9), nn.Softmax(1), Function(lambda x: x.topk(3)))
    assert any_names(build(model, repo, examples=torch.randn(1, 4)).report().notes, "indices")
    wrong = Function(lambda x: x.topk(3, largest=not exporting()).indices)
    with pytest.raises(tb.ParityError):
        build(wrong, repo, examples=torch.randn(1, 9))


def test_an_export_that_pads_to_the_full_length_is_rejected(repo):
    """torch pads only to the longest sequence in the batch, so its last step differs from the export's."""
    with pytest.raises(tb.ParityError, match=naming("lengths")):
        build(Packed(lambda steps: steps[:, -1]), repo, examples=(torch.rand(1, 5, 2), torch.tensor([5])))


def test_a_difference_on_nan_alone_is_reported(repo):
    report = build(Function(lambda x: x.amax(1), "largest"), repo, examples=torch.rand(1, 6)).report()
    assert report.checks[0].status == "passed"
    assert any_names(report.notes, "largest", "NaN")


def test_nan_in_the_examples_makes_it_valid_input(repo):
    model = Function(lambda x: x.nan_to_num(5.0 if exporting() else 0.0))
    assert any_names(build(model, repo, examples=torch.rand(2, 3)).report().notes, "x", "NaN")
    with pytest.raises(tb.ParityError):
        build(model, repo, examples=torch.tensor([[1, torch.nan, 2]]))


@pytest.mark.parametrize(
    ("function", "example", "named"),
    [
        (lambda x: x * torch.tensor([1e6, 1.02 if exporting() else 1.0]), torch.rand(1, 2), "[1, 2]"),
        (lambda x: x.float().long() if exporting() else x + 0, IDS, "2^24"),
        (lambda x: x.double().long() if exporting() else x + 0, IDS, "2^53"),
        (lambda x: (x.topk(2, largest=exporting()).indices, x[:, :2] * 0), torch.rand(1, 6), "output_0"),
    ],
    ids=["small column", "through FP32", "through FP64", "ids beside a constant"],
)
def test_a_wrong_export_is_rejected(repo, function, example, named):
    with pytest.raises(tb.ParityError, match=naming(named)):
        build(Function(function), repo, examples=example)


def test_an_export_that_is_correct_only_on_random_inputs_is_rejected(repo):
    def count_ramps(x):
        found = torch.zeros_like(x[:, :1])
        for row in range(x.shape[0]):
            found[row : row + 1] = (
                (x[row : row + 1, 1:] - x[row : row + 1, :-1] - 1).abs().amax(1, True) < 1e-3
            ).float()
        return found

    with pytest.raises(tb.ParityError, match=naming("ramps", [32, 8])):
        build(Function(count_ramps, "ramps"), repo, examples=torch.arange(8.0)[None])
