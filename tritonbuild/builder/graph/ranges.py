"""Measuring the magnitude of each FP32 tensor in a graph on realistic inputs."""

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
    """A tensor's maximum absolute value over all requests, and its root mean square in the median request."""

    largest: float
    typical: float


def load_typed(path: Path) -> ir.Model:
    """Load a model, inline its functions, turn its constants into initializers, and infer types where possible."""
    model = ir.load(path)
    passes.InlinePass()(model)
    passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    passes.NameFixPass()(model)
    return passes.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)(model).model


def measure_ranges(path: Path, requests: Sequence[Tensors], scratch: Path) -> dict[str, Range]:
    """Return the range of each FP32 input and node output, keyed by the name that `load_typed` gives it."""
    model = load_typed(path)
    graph = model.graph
    watched = [
        value
        for value in (*graph.inputs, *(output for node in graph for output in node.outputs))
        if value.name and value.dtype == ir.DataType.FLOAT and not value.is_initializer()
    ]
    edit = GraphEditor(graph)
    for value in watched:  # Reduce inside the graph, so that the activations are not all in memory at once.
        largest = edit.add("ReduceMax", edit.add("Abs", value), keepdims=0)
        square = edit.add("ReduceMean", edit.add("Mul", value, value), keepdims=0)
        for output, measure in ((largest, "max"), (square, "square")):
            output.name, output.dtype = f"{value.name}__{measure}", ir.DataType.FLOAT
            graph.outputs.append(output)
    scratch.mkdir(parents=True)
    runner = OnnxRunner(onnx_graph.save(model, scratch))
    results = [runner(request) for request in requests]
    return {
        str(value.name): Range(
            float(np.max([result[f"{value.name}__max"] for result in results])),
            float(np.sqrt(np.median([result[f"{value.name}__square"] for result in results]))),
        )
        for value in watched
    }
