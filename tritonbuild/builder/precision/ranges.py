"""How large each FP32 tensor of a graph gets on real inputs."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder import onnx_graph
from tritonbuild.builder.onnx_runner import OnnxRunner
from tritonbuild.repository.dtypes import Tensors


def load_typed(path: Path) -> ir.Model:
    """A graph with no functions, its constants as initializers, and a type on each value where ONNX knows it."""
    model = ir.load(path)
    passes.InlinePass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.NameFixPass()(model)
    return passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model).model


def measure_ranges(path: Path, calls: Sequence[Tensors], scratch: Path) -> dict[str, float]:
    """The largest absolute value in each FP32 input and node output, by its name under `load_typed`."""
    model = load_typed(path)
    graph = model.graph
    watched = [
        value
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs))
        if value.name and value.dtype == ir.DataType.FLOAT and not value.is_initializer()
    ]
    for value in watched:  # Reduced at once, so that the activations are not all held together.
        absolute = ir.node("Abs", [value])
        largest = ir.node("ReduceMax", absolute.outputs, {"keepdims": 0})
        absolute.outputs[0].name, largest.outputs[0].name = f"{value.name}__abs", f"{value.name}__max"
        largest.outputs[0].dtype = ir.DataType.FLOAT
        graph.extend([absolute, largest])
        graph.outputs.append(largest.outputs[0])
    scratch.mkdir()
    runner = OnnxRunner(onnx_graph.save(model, scratch))
    answers = [runner(call) for call in calls]
    return {
        str(value.name): float(np.max([answer[f"{value.name}__max"] for answer in answers]))
        for value in watched
    }
