"""Measuring what dynamic INT8 needs to know about a graph: the inputs of its linear layers, and their sensitivity."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx_ir as ir

from tritonbuild.builder.graph.editor import GraphEditor, follow_with
from tritonbuild.builder.graph.int8_dynamic import integer_products, linear_layers
from tritonbuild.builder.graph.onnx_graph import save
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.repository.dtypes import Array, Tensors

_SWITCH = "layer in INT8"


def measure_channels(model: ir.Model, calls: Sequence[Tensors], scratch: Path) -> dict[str, Array]:
    """Return the size of each channel of each linear layer's input, by its name. The model is used up.

    A size is the fourth root of the mean fourth power. It reflects outliers, but varies less than the maximum.
    """
    graph, edit = model.graph, GraphEditor(model.graph)
    outputs = {}
    # Reduce inside the graph, so that the activations are not all in memory at once.
    for x in linear_layers(graph):
        squares = edit.add("Flatten", edit.add("Mul", x, x), axis=-1)
        mean = edit.reduce("ReduceMean", edit.add("Mul", squares, squares), 0, model.opset_imports[""])
        mean.dtype, outputs[str(x.name)] = ir.DataType.FLOAT, str(mean.name)
        graph.outputs.append(mean)
    runner = _load(model, scratch)
    weights = [next(iter(call.values())).size for call in calls]
    results = [runner(call) for call in calls]
    sizes = {
        name: np.average([result[output][0] for result in results], 0, weights) ** 0.25
        for name, output in outputs.items()
    }
    return {name: own for name, own in sizes.items() if np.isfinite(own).all()}


def by_sensitivity(
    model: ir.Model, calibration: Mapping[str, Array], calls: Sequence[Tensors], scratch: Path
) -> dict[str, int]:
    """Return the inputs of the linear layers, each with its number of layers. The model is used up.

    They are ordered by how far the outputs move if only the layers with that input are in INT8, furthest first.
    """
    layers = {str(x.name): nodes for x, nodes in linear_layers(model.graph).items()}
    numbers = {node: number for number, nodes in enumerate(layers.values()) for node in nodes}
    model.graph.inputs.append(switch := ir.val(_SWITCH, ir.DataType.INT64, []))
    for node, result in integer_products(model, calibration):
        if node in numbers:
            edit = GraphEditor(node, "switch")
            follow_with(
                node.outputs[0], "fp32", "Where", edit.add("Equal", switch, numbers[node]), result, slot=2
            )
    runner = _load(model, scratch)

    def outputs(number: int) -> Tensors:
        results = [runner({**call, _SWITCH: np.array(number)}) for call in calls]
        return {name: np.concatenate([own[name].ravel() for own in results]) for name in results[0]}

    exact = {name: array for name, array in outputs(-1).items() if array.dtype.kind == "f" and array.any()}
    errors = {}
    for number, name in enumerate(layers):
        moved = outputs(number)
        errors[name] = sum(
            np.sum((moved[own] - array) ** 2) / np.sum(array**2) for own, array in exact.items()
        )
    return {name: len(layers[name]) for name in sorted(layers, key=errors.__getitem__, reverse=True)}


def _load(model: ir.Model, scratch: Path) -> OnnxRunner:
    with TemporaryDirectory(dir=scratch) as folder:
        return OnnxRunner(save(model, Path(folder)))
