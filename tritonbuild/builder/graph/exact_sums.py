"""Keeping integer sums exact.

ONNX Runtime accumulates integers in FP64, which rounds large values. The source frameworks sum them exactly.
"""

from typing import Any

import onnx_ir as ir

from tritonbuild.builder.graph.dataflow import growing_with
from tritonbuild.builder.graph.editor import GraphEditor

_INTEGERS = (ir.DataType.INT32, ir.DataType.INT64)


def make_sums_exact(model: ir.Model) -> None:
    """Rewrite each integer sum whose terms can become large because of an integer input.

    The high and low 32 bits of the terms are summed separately, so that both partial sums are exact in FP64.
    """
    graph = model.graph
    inputs = [
        value for value in graph.inputs if value.dtype in _INTEGERS and "mask" not in str(value.name).lower()
    ]
    large = growing_with(graph, inputs)
    sums = [node for node in graph if node.op_type == "ReduceSum" and node.inputs[0] in large]
    for node in sums:
        dtype = _type_of(node.inputs[0]) or _type_of(node.outputs[0])
        if dtype not in _INTEGERS:
            continue
        edit = GraphEditor(node)
        terms, half = edit.add("Cast", node.inputs[0], to=ir.DataType.INT64.value), edit.constant(2**32)
        high = edit.add("Div", terms, half)
        low = edit.add("Sub", terms, edit.add("Mul", high, half))
        attributes: dict[str, Any] = dict(node.attributes)
        high, low = (edit.add("ReduceSum", part, *node.inputs[1:], **attributes) for part in (high, low))
        edit.replace_with(edit.add("Cast", edit.add("Add", edit.add("Mul", high, half), low), to=dtype.value))


def _type_of(value: ir.Value | None) -> ir.DataType | None:
    """Return a value's dtype. The tracer leaves intermediate values untyped, so this follows their producers."""
    node = value.producer() if value is not None and value.dtype is None else None
    if node is None:
        return value.dtype if value is not None else None
    if node.op_type == "Cast":
        return ir.DataType(node.attributes["to"].as_int())
    return _type_of(node.inputs[node.op_type == "Where"]) if node.inputs else None
