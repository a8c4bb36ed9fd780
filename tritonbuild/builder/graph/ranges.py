"""How large each FP32 tensor of a graph gets on real inputs."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph import onnx_graph
from tritonbuild.builder.graph.editor import GraphEditor
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.repository.dtypes import Tensors


class Range(NamedTuple):
    """The largest absolute value, and the root mean square in a usual call."""

    largest: float
    typical: float


def load_typed(path: Path) -> ir.Model:
    """A graph with no functions, its constants as initializers, and a type on each value where ONNX knows it."""
    model = ir.load(path)
    passes.InlinePass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.NameFixPass()(model)
    return passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model).model


def measure_ranges(path: Path, calls: Sequence[Tensors], scratch: Path) -> dict[str, Range]:
    """The range of each FP32 input and node output, by its name under `load_typed`."""
    model = load_typed(path)
    graph = model.graph
    watched = [
        value
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs))
        if value.name and value.dtype == ir.DataType.FLOAT and not value.is_initializer()
    ]
    edit = GraphEditor(graph)
    for value in watched:  # Reduced at once, so that the activations are not all held together.
        largest = edit.add("ReduceMax", edit.add("Abs", value), keepdims=0)
        square = edit.add("ReduceMean", edit.add("Mul", value, value), keepdims=0)
        for output, measure in ((largest, "max"), (square, "square")):
            output.name, output.dtype = f"{value.name}__{measure}", ir.DataType.FLOAT
            graph.outputs.append(output)
    scratch.mkdir(parents=True)
    runner = OnnxRunner(onnx_graph.save(model, scratch))
    answers = [runner(call) for call in calls]
    return {
        str(value.name): Range(
            float(np.max([answer[f"{value.name}__max"] for answer in answers])),
            float(np.sqrt(np.median([answer[f"{value.name}__square"] for answer in answers]))),
        )
        for value in watched
    }
