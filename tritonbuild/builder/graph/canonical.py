"""Making an ONNX graph reproducible, by deriving its node order and names from its structure."""

import itertools
from collections.abc import Iterator

import onnx_ir as ir

from tritonbuild.builder.graph.dataflow import in_dependency_order, subgraphs


def put_in_canonical_form(model: ir.Model) -> None:
    """Reorder the nodes and rename everything except the model's inputs and outputs.

    tf2onnx produces a different order and different names on each run, but an unchanged model must always
    produce the same file. The new order and names depend only on the structure of the graph.
    """
    interface = {*model.graph.inputs, *model.graph.outputs}
    taken = {value.name for value in interface}
    names = (name for number in itertools.count() if (name := f"t{number}") not in taken)
    # Use unique temporary names first. If two initializers had the same name for a moment, one would be lost.
    for graph in model.graphs():
        for value in list(graph.initializers.values()):
            value.name = f"unnamed {id(value)}"
    for body in model.graph.subgraphs():
        _put_copies_last(body)
    _canonical(model.graph, interface, names)


def _canonical(graph: ir.Graph, interface: set[ir.Value], names: Iterator[str]) -> None:
    nodes, weights = in_dependency_order(graph)
    graph.name = "graph"
    graph.extend(nodes)  # Appending a node that is already in the graph moves it to the end.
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
    """Make the copy the later output when a loop body returns the same value twice.

    tf2onnx adds an Identity node for one of the two outputs, but which one it picks varies between runs.
    """
    outputs = list(body.outputs)
    for index in range(len(outputs)):
        node = outputs[index].producer()
        if node is not None and node.op_type == "Identity" and node.inputs[0] in outputs[index + 1 :]:
            later = outputs.index(node.inputs[0], index + 1)
            outputs[index], outputs[later] = outputs[later], outputs[index]
    body.outputs[:] = outputs
