"""Adding input checks (guards) to a graph.

A guard makes the graph fail on inputs that the source model rejects, or that the export is not valid for. ONNX
has no assertions, so exporters drop those of the source model. ONNX also counts a negative index from the end,
whereas an embedding layer raises an error.

To fail, a guard uses the number of violations as an index into a one-element list. Any index above 0 is out of
range, which is an error in every CPU runtime.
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
    """A condition under which the graph must reject its inputs.

    Attributes:
        about: A description of what is wrong with such inputs. It appears in the error that the client receives.
        broken: A boolean tensor in the graph that contains at least one True when the inputs must be rejected.
        rejects: Returns whether the guard would reject the given inputs. It is used to drop a guard that turns
            out to be unnecessary, such as one at a branch whose two paths produce the same output.
        site: The line in the source model's code that contains the guarded branch.
    """

    about: str
    broken: ir.Value
    rejects: Callable[[Tensors], bool] = lambda inputs: False
    site: str | None = None


def index_guards(model: ir.Model) -> list[Guard]:
    """Return guards against negative indices. Only valid if no lookup in the source model accepts them."""
    graph, edit = model.graph, GraphEditor(model.graph)
    given = depending_on(graph, graph.inputs)
    indices = dict.fromkeys(node.inputs[1] for node in graph if node.op_type in _LOOKUPS)
    integers = [edit.add("Cast", own, to=_INT64) for own in indices if own in given]
    return [Guard(NEGATIVE_INDEX, edit.add("Less", own, 0)) for own in integers]


def size_guard(model: ir.Model, name: str, axis: int, max_size: int) -> Guard:
    edit = GraphEditor(model.graph)
    shape = edit.add("Shape", next(value for value in model.graph.inputs if value.name == name))
    broken = edit.add("Greater", edit.add("Gather", shape, axis), max_size)
    return Guard(
        f"axis {axis} of input '{name}' is longer than {max_size}",
        broken,
        lambda inputs: inputs[name].shape[axis] > max_size,
    )


def install(model: ir.Model, guards: Sequence[Guard]) -> None:
    """Add the guards to the graph. Every output depends on them, so that no runtime can optimize them away."""
    graph, edit = model.graph, GraphEditor(model.graph)
    zero = None
    for number, guard in enumerate(guards, 1):
        count = edit.add("ReduceSum", edit.add("Cast", guard.broken, to=_INT64), keepdims=0)
        passed = edit.add("Gather", [0], count)
        # The client finds this name in the server's error. See `server_error` in client/transport.py.
        graph[-1].name = f"Input check {number}: {guard.about}"
        zero = passed if zero is None else edit.add("Add", zero, passed)
    for index, output in enumerate(graph.outputs if zero is not None else ()):
        if output.dtype in _SUBTRACTABLE:  # Unlike the Reshape below, Sub does not break shape inference.
            checked = edit.add("Sub", output, edit.add("Cast", zero, to=output.dtype.value))
        else:
            checked = edit.add("Reshape", output, edit.add("Add", edit.add("Shape", output), zero))
        checked.type, checked.shape, output.shape = output.type, output.shape, None
        checked.name, output.name = output.name, checked.name
        graph.outputs[index] = checked
