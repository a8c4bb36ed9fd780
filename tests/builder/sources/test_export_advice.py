"""When an export fails, the advice fits the cause, and following it works."""

import numpy as np
import pytest
import tiny_hub
import torch
from naming import names
from onnx import TensorProto, helper
from support import FLOAT, build, save_graph
from torch import nn
from torch_modules import Function, exporting

import tritonbuild as tb
from tritonbuild._backends.python.heads import Embedding

pytestmark = pytest.mark.usefixtures("quick_exports")

X = torch.ones(2, 4)
PYTHON, BRANCH, CONVERT = 'format="python"', "torch.where", "model.float()"


def error_of(source, repo, **options):
    with pytest.raises(tb.BuildError) as raised:
        build(source, repo, **options)
    return str(raised.value)


def advice_in(message):
    return {advice for advice in (PYTHON, BRANCH, CONVERT) if advice in message}


@pytest.mark.parametrize("format", ["onnx", "python"])
@pytest.mark.parametrize(
    ("weights", "example"),
    [
        (torch.bfloat16, X.bfloat16()),
        (torch.bfloat16, X),
        (torch.bfloat16, [X.tolist()]),
        (torch.float16, X),
        (torch.float64, X),
    ],
    ids=[
        "bf16",
        "bf16 with fp32 example",
        "bf16 with list",
        "fp16 with fp32 example",
        "fp64 with fp32 example",
    ],
)
def test_a_module_of_another_float_type_is_told_to_convert(repo, weights, example, format):
    message = error_of(nn.Linear(4, 2).to(weights), repo, examples=example, format=format)
    assert names(message, str(weights).removeprefix("torch."), "float32 examples")
    assert advice_in(message) == {CONVERT}


def test_a_converted_bfloat16_module_builds(repo):
    built = build(nn.Linear(4, 2).bfloat16().float(), repo, examples=X)
    assert built.signature().inputs[0].dtype == "FP32"


def test_a_float16_module_needs_no_conversion(repo):
    built = build(nn.Linear(4, 2).half(), repo, examples=X.half())
    assert built.signature().inputs[0].dtype == "FP16"


def test_float8_weights_are_told_to_convert(repo):
    message = error_of(nn.Linear(4, 2).to(torch.float8_e4m3fn), repo, examples=X)
    assert advice_in(message) == {CONVERT}


def test_bfloat16_outputs_in_the_python_format_are_told_to_convert(repo):
    message = error_of(nn.Embedding(4, 2).bfloat16(), repo, examples=X.long(), format="python")
    assert advice_in(message) == {CONVERT}


def test_a_module_that_cannot_be_pickled_is_told_to_use_a_spec(repo):
    message = error_of(nn.Sequential(torch.jit.script(nn.Linear(4, 2))), repo, examples=X, format="python")
    assert names(message, "model", "spec", "load")
    assert "__init__" not in message


def test_a_float32_module_is_told_to_change_only_its_example(repo):
    message = error_of(nn.Linear(4, 2), repo, examples=X.half())
    assert names(message, "input", "float16", "float32 examples")
    assert advice_in(message) == set()


def test_a_wrong_shape_is_not_blamed_on_the_type(repo):
    assert advice_in(error_of(nn.Linear(5, 2).half(), repo, examples=X)) == set()


@pytest.mark.parametrize(
    "wrap",
    [
        lambda module, x: nn.Sequential(torch.jit.trace(module, x)),
        lambda module, x: torch.export.export(module, (x,)),
    ],
)
def test_the_python_format_is_not_advised_for_a_model_that_it_rejects(repo, wrap):
    x = torch.randn(2, 3, 3)
    source = wrap(Function(torch.linalg.svdvals), x)
    assert PYTHON not in error_of(source, repo, examples=x)
    with pytest.raises(tb.BuildError):
        build(source, repo, examples=x, format="python")


@pytest.mark.parametrize(
    ("dtype", "named"),
    [(TensorProto.BFLOAT16, ["bfloat16", "float32"]), (TensorProto.UINT8, ["Cast", "float32"])],
)
def test_an_onnx_file_with_an_unsupported_type(tmp_path, repo, dtype, named):
    tensor = (dtype, [2, 2])
    nodes = [helper.make_node("MatMul", ["x", "x"], ["y"])]
    message = error_of(save_graph(tmp_path / "m.onnx", nodes, {"x": tensor}, {"y": tensor}), repo)
    assert names(message, *named)
    assert advice_in(message) == set()


def test_an_onnx_file_with_a_custom_operator(tmp_path, repo):
    tensor = (FLOAT, [2, 2])
    nodes = [helper.make_node("Mine", ["x"], ["y"], domain="org.example")]
    source = save_graph(tmp_path / "m.onnx", nodes, {"x": tensor}, {"y": tensor})
    message = error_of(source, repo, examples=np.ones((2, 2), np.float32))
    assert names(message, "org.example", "standard")
    assert not names(message, "float32")


@pytest.mark.parametrize(
    ("function", "examples", "named", "advice"),
    [
        (lambda x: x * 2 if x.sum() > 0 else x - 5, X, ["line"], {BRANCH, PYTHON}),
        (lambda x: (x * 2 if x.sum() > 0 else x - 5).bfloat16(), X, [], {BRANCH}),
        (lambda x: torch.stack([row * 2 for row in x]), [X, X[:1]], ["loop", "line"], {PYTHON}),
        (lambda x: torch.from_numpy(np.sort(x.numpy())), X, ["NumPy", "line"], {PYTHON}),
        (torch.linalg.svdvals, torch.randn(2, 3, 3), ["Replace", "operator"], {PYTHON}),
        (lambda x: x + 1 if exporting() else x, X, ["Tolerance"], {PYTHON}),
        (lambda x: x @ x.new_ones(4, 2), X.byte(), ["Cast", "int64"], {PYTHON}),
        (lambda x: x.sum(1).squeeze(), [X, X[:1]], ["squeeze"], set()),
    ],
    ids=[
        "branch",
        "branch with bf16",
        "loop",
        "numpy",
        "operator",
        "wrong values",
        "integers",
        "varying rank",
    ],
)
def test_the_advice_fits_the_cause(repo, function, examples, named, advice):
    message = error_of(Function(function), repo, examples=examples)
    assert names(message, *named)
    assert advice_in(message) == advice


def test_a_float64_operator_without_a_kernel_has_two_fixes(repo):
    model, x = nn.Conv1d(1, 1, 2).double(), X[:, None].double()
    assert advice_in(error_of(model, repo, examples=x)) == {CONVERT, PYTHON}
    build(model, repo, examples=x, format="python")


def test_the_python_format_is_advised_with_the_arguments_that_it_needs(repo):
    model, x = Function(torch.linalg.svdvals), torch.randn(2, 3, 3)
    assert names(error_of(model, repo, examples=x, precision="int8"), PYTHON, 'precision="fp32"')
    assert f"tb.Step({PYTHON})" in error_of(tb.Pipeline(model), repo, examples=x)
    build(tb.Pipeline(tb.Step(model, format="python")), repo, examples=x)


def test_a_hugging_face_user_is_not_told_to_change_the_models_code(tmp_path, repo, monkeypatch):
    forward = Embedding.forward

    def unexportable(self, *args, **kwargs):
        return {k: v * torch.linalg.svdvals(v)[0] for k, v in forward(self, *args, **kwargs).items()}

    unexportable.__wrapped__ = forward
    monkeypatch.setattr(Embedding, "forward", unexportable)
    message = error_of(tiny_hub.embedder(tmp_path / "source"), repo)
    assert f"tb.build({PYTHON})" in message
    assert not names(message, "Replace")
