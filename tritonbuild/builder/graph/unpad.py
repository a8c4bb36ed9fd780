"""Making a text network skip its padding, by running its rows in groups of like length, each cut to its longest.

On a CPU padding is pure loss. The graph keeps its usual inputs and outputs.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MASK = "attention_mask"
_OURS = "group/"
_GROUP_LENGTH = 32  # Rows share a group if their lengths are within the same multiple of this,
_GROUP_TOKENS = 256  # and up to about this many tokens, past which nothing more is gained.


class _Nodes(list[onnx.NodeProto]):
    """Nodes being written. An input is a value's name, or numbers for a constant."""

    def __init__(self, graph: onnx.GraphProto, scope: str) -> None:
        self._graph, self._scope = graph, scope

    def add(self, operator: str, *inputs: Any, outputs: int = 1, **attributes: Any) -> Any:
        stem = f"{_OURS}{self._scope}{len(self)}"
        names = [
            value if isinstance(value, str) else self._constant(value, f"{stem}.{n}")
            for n, value in enumerate(inputs)
        ]
        made = [f"{stem}_{number}" for number in range(outputs)]
        self.append(helper.make_node(operator, names, made, stem, **attributes))
        return made[0] if outputs == 1 else made

    def _constant(self, value: Any, name: str) -> str:
        self._graph.initializer.append(numpy_helper.from_array(np.array(value), name))
        return name


def skip_padding(path: Path, per_token: set[str], alone: bool) -> None:
    """Wrap the graph in a loop over groups, or over rows if `alone`. Outputs in `per_token` are padded with zeros."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    edges = {value.name for value in (*graph.input, *graph.output)}
    _rename(graph, edges)
    outer, inner = _Nodes(graph, "outer"), _Nodes(graph, "inner")
    shape = outer.add("Shape", _MASK)
    rows, width = outer.add("Gather", shape, [0]), outer.add("Gather", shape, [1])
    # A row ends at its last token that is not masked.
    places = outer.add("CumSum", outer.add("Expand", 1, width), 0)
    ends = outer.add("TopK", outer.add("Mul", outer.add("Min", _MASK, 1), places), [1], outputs=2)[0]
    lengths, order = outer.add(
        "TopK", outer.add("Max", outer.add("Reshape", ends, [-1]), 1), rows, outputs=2, largest=0
    )
    keys = outer.add("CumSum", lengths, 0)
    if not alone:
        keys = outer.add(
            "Add",
            outer.add("Div", keys, _GROUP_TOKENS),
            outer.add("Div", outer.add("Sub", lengths, 1), _GROUP_LENGTH),
        )
    _, starts, _, counts = outer.add("Unique", keys, outputs=4)
    stops = outer.add("Add", starts, counts)

    number = inner.add("Reshape", f"{_OURS}number", [1])
    start, stop = inner.add("Gather", starts, number), inner.add("Gather", stops, number)
    members, length = (
        inner.add("Slice", order, start, stop),
        inner.add("Gather", lengths, inner.add("Sub", stop, 1)),
    )
    for value in graph.input:
        inner.add("Slice", inner.add("Gather", value.name, members), [0], length, [1])
        inner[-1].output[0] = _OURS + value.name
    inner.extend(graph.node)
    before, after, empty = [], [], []
    for output in graph.output:
        dims, kind = output.type.tensor_type.shape.dim, output.type.tensor_type.elem_type
        own, sizes = _OURS + output.name, [[dim.dim_value] for dim in dims[1:]]
        if output.name in per_token:
            pads = [[0] * (len(dims) + 1), inner.add("Sub", width, length), *[[0]] * (len(dims) - 2)]
            own, sizes[0] = inner.add("Pad", own, inner.add("Concat", *pads, axis=0)), width
        before.append(helper.make_tensor_value_info(f"{_OURS}{output.name} so far", kind, None))
        after.append(
            helper.make_tensor_value_info(inner.add("Concat", before[-1].name, own, axis=0), kind, None)
        )
        empty.append(
            outer.add("Cast", outer.add("ConstantOfShape", outer.add("Concat", [0], *sizes, axis=0)), to=kind)
        )
    go_on = helper.make_tensor_value_info(inner.add("Identity", f"{_OURS}go"), TensorProto.BOOL, [])
    counters = [(f"{_OURS}number", TensorProto.INT64), (f"{_OURS}go", TensorProto.BOOL)]
    weights = {tensor.name for tensor in graph.initializer}
    body = helper.make_graph(
        inner,
        "group",
        [*(helper.make_tensor_value_info(name, kind, []) for name, kind in counters), *before],
        [go_on, *after],
        value_info=[
            _inside(v, edges)
            for v in (*graph.input, *graph.output, *graph.value_info)
            if v.name not in weights
        ],
    )
    results = outer.add("Loop", outer.add("Size", starts), True, *empty, outputs=len(empty), body=body)
    unsorted = outer.add("TopK", order, rows, outputs=2, largest=0)[1]
    for output, result in zip(graph.output, [results] if len(empty) == 1 else results, strict=True):
        outer.add("Gather", result, unsorted)
        outer[-1].output[0] = output.name
    del graph.value_info[:], graph.node[:]
    graph.node.extend(outer)
    path.write_bytes(model.SerializeToString())


def _inside(value: onnx.ValueInfoProto, edges: set[str]) -> onnx.ValueInfoProto:
    """A value's type within the loop, where the batch and the length are others than outside it."""
    inner = onnx.ValueInfoProto()
    inner.CopyFrom(value)
    inner.name = _OURS + value.name if value.name in edges else value.name
    for dim in inner.type.tensor_type.shape.dim:
        if dim.dim_param:
            dim.dim_param = f"group_{dim.dim_param}"
    return inner


def _rename(graph: onnx.GraphProto, edges: set[str]) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_OURS + name if name in edges else name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, edges)
