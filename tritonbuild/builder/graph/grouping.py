"""Running the rows of a batch in groups, inside the graph. Its inputs and outputs do not change.

Texts are grouped by length, and each group is trimmed to its longest row, because computing on padding is wasted time.
"""

from collections.abc import Collection, Sequence
from enum import Enum

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import GraphEditor

_GROUP_LENGTH = 32  # On a CPU, rows can share a group if their lengths round up to the same multiple of this.
_GROUP_TOKENS = 256  # The approximate maximum number of tokens in such a group. Larger groups are no faster.
# Each group takes a GPU about as long to start as thousands of tokens take to compute, so a batch is split only if it
# has more padding than this. The groups end at these lengths.
_GPU_PADDING, _GPU_LENGTHS = 4096, 2 ** np.arange(5, 14)


class Grouping(Enum):
    """How rows are grouped. The value becomes the name of the graph."""

    PACKED_TEXTS = "groups"
    SINGLE_TEXTS = "single_texts"
    GPU_TEXTS = "gpu_groups"
    SINGLE_IMAGES = "single_images"  # The activations of a whole batch would not fit in a CPU's cache.


def run_in_groups(model: ir.Model, grouping: Grouping, per_token: Collection[str] = ()) -> None:
    """Wrap the graph in a loop over groups of rows.

    The outputs named in `per_token` are padded with zeros to the original sequence length.
    """
    graph, is_text = model.graph, grouping is not Grouping.SINGLE_IMAGES
    nodes, results, weights = list(graph), list(graph.outputs), list(graph.initializers)
    uses = {value: list(value.uses()) for value in graph.inputs}
    graph.outputs.clear()
    graph.remove(nodes)
    graph.name = grouping.value
    outer = GraphEditor(graph)
    first = next(value for value in graph.inputs if value.name == "attention_mask" or not is_text)
    rows, width = (outer.add("Gather", outer.add("Shape", first), [axis]) for axis in (0, 1))
    if is_text:
        lengths, order = _sorted_lengths(outer, first, rows, width)
        keys = _keys(outer, lengths, width, grouping)
    else:
        keys = order = outer.add("CumSum", outer.add("Expand", 1, rows), 0, exclusive=1)
    _, starts, _, counts = outer.add_with_outputs(4, "Unique", keys)
    stops = outer.add("Add", starts, counts)

    number, go = ir.val("group/number", ir.DataType.INT64, []), ir.val("group/go", ir.DataType.BOOL, [])
    body = ir.Graph([number, go], [], nodes=[], name="group")
    inner = GraphEditor(body)
    start, stop = (inner.add("Gather", ends, inner.add("Reshape", number, [1])) for ends in (starts, stops))
    members = inner.add("Slice", order, start, stop)
    length = inner.add("Gather", lengths, inner.add("Sub", stop, 1)) if is_text else None
    for value in graph.inputs:
        cut = inner.add("Gather", value, members)
        cut = inner.add("Slice", cut, [0], length, [1]) if is_text else cut
        cut.name, cut.type, cut.shape = f"group/{value.name}", value.type, value.shape
        for node, slot in uses[value]:
            node.replace_input_with(slot, cut)
    body.extend(nodes)
    # ONNX Runtime optimizes a convolution only if its weights are in the same graph.
    for name in () if is_text else weights:
        body.register_initializer(graph.initializers.pop(name))
    body.outputs.append(go_on := inner.add("Identity", go))
    go_on.type, go_on.shape = go.type, go.shape

    # Each output starts with no rows, and each iteration appends the rows of its group.
    declared = [(str(result.name), result.type, result.shape) for result in results]
    empty = []
    for result in results:
        assert result.dtype is not None and result.shape is not None
        own, sizes = result, [[size] if isinstance(size, int) else width for size in result.shape[1:]]
        if result.name in per_token:
            rank = len(result.shape)
            pads = [[0] * (rank + 1), inner.add("Sub", width, length), *[[0]] * (rank - 2)]
            own = inner.add("Pad", result, inner.add("Concat", *pads, axis=0))
        result.name = f"group/{result.name}"
        body.inputs.append(so_far := ir.val(f"{result.name} so far", result.dtype))
        body.outputs.append(inner.add("Concat", so_far, own, axis=0))
        body.outputs[-1].type = result.type
        no_rows = outer.add("ConstantOfShape", outer.add("Concat", [0], *sizes, axis=0))
        empty.append(outer.add("Cast", no_rows, to=result.dtype.value))
    _rename_sizes(body)

    looped = outer.add_with_outputs(len(empty), "Loop", outer.add("Size", starts), True, *empty, body=body)
    _, unsorted = outer.add_with_outputs(2, "TopK", order, rows, largest=0)
    for value, interface in zip(looped, declared, strict=True):
        graph.outputs.append(output := outer.add("Gather", value, unsorted))
        output.name, output.type, output.shape = interface


def ungroup(model: ir.Model) -> bool:
    """Remove a loop that a network works well without, and return whether it had one.

    FP16 and static INT8 do not convert the inside of a loop.
    """
    graph = model.graph
    if graph.name not in (Grouping.GPU_TEXTS.value, Grouping.SINGLE_IMAGES.value):
        return False
    body = next(node for node in graph if node.op_type == "Loop").attributes["body"].as_graph()
    nodes = list(body)
    inner = {value.name: value for node in nodes for value in node.outputs}
    body.outputs.clear()
    body.remove(nodes)
    graph.extend(nodes)
    for name in list(body.initializers):
        graph.register_initializer(body.initializers.pop(name))
    for value in graph.inputs:
        inner[f"group/{value.name}"].replace_all_uses_with(value)
    for number, old in enumerate(graph.outputs):
        graph.outputs[number] = new = inner[f"group/{old.name}"]
        new.name, new.shape = old.name, old.shape
    graph.name = "network"
    passes.RemoveUnusedNodesPass()(model)
    return True


def _sorted_lengths(edit: GraphEditor, mask: ir.Value, rows: ir.Value, width: ir.Value) -> Sequence[ir.Value]:
    """Return the row lengths in ascending order, and the row indices in that order.

    A row ends at its last unmasked token.
    """
    places = edit.add("CumSum", edit.add("Expand", 1, width), 0)
    ends, _ = edit.add_with_outputs(2, "TopK", edit.add("Mul", edit.add("Min", mask, 1), places), [1])
    return edit.add_with_outputs(
        2, "TopK", edit.add("Max", edit.add("Reshape", ends, [-1]), 1), rows, largest=0
    )


def _keys(edit: GraphEditor, lengths: ir.Value, width: ir.Value, grouping: Grouping) -> ir.Value:
    """Return a number for each of the sorted rows, which is the same within a group and never falls."""

    def count(condition: ir.Value) -> ir.Value:
        return edit.add("Cast", condition, to=ir.DataType.INT64.value)

    if grouping is Grouping.GPU_TEXTS:
        padding = edit.add("ReduceSum", edit.add("Sub", width, lengths))
        is_longer = count(edit.add("Greater", edit.add("Unsqueeze", lengths, [1]), _GPU_LENGTHS))
        by_length = edit.add("ReduceSum", is_longer, [1], keepdims=0)
        return edit.add("Mul", by_length, count(edit.add("Greater", padding, _GPU_PADDING)))
    tokens = edit.add("CumSum", lengths, 0)
    if grouping is Grouping.SINGLE_TEXTS:
        return tokens
    by_length = edit.add("Div", edit.add("Sub", lengths, 1), _GROUP_LENGTH)
    return edit.add("Add", edit.add("Div", tokens, _GROUP_TOKENS), by_length)


def _rename_sizes(body: ir.Graph) -> None:
    """Rename the symbolic sizes in the loop body, where batch size and length differ from the outer graph's."""
    for value in (output for node in body for output in node.outputs):
        if value.shape is not None:
            value.shape = ir.Shape(
                size if isinstance(size, int) else size.value and f"group_{size.value}"
                for size in value.shape
            )
