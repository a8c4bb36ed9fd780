"""Making a text model skip its padding.

The rows of a batch run in groups of similar length, and each group is trimmed to its longest row. On a CPU, any
computation on padding is wasted time. The inputs and outputs of the graph do not change.
"""

from collections.abc import Sequence

import onnx_ir as ir

from tritonbuild.builder.graph.editor import GraphEditor

_GROUP_LENGTH = 32  # Rows can share a group if their lengths round up to the same multiple of this.
_GROUP_TOKENS = 256  # The approximate maximum number of tokens in a group. Larger groups are no faster.


def skip_padding(model: ir.Model, per_token: set[str], alone: bool) -> None:
    """Wrap the graph in a loop over groups of rows, or over single rows if `alone` is true.

    The outputs named in `per_token` are padded with zeros to the original sequence length.
    """
    graph = model.graph
    nodes, results = list(graph), list(graph.outputs)
    uses = {value: list(value.uses()) for value in graph.inputs}
    graph.outputs.clear()
    graph.remove(nodes)
    graph.name = "groups"
    outer = GraphEditor(graph)
    mask = next(value for value in graph.inputs if value.name == "attention_mask")
    rows, width = (outer.add("Gather", outer.add("Shape", mask), [axis]) for axis in (0, 1))
    lengths, order = _sorted_lengths(outer, mask, rows, width)
    starts, stops = _groups(outer, lengths, alone)

    number, go = ir.val("group/number", ir.DataType.INT64, []), ir.val("group/go", ir.DataType.BOOL, [])
    body = ir.Graph([number, go], [], nodes=[], name="group")
    inner = GraphEditor(body)
    start, stop = (inner.add("Gather", ends, inner.add("Reshape", number, [1])) for ends in (starts, stops))
    members = inner.add("Slice", order, start, stop)
    length = inner.add("Gather", lengths, inner.add("Sub", stop, 1))
    for value in graph.inputs:
        cut = inner.add("Slice", inner.add("Gather", value, members), [0], length, [1])
        cut.type, cut.shape = value.type, value.shape
        for node, slot in uses[value]:
            node.replace_input_with(slot, cut)
    body.extend(nodes)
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


def _sorted_lengths(edit: GraphEditor, mask: ir.Value, rows: ir.Value, width: ir.Value) -> Sequence[ir.Value]:
    """Return the row lengths in ascending order, and the row indices in that order.

    A row ends at its last unmasked token.
    """
    places = edit.add("CumSum", edit.add("Expand", 1, width), 0)
    ends, _ = edit.add_with_outputs(2, "TopK", edit.add("Mul", edit.add("Min", mask, 1), places), [1])
    return edit.add_with_outputs(
        2, "TopK", edit.add("Max", edit.add("Reshape", ends, [-1]), 1), rows, largest=0
    )


def _groups(edit: GraphEditor, lengths: ir.Value, alone: bool) -> tuple[ir.Value, ir.Value]:
    """Return the start and stop index of each group within the sorted rows."""
    keys = edit.add("CumSum", lengths, 0)
    if not alone:
        by_length = edit.add("Div", edit.add("Sub", lengths, 1), _GROUP_LENGTH)
        keys = edit.add("Add", edit.add("Div", keys, _GROUP_TOKENS), by_length)
    _, starts, _, counts = edit.add_with_outputs(4, "Unique", keys)
    return starts, edit.add("Add", starts, counts)


def _rename_sizes(body: ir.Graph) -> None:
    """Rename the symbolic sizes in the loop body, where batch size and length differ from the outer graph's."""
    for value in (output for node in body for output in node.outputs):
        if value.shape is not None:
            value.shape = ir.Shape(
                size if isinstance(size, int) else size.value and f"group_{size.value}"
                for size in value.shape
            )
