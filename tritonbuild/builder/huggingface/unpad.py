"""Making a text network skip its padding, by running each row alone at its own length.

On a CPU a batch is hardly cheaper than its rows, so padding is pure loss. The graph keeps its usual inputs.
"""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_MASK = "attention_mask"
_INNER = "row/"


def skip_padding(path: Path, per_token: set[str]) -> None:
    """Wrap the graph in a loop over its rows. The outputs in `per_token` are padded again with zeros."""
    model = onnx.load(path, load_external_data=False)
    graph = model.graph
    edges = {value.name for value in (*graph.input, *graph.output)}
    _rename(graph, edges)
    constants = {"0": 0, "1": 1, "[0]": [0], "[1]": [1], "[0,1]": [0, 1]}
    graph.initializer.extend(
        numpy_helper.from_array(np.array(value, np.int64), f"{_INNER}{name}")
        for name, value in constants.items()
    )
    graph.initializer.append(numpy_helper.from_array(np.array(True), f"{_INNER}true"))
    before = [
        _node("Unsqueeze", ["index", "[0]"], "first"),
        _node("Add", ["first", "[1]"], "next"),
        # A row ends at its last token that is not masked.
        helper.make_node("Gather", [_MASK, f"{_INNER}index"], [f"{_INNER}own mask"]),
        _node("Mul", ["own mask", "places"], "ends"),
        _node("ReduceMax", ["ends"], "end"),
        _node("Max", ["end", "[1]"], "length"),
        _node("Concat", ["first", "[0]"], "from", axis=0),
        _node("Concat", ["next", "length"], "to", axis=0),
        _node("Sub", ["width", "length"], "padding"),
        _node("Identity", ["go"], "go on"),
        *(
            helper.make_node(
                "Slice", [v.name, f"{_INNER}from", f"{_INNER}to", f"{_INNER}[0,1]"], [_INNER + v.name]
            )
            for v in graph.input
        ),
    ]
    after, rows = [], []
    for output in graph.output:
        name, rank = output.name, len(output.type.tensor_type.shape.dim)
        if name in per_token:
            pads = ["[0]"] * (rank + 1) + ["padding"] + ["[0]"] * (rank - 2)
            after += [
                _node("Concat", pads, f"{name} pads", axis=0),
                _node("Pad", [name, f"{name} pads"], f"{name} padded"),
            ]
        after.append(
            _node("Squeeze", [f"{name} padded" if name in per_token else name, "[0]"], f"{name} row")
        )
        rows.append(
            helper.make_tensor_value_info(f"{_INNER}{name} row", output.type.tensor_type.elem_type, None)
        )
    body = helper.make_graph(
        [*before, *graph.node, *after],
        "row",
        [_scalar("index", TensorProto.INT64), _scalar("go", TensorProto.BOOL)],
        [_scalar("go on", TensorProto.BOOL), *rows],
        value_info=[_inside(value, edges) for value in (*graph.input, *graph.output, *graph.value_info)],
    )
    weights = {tensor.name for tensor in graph.initializer}
    inner = [value for value in body.value_info if value.name not in weights]
    del body.value_info[:], graph.value_info[:], graph.node[:]
    body.value_info.extend(inner)
    graph.node.extend(
        [
            helper.make_node("Shape", [_MASK], [f"{_INNER}shape"]),
            _node("Gather", ["shape", "0"], "rows"),
            _node("Gather", ["shape", "1"], "width"),
            _node("Add", ["width", "1"], "past"),
            _node("Range", ["1", "past", "1"], "places"),
            helper.make_node(
                "Loop",
                [f"{_INNER}rows", f"{_INNER}true"],
                [output.name for output in graph.output],
                body=body,
            ),
        ]
    )
    path.write_bytes(model.SerializeToString())


def _node(operator: str, inputs: list[str], output: str, **attributes: int) -> onnx.NodeProto:
    return helper.make_node(operator, [_INNER + name for name in inputs], [_INNER + output], **attributes)  # type: ignore[arg-type]


def _scalar(name: str, dtype: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(_INNER + name, dtype, [])


def _inside(value: onnx.ValueInfoProto, edges: set[str]) -> onnx.ValueInfoProto:
    """A value's type within the loop, where the batch and the length are others than outside it."""
    inner = onnx.ValueInfoProto()
    inner.CopyFrom(value)
    inner.name = _INNER + value.name if value.name in edges else value.name
    for dim in inner.type.tensor_type.shape.dim:
        if dim.dim_param:
            dim.dim_param = f"row_{dim.dim_param}"
    return inner


def _rename(graph: onnx.GraphProto, edges: set[str]) -> None:
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [_INNER + name if name in edges else name for name in names]
        for attribute in node.attribute:
            if attribute.HasField("g"):
                _rename(attribute.g, edges)
