"""PyTorch sources: each is built, served by real Triton, and compared with torch on unseen input."""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np
import onnx
import pytest
import torch
from support import build, snapshot
from torch import nn

import tritonbuild as tb


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(50, 8)
        self.layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)

    def forward(self, ids, mask):
        hidden = self.layer(self.embed(ids), src_key_padding_mask=mask == 0)
        pooled = (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return {"pooled": pooled, "length": mask.sum(1)}


class Difference(nn.Module):
    def forward(self, a, b, unused=None):
        return a - 2 * b, a * b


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
    if torch.isnan(x).any():  # The dynamo exporter refuses this, and the tracer rightly drops it.
        raise ValueError("NaN")
    return x.tanh()


def tokens(batch, length):
    mask = (torch.arange(length) < torch.randint(1, length + 1, (batch, 1))).long()
    return torch.randint(0, 50, (batch, length)), mask


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("torch")
    one = torch.randn(1, 4)
    linear = nn.Linear(4, 2)
    limited = ({0: torch.export.Dim("batch", max=12)},)
    program = torch.export.export(linear, (torch.randn(2, 4),), dynamic_shapes=limited)
    torch.export.save(program, folder / "linear.pt2")
    convolution = nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Dropout(), nn.AdaptiveAvgPool2d(1))
    sources = {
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
        "centred": (Function(lambda x: x - x.mean(0)), {"examples": one}),
        "row_loop": (RowLoop(), {"examples": torch.randn(2, 4)}),
        "one_row": (Function(lambda x: x.view(1, 2, 2).sum(1)), {"examples": one}),
        "bf16": (Function(lambda x: (x.float() * 2).bfloat16()), {"examples": one.bfloat16()}),
        "float64": (linear, {"examples": np.random.default_rng(0).random((1, 4))}),
        "program": (program, {}),
        "saved": (folder / "linear.pt2", {}),
        "script": (torch.jit.script(linear), {"examples": one}),
    }
    for name, (source, options) in sources.items():
        repository = build(source, folder / "models", name=name, **options)
    models = {name: source for name, (source, _) in sources.items()}
    with tb.serve(repository) as server:
        yield Zoo(repository, server, {**models, "program": linear, "saved": linear})


class Zoo(NamedTuple):
    repository: tb.Repository
    server: tb.Server
    models: dict

    def both(self, name, *inputs):
        """Triton's answer and torch's."""
        with torch.no_grad():
            return self.server.client(name).predict(*inputs), self.models[name].eval()(*inputs)

    def signature(self, name):
        signature = self.repository.signature(name)
        return [str(spec) for spec in (*signature.inputs, *signature.outputs)]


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
        ("centred", (40, 4)),
        ("row_loop", (2, 4)),
        ("one_row", (1, 4)),
        ("float64", (70, 4)),
        ("program", (20, 4)),
        ("saved", (20, 4)),
        ("script", (5, 4)),
    ],
)
def test_served_answers_equal_torch(zoo, name, shape):
    assert_close(*zoo.both(name, torch.randn(shape)))


@pytest.mark.parametrize("name", ["encoder", "labelled"])
def test_other_lengths_and_padding(zoo, name):
    actual, expected = zoo.both(name, *tokens(3, 14))
    assert list(actual) == ["pooled", "length"]
    for key in expected:
        assert_close(actual[key], expected[key])


def test_a_shared_label_is_checked_before_sending(zoo):
    assert zoo.signature("labelled")[:2] == ["ids: INT64[batch, seq]", "mask: INT64[batch, seq]"]
    with pytest.raises(tb.RequestError, match="'seq'.* 5 in 'ids' and 6 in 'mask'"):
        zoo.server.client("labelled").predict(tokens(1, 5)[0], tokens(1, 6)[1])


def test_inputs_follow_forward_not_the_dict(zoo):
    assert [spec.name for spec in zoo.repository.signature("reordered").inputs] == ["a", "b", "unused"]
    actual, expected = zoo.both("reordered", *torch.randn(3, 2, 4))
    assert_close(actual["output_0"], expected[0])
    assert_close(actual["output_1"], expected[1])


def test_nested_outputs_are_named_by_their_paths(zoo):
    actual, result = zoo.both("nested", torch.randn(3, 4))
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


def test_scalars(zoo):
    x = torch.randn(3, 4)
    actual = zoo.server.client("scalars").predict(x, 3, True)
    assert_close(actual["output_0"], -3 * x)
    assert_close(actual["output_1"], (-3 * x).sum())
    assert [list(tensor.dims) for tensor in zoo.repository.config("scalars").input] == [[-1, 4], [1], [1]]


def test_a_dict_for_the_only_parameter(zoo):
    assert_close(*zoo.both("one_dict", {"right": torch.randn(2, 4), "left": torch.randn(2, 4)}))


def test_bfloat16(zoo):
    actual, expected = zoo.both("bf16", torch.randn(3, 4).bfloat16())
    assert str(actual.dtype) == "bfloat16"
    np.testing.assert_array_equal(actual.astype(np.float32), expected.float().numpy())
    assert "26.03 and later" in zoo.repository.report("bf16").artifact


def test_the_report_names_the_exporter(zoo):
    assert zoo.repository.report("fft").exporter == "dynamo"
    report = zoo.repository.report("guarded")
    assert report.exporter == "tracer"
    assert "branches on the values" in str(report)
    assert "froze a Python value at test_torch.py" in str(report)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("mean", "output 'output' has shape [1, 4] for 2 rows"),
        ("centred", "rows are not independent"),
        ("scalars", "input 'factor' has no batch axis"),
        ("row_loop", "fixed size"),
        ("one_row", "fixed size"),
    ],
)
def test_no_batching_across_callers_without_proof(zoo, name, reason):
    config = zoo.repository.config(name)
    assert config.max_batch_size == 0
    assert not config.HasField("dynamic_batching")
    assert reason in zoo.repository.report(name).batching


def test_batching_stays_within_what_a_program_was_exported_for(zoo):
    assert zoo.repository.signature("saved").max_batch_size == 8


def test_a_float64_example_for_float32_weights_is_reported(zoo):
    assert zoo.signature("float64")[0] == "input: FP32[batch, 4]"
    assert "its example was float64" in str(zoo.repository.report("float64"))


def test_the_default_export_suits_release_23_12_and_names_no_local_path(zoo):
    for name in zoo.repository.models:
        model = onnx.load(zoo.repository.path / name / "1" / "model.onnx")
        assert model.ir_version <= 9
        assert max(entry.version for entry in model.opset_import) <= 19
    for name, data in snapshot(zoo.repository.path).items():
        for local in (__file__, torch.__file__.removesuffix("__init__.py"), str(zoo.repository.path)):
            assert local.encode() not in data, name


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


def test_rebuilding_an_unchanged_network_gives_no_diff(repo):
    model, examples = Encoder(), [tokens(1, 5), tokens(1, 9)]
    tb.build(model, repo, examples=examples)
    first = snapshot(repo)
    tb.build(model, repo, examples=examples)
    assert snapshot(repo) == first


def test_the_library_prints_nothing(repo, capfd, caplog):
    with caplog.at_level(logging.INFO, "tritonbuild"), pytest.raises(tb.BuildError, match="svd"):
        build(Function(torch.linalg.svdvals), repo, examples=torch.randn(1, 3, 3))
    assert capfd.readouterr() == ("", "")
    assert "Exporting with dynamo" in caplog.text


@pytest.mark.parametrize(
    ("function", "examples", "probe"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x - 5, torch.ones(1, 4), "negative values"),
        (lambda x: x * 2 if x.sum() > 0 else x - 5, torch.ones(1, 4, dtype=torch.int64), "probe"),
        (lambda x: x if x.max() < 500 else x * 0, torch.ones(1, 4), "1000 times larger"),
        (lambda x: x if x.any() else x + 1, torch.ones(1, 4), "zeros"),
        (lambda x: x * 2 if x.shape[1] < 100 else x, [torch.ones(1, 5), torch.ones(1, 9)], "with 100 along"),
    ],
)
def test_a_frozen_branch_fails_the_build(repo, function, examples, probe):
    with pytest.raises(tb.ParityError) as raised:
        build(Function(function), repo, examples=examples)
    for part in (probe, "output 'output' of shape [", "is off by up to", "torch.where"):
        assert part in str(raised.value)
    assert list(repo.parent.iterdir()) == []


def test_ranges_keep_the_probes_to_valid_input(repo):
    model = Function(lambda x: x * 2 if x.min() >= 0 else x - 5)
    built = build(model, repo, examples=torch.rand(1, 4), ranges={"x": (0, 1)})
    assert built.report().checks[0].status == "passed"


def test_tolerances_can_be_set(repo):
    model = Function(lambda x: x + 0.003 if torch.onnx.is_in_onnx_export() else x)
    with pytest.raises(tb.ParityError, match="off by up to 0.003"):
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
    model = nn.Sequential(*layers, Function(lambda x: torch.sin(3000 * x)))
    assert "rounded differently" in str(build(model, repo, examples=ids).report())
    assert not layers[0]._forward_hooks
    wrong = nn.Sequential(*layers, Function(lambda x: x + 0.002 * torch.onnx.is_in_onnx_export()))
    with pytest.raises(tb.ParityError):
        build(wrong, repo, examples=ids)


def test_ties_in_a_ranking_are_not_a_mismatch(repo):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 9), nn.Softmax(1), Function(lambda x: x.topk(3)))
    assert "output 'indices' may order them differently" in str(
        build(model, repo, examples=torch.randn(1, 4)).report()
    )
    wrong = Function(lambda x: x.topk(3, largest=not torch.onnx.is_in_onnx_export()).indices)
    with pytest.raises(tb.ParityError):
        build(wrong, repo, examples=torch.randn(1, 9))


def test_asking_to_batch_dependent_rows_fails(repo):
    with pytest.raises(tb.BuildError, match="max_batch_size=8.*not independent"):
        build(Function(lambda x: x / x.abs().max()), repo, examples=torch.ones(1, 4), max_batch_size=8)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (nn.Linear(4, 2), {}, "give it examples"),
        (nn.Linear(4, 2), {"examples": []}, "empty list"),
        (nn.Linear(4, 2), {"examples": torch.ones(1, 5)}, r"itself fails on example 1 \(input \[1, 5\]\)"),
        (nn.Linear(4, 2), {"examples": [torch.ones(1, 4), torch.ones(1, 2, 4)]}, "number of axes"),
        (nn.Linear(4, 2), {"examples": torch.ones(1, 4), "dynamic": {"x": {1: "n"}}}, "inputs are: input"),
        (nn.Linear(4, 2), {"examples": torch.ones(1, 4), "dynamic": {"input": {2: "n"}}}, "has 2 axes"),
        (Difference(), {"examples": {"a": torch.ones(1, 4)}}, r"forward\(a, b, unused\).*'b'"),
        (Function(lambda x: x + torch.rand(4)), {"examples": torch.ones(1, 4)}, "different answers"),
        (Function(torch.fft.fft), {"examples": torch.ones(1, 4)}, "complex64.*view_as_real"),
        (Function(lambda x: None), {"examples": torch.ones(1, 4)}, "returns no tensor"),
        (object(), {}, "A source is .* Got object"),
        ("missing.onnx", {}, "There is no file"),
    ],
)
def test_mistakes_get_a_message(repo, model, options, message):
    with pytest.raises(tb.BuildError, match=message):
        build(model, repo, **options)
    assert list(repo.parent.iterdir()) == []
