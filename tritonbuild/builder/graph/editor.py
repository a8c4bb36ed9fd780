"""Small edits of an ONNX graph."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnx_ir as ir


class GraphEditor:
    """Adds nodes just before one node, named after its first output."""

    def __init__(self, node: ir.Node) -> None:
        assert node.graph is not None
        self._node, self._graph = node, node.graph
        self._names = (f"{node.outputs[0].name}__{node.op_type}{number}" for number in itertools.count())

    def add(self, operator: str, *inputs: ir.Value | None, domain: str = "", **attributes: Any) -> ir.Value:
        name = next(self._names)
        node = ir.node(operator, inputs, attributes, domain=domain, name=name)
        node.outputs[0].name = name
        self._graph.insert_before(self._node, node)
        return node.outputs[0]

    def constant(self, array: Any) -> ir.Value:
        name = next(self._names)
        tensor = ir.tensor(np.asarray(array), name=name)
        value = ir.Value(
            name=name, type=ir.TensorType(tensor.dtype), shape=ir.Shape(np.shape(array)), const_value=tensor
        )
        self._graph.register_initializer(value)
        return value

    def replace_with(self, value: ir.Value) -> None:
        """Remove the node. `value` takes the place, the name and the type of its output."""
        old = self._node.outputs[0]
        value.name, value.type, value.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(value, replace_graph_outputs=True)
        self._graph.remove(self._node, safe=True)


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def put_in_canonical_form(model: ir.Model) -> None:
    """Order and name all but the interface by the graph's structure alone.

    tf2onnx's order and names differ from run to run, and an unchanged model must give the same file.
    """
    interface = {*model.graph.inputs, *model.graph.outputs}
    taken = {value.name for value in interface}
    names = (name for number in itertools.count() if (name := f"t{number}") not in taken)
    for graph in model.graphs():  # Renaming an initializer to a name that another still has would lose one.
        for value in list(graph.initializers.values()):
            value.name = f"unnamed {id(value)}"
    for body in model.graph.subgraphs():
        _put_copies_last(body)
    _canonical(model.graph, interface, names)


def _canonical(graph: ir.Graph, interface: set[ir.Value], names: Iterator[str]) -> None:
    nodes, weights = _in_order_of_need(graph)
    graph.name = "graph"
    graph.extend(nodes)  # Each moves to the end.
    for value in (*graph.inputs, *weights, *(output for node in nodes for output in node.outputs)):
        if value not in interface and value.name:
            value.name = next(names)
        if value.shape is not None:
            value.shape = ir.Shape([size if isinstance(size, int) else None for size in value.shape])
    graph.initializers.clear()
    for value in weights:
        graph.register_initializer(value)
    for node in nodes:
        node.name = f"{node.op_type}_{node.outputs[0].name}"
        for key in sorted(node.attributes):
            node.attributes[key] = node.attributes.pop(key)
        for inner in subgraphs(node):
            _canonical(inner, interface, names)


def _put_copies_last(body: ir.Graph) -> None:
    """Where a loop returns one value twice, tf2onnx copies it for either of the two outputs."""
    outputs = list(body.outputs)
    for index in range(len(outputs)):
        node = outputs[index].producer()
        if node is not None and node.op_type == "Identity" and node.inputs[0] in outputs[index + 1 :]:
            later = outputs.index(node.inputs[0], index + 1)
            outputs[index], outputs[later] = outputs[later], outputs[index]
    body.outputs[:] = outputs


def _in_order_of_need(graph: ir.Graph) -> tuple[list[ir.Node], list[ir.Value]]:
    """The graph's nodes and initializers, depth first from its outputs."""
    nodes: dict[ir.Node, bool] = {}
    weights: dict[ir.Value, None] = {}
    order = []
    stack: list[ir.Value | ir.Node] = list(reversed(graph.outputs))
    while stack:
        item = stack.pop()
        if isinstance(item, ir.Node):
            order.append(item)
        elif item.is_initializer() and item.graph is graph:
            weights[item] = None
        elif (node := item.producer()) is not None and node.graph is graph and node not in nodes:
            nodes[node] = True
            stack += [node, *reversed(needs(node))]
    return order, list(weights)


def needs(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, and all that the graphs inside it read."""
    found = [value for value in node.inputs if value is not None]
    for inner in subgraphs(node):
        found += [value for part in _in_order_of_need(inner)[0] for value in needs(part)]
        found.extend(inner.outputs)
    return found
