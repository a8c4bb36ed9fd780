"""An export rejects the inputs that its torch module rejects, and returns the same outputs for all others."""

from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from naming import naming
from support import build
from torch import nn
from torch_modules import Function, Packed

import tritonbuild as tb

pytestmark = pytest.mark.usefixtures("quick_exports")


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


def first_line_of(function):
    return [Path(__file__).name, function.__code__.co_firstlineno + 1]


IDS, TABLE = torch.tensor([[1, 4, 2]]), torch.arange(10.0)
# A model, its examples, an input that the model rejects, and the values that the error must name.
REJECTING = {
    "embedding": (nn.Embedding(10, 2), IDS, [[-1, 4, 2]], ["negative"]),
    "bag": (nn.EmbeddingBag(10, 2), IDS, [[-1, 4, 2]], ["negative"]),
    "script": (torch.jit.script(nn.Embedding(10, 2)), IDS, [[-1, 4, 2]], ["negative"]),
    "cond": (Branching(), IDS, [[-1, 4, 2]], ["negative"]),
    "gather": (
        Function(lambda x: TABLE.expand(x.shape[0], 10).gather(1, x)),
        IDS,
        [[1, -4, 2]],
        ["negative"],
    ),
    "one_hot": (Function(lambda x: F.one_hot(x, 5)), IDS, [[1, 5, 2]], [5]),
    "validated": (Function(validated), torch.rand(1, 3), [[1, -1, 1]], first_line_of(validated)),
    "short": (Function(short), [torch.rand(1, 3), torch.rand(1, 5)], [[0.0] * 13], ["x", 12]),
}
OTHERS = {
    "from_the_end": (Function(lambda x: TABLE[x]), IDS),
    "rare_branch": (Function(rare_branch), torch.rand(1, 3)),
    "seconds": (Function(lambda x: torch.div(x, 1000, rounding_mode="trunc")), IDS),
    "total": (Function(lambda x: x.sum(1)), IDS),
    "bags": (
        nn.EmbeddingBag(10, 2),
        [(IDS[0], torch.tensor([0, 2])), (torch.arange(5), torch.tensor([0, 1, 3]))],
    ),
    "packed": (Packed(lambda steps: steps.sum(1)), (torch.rand(1, 5, 2), torch.tensor([5]))),
}


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    path = tmp_path_factory.mktemp("exports") / "models"
    for name, (model, examples, *_) in {**REJECTING, **OTHERS}.items():
        repository = build(model, path, name=name, examples=examples)
    return repository


def assert_like_torch(server, name, *inputs):
    with torch.no_grad():
        expected = {**REJECTING, **OTHERS}[name][0](*inputs).numpy()
    actual = server.client(name).predict(*inputs)
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)
    assert expected.dtype.kind == "f" or actual.tolist() == expected.tolist()


@pytest.mark.parametrize("name", REJECTING)
def test_inputs_that_the_source_model_rejects_get_an_error(server, name):
    model, examples, inputs, named = REJECTING[name]
    with pytest.raises((IndexError, RuntimeError, ValueError, AssertionError)):
        model(torch.tensor(inputs))
    with pytest.raises(tb.InferenceError, match=naming(*named)) as raised:
        server.client(name).predict(inputs)
    # ONNX Runtime's error for a guard is unrelated to the request.
    assert "Input check" not in str(raised.value)
    assert_like_torch(server, name, examples[0] if isinstance(examples, list) else examples)


def test_a_negative_index_stays_valid_if_the_source_model_accepts_it(server):
    assert_like_torch(server, "from_the_end", torch.tensor([[-1, -10, 3]]))


def test_a_branch_that_was_not_traced_returns_an_error_instead_of_a_wrong_output(server):
    assert_like_torch(server, "rare_branch", torch.rand(2, 3))
    with pytest.raises(tb.InferenceError, match=naming(*first_line_of(rare_branch))):
        server.client("rare_branch").predict([[77.5, 0, 0]])


@pytest.mark.parametrize("name", ["seconds", "total"])
def test_large_integers_stay_exact(server, name):
    assert_like_torch(server, name, torch.tensor([[2**24 + 999, 2**53 + 1, -(2**60) - 1001]]))


def test_shorter_lengths_than_the_example_has(server):
    assert_like_torch(server, "packed", torch.rand(1, 5, 2), torch.tensor([2]))
    with pytest.raises(tb.InferenceError, match=naming("length")):
        server.client("packed").predict(torch.rand(1, 5, 2), [0])


def test_offsets_of_other_sizes(server):
    assert_like_torch(server, "bags", torch.arange(9), torch.tensor([0, 4, 4, 6]))
    with pytest.raises(tb.InferenceError, match=naming("offset")):
        server.client("bags").predict([1, 2], [0, 3])
