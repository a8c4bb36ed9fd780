"""Running an ONNX graph with simulated rounding noise in its operations. See `parity.rounding` for the purpose."""

import functools
import re
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.dataflow import depending_on
from tritonbuild.builder.graph.editor import GraphEditor
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.parity.rounding import TIE_BREAKER, Rounded, Rounding
from tritonbuild.repository.dtypes import FLOATS, Tensors, dtype_name

# Operators whose results are sensitive to rounding. `sources.pytorch.rounding` has the equivalent list for PyTorch.
_INEXACT = re.compile(
    r"MatMul|Gemm|Einsum|Conv|ConvTranspose|LSTM|GRU|RNN|.*Normalization|.*Softmax|CumSum|.*AveragePool|Resize|"
    r"Reduce(Sum.*|Mean|Prod|L.*)|Div|Reciprocal|Pow|Sqrt|Exp|Log|A?(Sin|Cos|Tan)h?|Erf|Sigmoid|Softplus|Gelu|"
    r"Arg(Max|Min)|TopK"
)
_STEPS = "tritonbuild_steps"


def with_rounding_noise(load: Callable[[], ir.Model]) -> Rounded:
    @functools.cache
    def noisy() -> OnnxRunner:
        model = passes.ShapeInferencePass(check_type=False, strict_mode=False)(load()).model
        _add_noise(model.graph)
        with tempfile.TemporaryDirectory() as folder:
            return OnnxRunner(onnx_graph.save(model, Path(folder)))

    def rounded(inputs: Tensors, rounding: Rounding) -> Tensors:
        return noisy()({**inputs, _STEPS: rounding.steps()})

    return rounded


def _add_noise(graph: ir.Graph) -> None:
    given = depending_on(graph, [value for value in graph.inputs if not value.is_initializer()])
    double = ir.DataType.DOUBLE
    steps = ir.Value(name=_STEPS, type=ir.TensorType(double), shape=ir.Shape([len(FLOATS)]))
    graph.inputs.append(steps)
    for number, node in enumerate(list(graph)):
        place = next((index for index, value in enumerate(node.inputs) if value in given), None)
        operand = None if place is None else node.inputs[place]
        if place is None or operand is None or not _INEXACT.fullmatch(node.op_type):
            continue
        if operand.dtype is None or (dtype := dtype_name(operand.dtype.numpy())) not in FLOATS:
            continue
        edit = GraphEditor(node)
        wide = edit.add("Cast", operand, to=double.value)
        size = edit.add("Abs", wide)
        if node.op_type == "TopK":
            size = edit.add("Add", size, np.float64(1e7 * TIE_BREAKER))
        else:
            is_one = edit.add("Equal", size, np.float64(1))
            size = edit.add("Where", is_one, np.float64(0), size)
        size = edit.add("Min", size, np.float64(1e300))  # Infinity times noise would be NaN.
        noise = edit.add("RandomUniformLike", wide, low=-0.5, high=1.5, seed=float(number))
        step = edit.add("Gather", steps, np.int64(FLOATS.index(dtype)))
        shift = edit.add("Mul", edit.add("Mul", noise, step), size)
        node.replace_input_with(place, edit.add("Cast", edit.add("Add", wide, shift), to=operand.dtype.value))
