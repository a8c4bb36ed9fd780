"""Adding nodes to an ONNX graph."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

CONTRIB = "com.microsoft"  # The domain of ONNX Runtime's own operators.


class GraphEditor:
    """Inserts nodes directly before a given node, or at the end of a given graph.

    Each input of a new node can be an `ir.Value`, None for an omitted input, or an array-like constant.
    """

    def __init__(self, place: ir.Node | ir.Graph, label: str = "") -> None:
        """`label` keeps the new names apart from those of an earlier editor for the same node."""
        if isinstance(place, ir.Graph):
            self._node, self._graph, stem = None, place, f"{place.name}_{len(place)}__"
        else:
            assert place.graph is not None
            self._node, self._graph, stem = place, place.graph, f"{place.outputs[0].name}__{place.op_type}"
        self._names = (f"{stem}{label}{number}" for number in itertools.count())

    def add(self, operator: str, *inputs: Any, domain: str = "", **attributes: Any) -> ir.Value:
        return self.add_with_outputs(1, operator, *inputs, domain=domain, **attributes)[0]

    def add_with_outputs(
        self, count: int, operator: str, *inputs: Any, domain: str = "", **attributes: Any
    ) -> Sequence[ir.Value]:
        values = [own if own is None or isinstance(own, ir.Value) else self.constant(own) for own in inputs]
        outputs = [ir.Value(name=next(self._names)) for _ in range(count)]
        node = ir.node(operator, values, attributes, domain=domain, outputs=outputs, name=outputs[0].name)
        if self._node is None:
            self._graph.append(node)
        else:
            self._graph.insert_before(self._node, node)
        return outputs

    def reduce(self, operator: str, value: ir.Value, axis: int, opset: int) -> ir.Value:
        """Add a ReduceMax or ReduceMean, which take their axes as an input from opset 18 on."""
        return self.add(operator, value, [axis]) if opset >= 18 else self.add(operator, value, axes=[axis])

    def constant(self, array: Any) -> ir.Value:
        name = next(self._names)
        tensor = ir.tensor(np.asarray(array), name=name)
        value = ir.val(name, tensor.dtype, np.shape(array), const_value=tensor)
        self._graph.register_initializer(value)
        return value

    def replace_with(self, value: ir.Value) -> None:
        """Remove the node, and use `value` in place of its output, with the same name, type and shape."""
        assert self._node is not None
        _take_over(value, self._node.outputs[0])
        self._graph.remove(self._node, safe=True)


def follow_with(
    value: ir.Value, suffix: str, operator: str, *extra_inputs: ir.Value, slot: int = 0, **attributes: Any
) -> ir.Value:
    """Insert a node after the one that produces `value`, and return the new node's output.

    The new output takes over the name and all uses of `value`. `value` is renamed with `suffix`, and becomes
    input number `slot` of the new node.
    """
    inputs = [*extra_inputs[:slot], None, *extra_inputs[slot:]]
    node = ir.node(operator, inputs, attributes, name=f"{value.name}__{operator}_after")
    producer = value.producer()
    assert producer is not None and producer.graph is not None
    producer.graph.insert_after(producer, node)
    _take_over(node.outputs[0], value)
    value.name = f"{value.name}__{suffix}"
    node.replace_input_with(slot, value)
    return node.outputs[0]


def _take_over(new: ir.Value, old: ir.Value) -> None:
    new.name, new.type, new.shape = old.name, old.type, old.shape
    old.replace_all_uses_with(new, replace_graph_outputs=True)
