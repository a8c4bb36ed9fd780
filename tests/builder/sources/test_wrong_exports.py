"""Networks whose export is wrong in ways that a plain comparison misses. Each is refused, or served rightly."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from onnx import TensorProto, helper
from rounding import excused_labels
from support import build, save_graph
from torch import nn

import tritonbuild as tb


class Unary(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Packed(nn.Module):
    def __init__(self, pool):
        super().__init__()
        self.lstm, self.pool = nn.LSTM(2, 3, batch_first=True), pool

    def forward(self, x, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        return self.pool(nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0])


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(10, 2)

    def forward(self, x):
        rows = self.embed(x)
        return torch.cond(rows.sum() > 0, lambda r: r * 2, lambda r: r - 1, (rows,))


def validated(x):
    if (x < 0).any():
        raise ValueError("negative")
    return x + 1


def rare_branch(x):
    return x * 2 if not (x == 77.5).any() else x


def short(x):
    assert x.shape[1] <= 12
    return x + 1


IDS, TABLE = torch.tensor([[1, 4, 2]]), torch.arange(10.0)
# A model, its examples, and a call that the model rejects.
REJECTING = {
    "embedding": (nn.Embedding(10, 2), IDS, [[-1, 4, 2]]),
    "bag": (nn.EmbeddingBag(10, 2), IDS, [[-1, 4, 2]]),
    "script": (torch.jit.script(nn.Embedding(10, 2)), IDS, [[-1, 4, 2]]),
    "cond": (Branching(), IDS, [[-1, 4, 2]]),
    "gather": (Unary(lambda x: TABLE.expand(x.shape[0], 10).gather(1, x)), IDS, [[1, -4, 2]]),
    "one_hot": (Unary(lambda x: F.one_hot(x, 5)), IDS, [[1, 5, 2]]),
    "validated": (Unary(validated), torch.rand(1, 3), [[1, -1, 1]]),
    "short": (Unary(short), [torch.rand(1, 3), torch.rand(1, 5)], [[0.0] * 13]),
}
OTHERS = {
    "from_the_end": (Unary(lambda x: TABLE[x]), IDS),
    "rare_branch": (Unary(rare_branch), torch.rand(1, 3)),
    "seconds": (Unary(lambda x: torch.div(x, 1000, rounding_mode="trunc")), IDS),
    "total": (Unary(lambda x: x.sum(1)), IDS),
    "largest": (Unary(lambda x: x.amax(1)), torch.rand(1, 6)),
    "bags": (
        nn.EmbeddingBag(10, 2),
        [(IDS[0], torch.tensor([0, 2])), (torch.arange(5), torch.tensor([0, 1, 3]))],
    ),
    "packed": (Packed(lambda steps: steps.sum(1)), (torch.rand(1, 5, 2), torch.tensor([5]))),
}


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "models"
    for name, (model, examples, *_) in {**REJECTING, **OTHERS}.items():
        repository = build(model, path, name=name, examples=examples)
    with tb.serve(repository) as server:
        yield repository, server


def assert_like_torch(served, name, *call):
    with torch.no_grad():
        expected = {**REJECTING, **OTHERS}[name][0](*call).numpy()
    actual = served[1].client(name).predict(*call)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert expected.dtype.kind == "f" or actual.tolist() == expected.tolist()


@pytest.mark.parametrize("name", REJECTING)
def test_what_the_source_rejects_gets_an_error(served, name):
    model, examples, call = REJECTING[name]
    with pytest.raises((IndexError, RuntimeError, ValueError, AssertionError)):
        model(torch.tensor(call))
    with pytest.raises(tb.InferenceError, match="Input check"):
        served[1].client(name).predict(call)
    assert_like_torch(served, name, examples[0] if isinstance(examples, list) else examples)


def test_an_index_from_the_end_stays_valid_where_the_source_takes_it(served):
    assert_like_torch(served, "from_the_end", torch.tensor([[-1, -10, 3]]))


def test_a_frozen_branch_that_no_probe_takes_gives_an_error_and_no_wrong_answer(served):
    assert_like_torch(served, "rare_branch", torch.rand(2, 3))
    with pytest.raises(tb.InferenceError, match="another branch at test_wrong_exports.py, line"):
        served[1].client("rare_branch").predict([[77.5, 0, 0]])


@pytest.mark.parametrize("name", ["seconds", "total"])
def test_large_integers_stay_exact(served, name):
    assert_like_torch(served, name, torch.tensor([[2**24 + 999, 2**53 + 1, -(2**60) - 1001]]))


def test_shorter_lengths_than_the_example_has(served):
    assert_like_torch(served, "packed", torch.rand(1, 5, 2), torch.tensor([2]))
    with pytest.raises(tb.InferenceError, match="a length is less than 1"):
        served[1].client("packed").predict(torch.rand(1, 5, 2), [0])


def test_offsets_of_other_sizes(served):
    assert_like_torch(served, "bags", torch.arange(9), torch.tensor([0, 4, 4, 6]))
    with pytest.raises(tb.InferenceError, match="an offset is past the end"):
        served[1].client("bags").predict([1, 2], [0, 3])


def test_an_export_that_pads_to_the_full_length_is_refused(repo):
    """torch pads to the longest of the lengths, so its last step is not the export's."""
    with pytest.raises(tb.ParityError, match="in lengths"):
        build(Packed(lambda steps: steps[:, -1]), repo, examples=OTHERS["packed"][1])


def test_a_difference_on_nan_alone_is_reported(served):
    report = served[0].report("largest")
    assert report.checks[0].status == "passed"
    assert "missing values" in report.notes[-1]


def test_nan_in_the_examples_makes_it_valid_input(repo):
    model = Unary(lambda x: x.nan_to_num(5.0 if torch.onnx.is_in_onnx_export() else 0.0))
    assert "missing values" in build(model, repo, examples=torch.rand(2, 3)).report().notes[-1]
    with pytest.raises(tb.ParityError):
        build(model, repo, examples=torch.tensor([[1, torch.nan, 2]]))


def exporting():
    return torch.onnx.is_in_onnx_export()


@pytest.mark.parametrize(
    ("function", "example", "probe"),
    [
        (lambda x: x * torch.tensor([1e6, 1.02 if exporting() else 1.0]), torch.rand(1, 2), "example 1"),
        (lambda x: x.float().long() if exporting() else x + 0, IDS, r"above 2\^24"),
        (lambda x: x.double().long() if exporting() else x + 0, IDS, r"above 2\^53"),
        (lambda x: (x.topk(2, largest=exporting()).indices, x[:, :2] * 0), torch.rand(1, 6), "output_0"),
    ],
    ids=["small column", "through FP32", "through FP64", "ids beside a constant"],
)
def test_a_wrong_export_is_refused(repo, function, example, probe):
    with pytest.raises(tb.ParityError, match=probe):
        build(Unary(function), repo, examples=example)


def test_an_export_that_is_right_only_on_noise_is_refused(repo):
    def count_ramps(x):
        found = torch.zeros_like(x[:, :1])
        for row in range(x.shape[0]):
            found[row : row + 1] = (
                (x[row : row + 1, 1:] - x[row : row + 1, :-1] - 1).abs().amax(1, True) < 1e-3
            ).float()
        return found

    with pytest.raises(tb.ParityError, match="the examples' rows at the start, middle and end"):
        build(Unary(count_ramps), repo, examples=torch.arange(8.0)[None])


def test_fixed_axes_are_a_warning_with_the_fix(served, repo, caplog):
    assert "dynamic={'input': {1: 'length'}}" in served[0].report("embedding").warnings[0]
    example = {"input": torch.tensor([1, 2, 4, 5, 4, 3]), "offsets": torch.tensor([0, 4])}
    report = build(nn.EmbeddingBag(10, 2), repo, examples=example).report()
    assert "WARNING   axis 0 of input 'offsets' is fixed at 2" in str(report)
    assert "give examples of several sizes" in caplog.text


def test_an_onnx_source_shows_its_rounding_from_integer_inputs(tmp_path):
    """Two rows of the table differ in their last digit, so the best of them is a tie. A third is far behind."""
    table = np.float32([[0.3, 0.30000004, 0.1], [0.1, 0.2, 0.3]])
    nodes = [
        helper.make_node("Gather", ["table", "id"], ["scores"]),
        helper.make_node("ArgMax", ["scores"], ["y"], axis=1, keepdims=0),
    ]
    ids = (TensorProto.INT64, ["n"])
    path = save_graph(tmp_path / "m.onnx", nodes, {"id": ids}, {"y": ids}, {"table": table})
    assert excused_labels(path, np.int64([0, 1]), [[0, 2], [1, 1]]) == [True, False]
