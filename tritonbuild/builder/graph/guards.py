"""Making a graph fail on input that its source rejects, or that the export is not valid for.

ONNX has no assertions, and exporters drop the source's. It also counts a negative index from the end, where
an embedding raises. A guard looks up element 1 or later of a list of one, which every runtime on a CPU refuses.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from tritonbuild.builder.graph.dataflow import depending_on
from tritonbuild.builder.graph.editor import GraphEditor
from tritonbuild.repository.dtypes import Tensors

NEGATIVE_INDEX = "an index is negative"
_INT64 = ir.DataType.INT64.value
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
    graph, edit = model.graph, GraphEditor(model.graph)
    given = depending_on(graph, graph.inputs)
    indices = dict.fromkeys(node.inputs[1] for node in graph if node.op_type in _LOOKUPS)
    integers = [edit.add("Cast", own, to=_INT64) for own in indices if own in given]
    return [Guard(NEGATIVE_INDEX, edit.add("Less", own, 0)) for own in integers]


def size_guard(model: ir.Model, name: str, axis: int, most: int) -> Guard:
    edit = GraphEditor(model.graph)
    shape = edit.add("Shape", next(value for value in model.graph.inputs if value.name == name))
    broken = edit.add("Greater", edit.add("Gather", shape, axis), most)
    return Guard(
        f"axis {axis} of {name} is longer than {most}", broken, lambda call: call[name].shape[axis] > most
    )


def install(model: ir.Model, guards: Sequence[Guard]) -> None:
    """Every output then waits for the guards, so that no runtime can leave them out."""
    graph, edit = model.graph, GraphEditor(model.graph)
    zero = None
    for number, guard in enumerate(guards, 1):
        count = edit.add("ReduceSum", edit.add("Cast", guard.broken, to=_INT64), keepdims=0)
        passed = edit.add("Gather", [0], count)
        graph[-1].name = f"Input check {number}: {guard.about}"
        zero = passed if zero is None else edit.add("Add", zero, passed)
    for index, output in enumerate(graph.outputs if zero is not None else ()):
        if output.dtype in _SUBTRACTABLE:  # Through this, runtimes can still infer the shape.
            checked = edit.add("Sub", output, edit.add("Cast", zero, to=output.dtype.value))
        else:
            checked = edit.add("Reshape", output, edit.add("Add", edit.add("Shape", output), zero))
        checked.type, checked.shape, output.shape = output.type, output.shape, None
        checked.name, output.name = output.name, checked.name
        graph.outputs[index] = checked
