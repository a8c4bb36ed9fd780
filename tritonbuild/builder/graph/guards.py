"""Making a graph fail on input that its source rejects, or that the export is not valid for.

ONNX has no assertions, and exporters drop the source's. It also counts a negative index from the end, where
an embedding raises. A guard looks up element 1 or later of a list of one, which every runtime on a CPU refuses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from tritonbuild.builder.graph.dataflow import depending_on
from tritonbuild.repository.dtypes import Tensors

NEGATIVE_INDEX = "an index is negative"
_SUBTRACTABLE = (ir.DataType.FLOAT, ir.DataType.DOUBLE, ir.DataType.INT32, ir.DataType.INT64)
_LOOKUPS = ("Gather", "GatherElements", "GatherND", "ScatterElements", "ScatterND")


@dataclass(frozen=True)
class Guard:
    """Input to refuse.

    Attributes:
        about: What is the matter with such input. The caller's error has these words.
        broken: A boolean tensor of the graph that holds a True for it.
        refuses: Whether it would refuse a call. For a guard that may prove needless, as at a branch both of whose
            paths give the same answer.
        site: The line of the source whose branch it guards.
    """

    about: str
    broken: ir.Value
    refuses: Callable[[Tensors], bool] = lambda call: False
    site: str | None = None


def index_guards(model: ir.Model) -> list[Guard]:
    """For a source none of whose lookups takes a negative index."""
    graph = model.graph
    given = depending_on(graph, graph.inputs)
    indices = dict.fromkeys(node.inputs[1] for node in graph if node.op_type in _LOOKUPS)
    return [
        Guard(NEGATIVE_INDEX, _add(graph, "Less", _integers(graph, own), _constant(graph, 0)))
        for own in indices
        if own in given and own is not None
    ]


def size_guard(model: ir.Model, name: str, axis: int, most: int) -> Guard:
    graph = model.graph
    shape = _add(graph, "Shape", next(value for value in graph.inputs if value.name == name))
    broken = _add(
        graph, "Greater", _add(graph, "Gather", shape, _constant(graph, axis)), _constant(graph, most)
    )
    return Guard(
        f"axis {axis} of {name} is longer than {most}", broken, lambda call: call[name].shape[axis] > most
    )


def install(model: ir.Model, guards: Sequence[Guard]) -> None:
    """Every output then waits for the guards, so that no runtime can leave them out."""
    graph = model.graph
    zero = None
    for number, guard in enumerate(guards, 1):
        count = _add(graph, "ReduceSum", _integers(graph, guard.broken), keepdims=0)
        passed = _add(graph, "Gather", _constant(graph, [0]), count)
        node = passed.producer()
        assert node is not None
        node.name = f"Input check {number}: {guard.about}"
        zero = passed if zero is None else _add(graph, "Add", zero, passed)
    for index, output in enumerate(graph.outputs if zero is not None else ()):
        if output.dtype in _SUBTRACTABLE:  # Through this, runtimes can still infer the shape.
            checked = _add(graph, "Sub", output, _add(graph, "Cast", zero, to=output.dtype.value))
        else:
            checked = _add(graph, "Reshape", output, _add(graph, "Add", _add(graph, "Shape", output), zero))
        checked.type, checked.shape, output.shape = output.type, output.shape, None
        checked.name, output.name = output.name, checked.name
        graph.outputs[index] = checked


def _add(graph: ir.Graph, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
    node = ir.node(operator, inputs, attributes, name=f"tritonbuild_guard_{len(graph)}")
    node.outputs[0].name = node.name
    graph.append(node)
    return node.outputs[0]


def _constant(graph: ir.Graph, value: int | list[int]) -> ir.Value:
    return _add(graph, "Constant", value=ir.tensor(np.array(value, np.int64)))


def _integers(graph: ir.Graph, value: ir.Value) -> ir.Value:
    return _add(graph, "Cast", value, to=ir.DataType.INT64.value)
