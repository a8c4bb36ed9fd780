"""INT8 weights, with each activation's scale found as the model runs.

ONNX Runtime's own dynamic quantisation takes one scale for a whole batch, which makes a caller's answer
depend on who else is in it. Here each row of a matrix product has its own.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import GraphEditor
from tritonbuild.repository.dtypes import Array

# Without VNNI, x86 adds two products of 8 bits in 16, which overflows unless the weights keep to 7.
_PRODUCT_LEVELS, _STORED_LEVELS = 63, 127
_ZERO = np.uint8(128)
_STORED_ONLY = {"Conv": [1], "ConvTranspose": [1], "GRU": [1, 2], "LSTM": [1, 2], "RNN": [1, 2]}


def to_dynamic_int8(model: ir.Model) -> tuple[int, list[str]]:
    """Convert a model from `load_typed`. Returns how many nodes were converted, and notes."""
    opset = model.opset_imports.get("", 1)
    rows: dict[tuple[ir.Value, object], tuple[ir.Value, ir.Value]] = {}
    converted = 0
    stored = set()
    for node in list(model.graph.all_nodes()):
        if node.domain:
            continue
        if node.op_type in ("MatMul", "Gemm"):
            converted += _product(node, rows, opset)
        elif node.op_type == "Gather":
            converted += _lookup(node)
        elif node.op_type in _STORED_ONLY and _store(node):
            converted += 1
            stored.add(node.op_type)
    passes.RemoveUnusedNodesPass()(model)
    note = f"the weights of {' and '.join(sorted(stored))} are stored in INT8 and computed with in FP32" + (
        "; precision='int8-static' runs convolutions in INT8" if "Conv" in stored else ""
    )
    return converted, [note] if stored else []


def _product(
    node: ir.Node, rows: dict[tuple[ir.Value, object], tuple[ir.Value, ir.Value]], opset: int
) -> bool:
    """`rows` holds each activation that is already quantised in a graph, with its scales."""
    x, weight, attributes = node.inputs[0], _weight(node.inputs[1]), node.attributes
    if x is None or weight is None or weight.ndim != 2 or attributes.get_int("transA"):
        return False
    weight = (weight.T if attributes.get_int("transB", 0) else weight) * attributes.get_float("alpha", 1.0)
    levels, scales = _quantised(weight, (0,), _PRODUCT_LEVELS)
    edit = GraphEditor(node)
    if (x, node.graph) not in rows:
        rows[x, node.graph] = _quantise_rows(edit, x, opset)
    quantised, row_scales = rows[x, node.graph]
    sums = edit.add("MatMulInteger", quantised, levels, _ZERO)
    result = edit.add("Mul", edit.add("Cast", sums, to=ir.DataType.FLOAT.value), scales[0])
    result = edit.add("Mul", result, row_scales)
    if len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
        if (beta := attributes.get_float("beta", 1.0)) != 1:
            bias = edit.add("Mul", bias, np.float32(beta))
        result = edit.add("Add", result, bias)
    edit.replace_with(result)
    return True


def _quantise_rows(edit: GraphEditor, x: ir.Value, opset: int) -> tuple[ir.Value, ir.Value]:
    absolute = edit.add("Abs", x)
    if opset >= 18:
        largest = edit.add("ReduceMax", absolute, np.array([-1], np.int64))
    else:
        largest = edit.add("ReduceMax", absolute, axes=[-1])
    largest = edit.add("Max", largest, np.float32(1e-30))  # A row may be all zeros.
    scales = edit.add("Div", largest, np.float32(_STORED_LEVELS))
    return edit.add("QuantizeLinear", edit.add("Div", x, scales), np.float32(1), _ZERO), scales


def _lookup(node: ir.Node) -> bool:
    table = _weight(node.inputs[0])
    if table is None or table.ndim != 2 or table.shape[1] < 8 or node.attributes.get_int("axis", 0):
        return False
    edit = GraphEditor(node)
    levels, scales = (
        edit.add("Gather", part, node.inputs[1]) for part in _quantised(table, (1,), _STORED_LEVELS)
    )
    edit.replace_with(edit.add("Mul", edit.add("Cast", levels, to=ir.DataType.FLOAT.value), scales))
    return True


def _store(node: ir.Node) -> bool:
    """ONNX Runtime's INT8 kernels for these are slower than FP32. It expands the weights once, as it loads."""
    edit = GraphEditor(node)
    found = {slot: w for slot in _STORED_ONLY[node.op_type] if (w := _weight(node.inputs[slot])) is not None}
    for slot, weight in found.items():
        within = tuple(range(1, weight.ndim)) if "Conv" in node.op_type else (weight.ndim - 1,)
        levels, scales = map(edit.constant, _quantised(weight, within, _STORED_LEVELS))
        expanded = edit.add("Mul", edit.add("Cast", levels, to=ir.DataType.FLOAT.value), scales)
        node.replace_input_with(slot, expanded)
    return bool(found)


def _weight(value: ir.Value | None) -> Array | None:
    """A constant FP32 input, seen through a transposition."""
    if value is None or value.is_graph_input():
        return None
    if (node := value.producer()) is not None and node.op_type == "Transpose":
        inner = _weight(node.inputs[0])
        return None if inner is None else inner.transpose(node.attributes.get_ints("perm"))
    constant = value.const_value
    if constant is None or constant.dtype != ir.DataType.FLOAT or not constant.size:
        return None
    return constant.numpy() if np.isfinite(constant.numpy()).all() else None


def _quantised(weight: Array, within: tuple[int, ...], levels: int) -> tuple[Array, Array]:
    """Symmetric levels, and a scale for each slice along the axes `within`."""
    scales = (np.maximum(np.abs(weight).max(within, keepdims=True), 1e-30) / levels).astype(np.float32)
    return np.ascontiguousarray(np.rint(weight / scales).astype(np.int8)), scales
