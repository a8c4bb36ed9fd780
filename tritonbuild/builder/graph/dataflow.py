"""Following the values of a graph's inputs to the operators that use them."""

from collections.abc import Callable, Iterable, Iterator

import onnx_ir as ir

# The operands whose values decide how much memory an operator takes.
_SIZES = {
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


def in_order_of_need(graph: ir.Graph) -> tuple[list[ir.Node], list[ir.Value]]:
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
        found += [value for part in in_order_of_need(inner)[0] for value in needs(part)]
        found.extend(inner.outputs)
    return found


def depending_on(
    graph: ir.Graph, sources: Iterable[ir.Value], reads: Callable[[ir.Node], Iterable[object]] = needs
) -> set[object]:
    """The values that are computed from the contents of `sources`, and not only from their shapes."""
    found: set[object] = set(sources)
    for node in graph:
        if node.op_type not in ("Shape", "Size") and not found.isdisjoint(reads(node)):
            found.update(node.outputs)
    return found


def growing_with(graph: ir.Graph, sources: Iterable[ir.Value]) -> set[object]:
    """The values that can be large when `sources` are. What an index looks up cannot, nor can a comparison."""

    def reads(node: ir.Node) -> Iterable[object]:
        if node.op_type.startswith("Gather"):
            return node.inputs[:1]
        return () if node.op_type in _COMPARISONS else needs(node)

    return depending_on(graph, sources, reads)


def unbounded_inputs(model: ir.Model) -> list[str]:
    """The inputs that decide no tensor's size and no loop's length, so that a probe may make them huge."""

    def costs(node: ir.Node) -> Iterable[object]:
        if node.op_type in ("Loop", "Scan", "If") or node.domain not in ("", "ai.onnx.ml", "com.microsoft"):
            return needs(node)
        return [node.inputs[i] for i in _SIZES.get(node.op_type, ()) if i < len(node.inputs)]

    graph = model.graph
    costly = {value for node in graph for value in costs(node)}
    return [
        str(value.name)
        for value in graph.inputs
        if not value.is_initializer() and costly.isdisjoint(growing_with(graph, [value]))
    ]
