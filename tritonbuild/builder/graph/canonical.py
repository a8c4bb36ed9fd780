"""Giving a graph an order and names that follow from its structure alone."""

import itertools
from collections.abc import Iterator

import onnx_ir as ir

from tritonbuild.builder.graph.dataflow import in_order_of_need, subgraphs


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
    nodes, weights = in_order_of_need(graph)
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
