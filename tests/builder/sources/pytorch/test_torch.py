"""PyTorch source models. Each is built, served by a real Triton, and compared with torch on unseen inputs."""

import dataclasses
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import torch
from naming import any_names, names, naming
from support import build, snapshot
from torch import nn
from torch_modules import Difference, Encoder, Function

import tritonbuild as tb
from tritonbuild.repository.queues import merges_requests

pytestmark = pytest.mark.usefixtures("quick_exports")


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


@dataclasses.dataclass
class Result:
    same: torch.Tensor
    again: torch.Tensor
    x: torch.Tensor
    ends: Pair
    parts: list
    nothing: None = None


class Scaled(nn.Module):
    def forward(self, x, factor, flip):
        y = torch.where(flip, -x, x) * factor
        return y, y.sum()


class OneDict(nn.Module):
    def forward(self, batch):
        return batch["left"] + 3 * batch["right"]


class RowLoop(nn.Module):
    def forward(self, x):
        return torch.stack([row * index for index, row in enumerate(x, 1)])


def nested(x):
    return Result(x, x, x + 1, Pair(x.amin(1), x.amax(1)), [x * 2, {"deep": x * 3}])


def guarded(x):
    if torch.isnan(x).any():  # The dynamo exporter fails on this branch, and the tracer correctly drops it.
        raise ValueError("NaN")
    return x.tanh()


def tokens(batch, length):
    mask = (torch.arange(length) < torch.randint(1, length + 1, (batch, 1))).long()
    return torch.randint(0, 50, (batch, length)), mask


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Each source model and its build options, by name."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("torch")
    one = torch.randn(1, 4)
    linear = nn.Linear(4, 2)
    limited = ({0: torch.export.Dim("batch", max=12)},)
    program = torch.export.export(linear, (torch.randn(2, 4),), dynamic_shapes=limited)
    torch.export.save(program, folder / "linear.pt2")
    convolution = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.AdaptiveAvgPool2d(1))
    return {
        "training": (convolution, {"examples": [torch.rand(1, 3, 8, 8), torch.rand(1, 3, 12, 12)]}),
        "encoder": (Encoder(), {"examples": [tokens(1, 5), tokens(1, 9)]}),
        "labelled": (
            Encoder(),
            {"examples": tokens(1, 1), "dynamic": {"ids": {1: "seq"}, "mask": {1: "seq"}}},
        ),
        "reordered": (Difference(), {"examples": {"unused": one, "b": one + 1, "a": one}}),
        "nested": (Function(nested), {"examples": one}),
        "scalars": (Scaled(), {"examples": (one, 0.5, False)}),
        "one_dict": (OneDict(), {"examples": {"left": one.numpy(), "right": [[1.0, 2.0, 3.0, 4.0]]}}),
        "fft": (Function(lambda x: torch.fft.rfft(x).abs()), {"examples": torch.randn(1, 16)}),
        "guarded": (Function(guarded), {"examples": one}),
        "mean": (Function(lambda x: x.mean(0, keepdim=True)), {"examples": one}),
        "centered": (Function(lambda x: x - x.mean(0)), {"examples": one}),
        "row_loop": (RowLoop(), {"examples": torch.randn(2, 4)}),
        "one_row": (Function(lambda x: x.view(1, 2, 2).sum(1)), {"examples": one}),
        "bf16": (Function(lambda x: (x.float() * 2).bfloat16()), {"examples": one.bfloat16()}),
        "float64": (linear, {"examples": np.random.default_rng(0).random((1, 4))}),
        "program": (program, {}),
        "saved": (folder / "linear.pt2", {}),
        "script": (torch.jit.script(linear), {"examples": one}),
        "python_format": (nn.Sequential(linear, nn.Dropout()), {"examples": one, "format": "python"}),
    }


@pytest.fixture(scope="module")
def built(sources, tmp_path_factory):
    path = tmp_path_factory.mktemp("models")
    for name, (source, options) in sources.items():
        repository = build(source, path, name=name, **options)
    return repository


@pytest.fixture
def both(sources, server):
    """Returns a function that gives Triton's outputs and torch's outputs for a model."""

    def outputs(name, *inputs):
        # These three source models share one linear layer.
        module, _ = sources["float64" if name in ("program", "saved") else name]
        with torch.no_grad():
            return server.client(name).predict(*inputs), module.eval()(*inputs)

    return outputs


def assert_close(actual, expected):
    assert np.shape(actual) == tuple(expected.shape)
    np.testing.assert_allclose(actual, expected.numpy(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("training", (5, 3, 10, 17)),
        ("fft", (5, 16)),
        ("guarded", (5, 4)),
        ("mean", (40, 4)),
        ("centered", (40, 4)),
        ("row_loop", (2, 4)),
        ("one_row", (1, 4)),
        ("float64", (70, 4)),
        ("program", (20, 4)),
        ("saved", (20, 4)),
        ("script", (5, 4)),
    ],
)
def test_served_outputs_equal_torch(both, name, shape):
    assert_close(*both(name, torch.randn(shape)))


@pytest.mark.parametrize("name", ["encoder", "labelled"])
def test_other_lengths_and_padding(both, name):
    actual, expected = both(name, *tokens(3, 14))
    assert list(actual) == ["pooled", "length"]
    for key in expected:
        assert_close(actual[key], expected[key])


def test_a_shared_label_is_checked_before_sending(built, server):
    assert [spec.labels for spec in built.signature("labelled").inputs] == [("batch", "seq")] * 2
    with pytest.raises(tb.RequestError, match=naming("seq", "ids", 5, "mask", 6)):
        server.client("labelled").predict(tokens(1, 5)[0], tokens(1, 6)[1])


def test_inputs_follow_forward_not_the_dict(built, both):
    assert [spec.name for spec in built.signature("reordered").inputs] == ["a", "b", "unused"]
    actual, expected = both("reordered", *torch.randn(3, 2, 4))
    assert_close(actual["output_0"], expected[0])
    assert_close(actual["output_1"], expected[1])


def test_nested_outputs_are_named_by_their_paths(both):
    actual, result = both("nested", torch.randn(3, 4))
    expected = {
        "same": result.same,
        "again": result.again,
        "x_out": result.x,
        "ends_low": result.ends.low,
        "ends_high": result.ends.high,
        "parts_0": result.parts[0],
        "parts_1_deep": result.parts[1]["deep"],
    }
    assert list(actual) == list(expected)
    for name in expected:
        assert_close(actual[name], expected[name])


def test_scalars(built, server):
    x = torch.randn(3, 4)
    actual = server.client("scalars").predict(x, 3, True)
    assert_close(actual["output_0"], -3 * x)
    assert_close(actual["output_1"], (-3 * x).sum())
    assert [list(tensor.dims) for tensor in built.config("scalars").input] == [[-1, 4], [1], [1]]


def test_a_dict_for_the_only_parameter(both):
    assert_close(*both("one_dict", {"right": torch.randn(2, 4), "left": torch.randn(2, 4)}))


def test_bfloat16(built, both):
    actual, expected = both("bf16", torch.randn(3, 4).bfloat16())
    assert str(actual.dtype) == "bfloat16"
    np.testing.assert_array_equal(actual.astype(np.float32), expected.float().numpy())
    assert names(built.report("bf16").artifact, "26.03")


def test_the_python_format_runs_a_module_in_evaluation_mode(sources, server):
    (module, _), x = sources["python_format"], torch.randn(5, 4)
    assert module.training
    assert_close(server.client("python_format").predict(x), module[0](x).detach())


def test_the_report_names_the_exporter(built):
    assert built.report("fft").exporter == "dynamo"
    report = built.report("guarded")
    assert report.exporter == "tracer"
    assert any_names(report.notes, "dynamo")
    assert any_names(report.notes, Path(__file__).name, guarded.__code__.co_firstlineno + 1)


@pytest.mark.parametrize(
    ("name", "reason"),
    [("mean", ["output", [1, 4], 2]), ("centered", ["x", "output"]), ("scalars", ["factor"])],
)
def test_no_batching_across_requests_unless_rows_are_independent(built, name, reason):
    config = built.config(name)
    assert config.max_batch_size == 0
    assert not merges_requests(config)
    assert names(built.report(name).batching, *reason)


@pytest.mark.parametrize(("name", "shape"), [("row_loop", [2, 4]), ("one_row", [1, 4])])
def test_no_batching_where_only_one_batch_size_is_right(built, name, shape):
    config = built.config(name)
    assert (config.max_batch_size, list(config.input[0].dims)) == (0, shape)
    assert not merges_requests(config)
    assert built.report(name).warnings


def test_batching_stays_within_what_a_program_was_exported_for(built):
    assert built.signature("saved").max_batch_size == 8


def test_a_float64_example_for_float32_weights_is_reported(built):
    assert built.signature("float64").inputs[0].dtype == "FP32"
    assert any_names(built.report("float64").notes, "input", "FP32", "float64")


def test_the_default_export_suits_release_23_12_and_names_no_local_path(built):
    for name in set(built.models) - {"python_format"}:
        model = onnx.load(built.path / name / "1" / "model.onnx")
        assert model.ir_version <= 9
        assert max(entry.version for entry in model.opset_import) <= 19
    for name, data in snapshot(built.path).items():
        for local in (__file__, torch.__file__.removesuffix("__init__.py"), str(built.path)):
            assert local.encode() not in data, name


def test_rebuilding_an_unchanged_network_gives_no_diff(sources, built, repo):
    model, options = sources["encoder"]
    build(model, repo, name="encoder", **options)
    assert snapshot(repo / "encoder") == snapshot(built.path / "encoder")
