"""Dataflow analysis: finding which values in a graph depend on its inputs."""

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

# For each operator, the positions of the operands whose values determine how much memory it allocates.
_SIZE_OPERANDS = {
    "ConstantOfShape": (0,),
    "Expand": (1,),
    "OneHot": (1,),
    "Pad": (1,),
    "Range": (0, 1, 2),
    "Resize": (2, 3),
    "Tile": (1,),
}
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "ArgMax", "ArgMin", "NonZero")


def subgraphs(node: ir.Node) -> Iterator[ir.Graph]:
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            yield attribute.as_graph()
        elif attribute.type == ir.AttributeType.GRAPHS:
            yield from attribute.as_graphs()


def in_dependency_order(graph: ir.Graph) -> tuple[list[ir.Node], list[ir.Value]]:
    """Return the graph's nodes and initializers, ordered by a depth-first search from its outputs."""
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
            stack += [node, *reversed(values_read_by(node))]
    return order, list(weights)


def values_read_by(node: ir.Node) -> list[ir.Value]:
    """Return a node's inputs, together with every value that its subgraphs read."""
    found = [value for value in node.inputs if value is not None]
    for inner in subgraphs(node):
        found += [value for part in in_dependency_order(inner)[0] for value in values_read_by(part)]
        found.extend(inner.outputs)
    return found


def depending_on(
    graph: ir.Graph,
    sources: Iterable[ir.Value],
    reads: Callable[[ir.Node], Iterable[object]] = values_read_by,
) -> set[object]:
    """Return the values that are computed from the contents of `sources`, not only from their shapes."""
    found: set[object] = set(sources)
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not found.isdisjoint(reads(node)):
            found.update(node.outputs)
    return found


def growing_with(graph: ir.Graph, sources: Iterable[ir.Value]) -> set[object]:
    """Return the values that can become large when the values in `sources` are large.

    A large index does not make the element that it looks up large, and a large operand does not make the result
    of a comparison large, so the search stops at those operators.
    """

    def reads(node: ir.Node) -> Iterable[object]:
        if node.op_type.startswith("Gather"):
            return node.inputs[:1]
        return () if node.op_type in _COMPARISONS else values_read_by(node)

    return depending_on(graph, sources, reads)


def unbounded_inputs(model: ir.Model) -> list[str]:
    """Return the names of the inputs that a probe can safely fill with very large values.

    These are the inputs whose values do not control the size of any tensor or the length of any loop.
    """

    def costs(node: ir.Node) -> Iterable[object]:
        if node.op_type in ("Loop", "Scan", "If") or node.domain not in ("", "ai.onnx.ml", "com.microsoft"):
            return values_read_by(node)
        return [node.inputs[i] for i in _SIZE_OPERANDS.get(node.op_type, ()) if i < len(node.inputs)]

    graph = model.graph
    costly = {value for node in graph for value in costs(node)}
    return [
        str(value.name)
        for value in graph.inputs
        if not value.is_initializer() and costly.isdisjoint(growing_with(graph, [value]))
    ]
