"""Dynamic INT8 quantization: weights are stored in INT8, and activation scales are computed at run time.

ONNX Runtime's own dynamic quantization uses one scale for the whole batch, so the output for one request would
depend on the other requests in the batch. This implementation uses a separate scale for each row of a matrix
product.
"""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import GraphEditor
from tritonbuild.repository.dtypes import Array

# x86 CPUs without VNNI add pairs of 8-bit products in 16 bits, which overflows unless the weights use only 7 bits.
_PRODUCT_LEVELS, _STORED_LEVELS = 63, 127
_ZERO = np.uint8(128)
_WEIGHTS_ONLY = {"Conv": [1], "ConvTranspose": [1], "GRU": [1, 2], "LSTM": [1, 2], "RNN": [1, 2]}


def to_dynamic_int8(model: ir.Model) -> tuple[int, list[str]]:
    """Convert a model from `load_typed` in place. Return the number of converted nodes, and notes for the report."""
    opset = model.opset_imports.get("", 1)
    rows: dict[tuple[ir.Value, object], tuple[ir.Value, ir.Value]] = {}
    converted = 0
    stored = set()
    for node in list(model.graph.all_nodes()):
        if node.domain:
            continue
        if node.op_type in ("MatMul", "Gemm"):
            converted += _quantize_product(node, rows, opset)
        elif node.op_type == "Gather":
            converted += _quantize_lookup(node)
        elif node.op_type in _WEIGHTS_ONLY and _quantize_weights_only(node):
            converted += 1
            stored.add(node.op_type)
    passes.RemoveUnusedNodesPass()(model)
    note = f"the {' and '.join(sorted(stored))} layers store their weights in INT8 but compute in FP32"
    if "Conv" in stored:
        note += '. To compute convolutions in INT8 too, use `tb.build(precision="int8-static")`'
    return converted, [note] if stored else []


def _quantize_product(
    node: ir.Node, rows: dict[tuple[ir.Value, object], tuple[ir.Value, ir.Value]], opset: int
) -> bool:
    """Convert a matrix product with constant weights to INT8, and return whether that was possible.

    `rows` caches the activations that are already quantized in each graph, together with their scales.
    """
    x, weight, attributes = node.inputs[0], _weight(node.inputs[1]), node.attributes
    if x is None or weight is None or weight.ndim != 2 or attributes.get_int("transA"):
        return False
    weight = (weight.T if attributes.get_int("transB", 0) else weight) * attributes.get_float("alpha", 1.0)
    levels, scales = _quantized(weight, (0,), _PRODUCT_LEVELS)
    edit = GraphEditor(node)
    if (x, node.graph) not in rows:
        rows[x, node.graph] = _quantize_rows(edit, x, opset)
    quantized, row_scales = rows[x, node.graph]
    sums = edit.add("MatMulInteger", quantized, levels, _ZERO)
    result = edit.add("Mul", edit.add("Cast", sums, to=ir.DataType.FLOAT.value), scales[0])
    result = edit.add("Mul", result, row_scales)
    if len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
        if (beta := attributes.get_float("beta", 1.0)) != 1:
            bias = edit.add("Mul", bias, np.float32(beta))
        result = edit.add("Add", result, bias)
    edit.replace_with(result)
    return True


def _quantize_rows(edit: GraphEditor, x: ir.Value, opset: int) -> tuple[ir.Value, ir.Value]:
    absolute = edit.add("Abs", x)
    if opset >= 18:
        largest = edit.add("ReduceMax", absolute, np.array([-1], np.int64))
    else:
        largest = edit.add("ReduceMax", absolute, axes=[-1])
    largest = edit.add("Max", largest, np.float32(1e-30))  # Avoids dividing by zero for a row of zeros.
    scales = edit.add("Div", largest, np.float32(_STORED_LEVELS))
    return edit.add("QuantizeLinear", edit.add("Div", x, scales), np.float32(1), _ZERO), scales


def _quantize_lookup(node: ir.Node) -> bool:
    table = _weight(node.inputs[0])
    if table is None or table.ndim != 2 or table.shape[1] < 8 or node.attributes.get_int("axis", 0):
        return False
    edit = GraphEditor(node)
    levels, scales = (
        edit.add("Gather", part, node.inputs[1]) for part in _quantized(table, (1,), _STORED_LEVELS)
    )
    edit.replace_with(edit.add("Mul", edit.add("Cast", levels, to=ir.DataType.FLOAT.value), scales))
    return True


def _quantize_weights_only(node: ir.Node) -> bool:
    """Store a node's weights in INT8 but compute in FP32, and return whether any weight was converted.

    ONNX Runtime's INT8 kernels for these operators are slower than its FP32 kernels. It converts the weights
    back to FP32 once, when it loads the model.
    """
    edit = GraphEditor(node)
    found = {slot: w for slot in _WEIGHTS_ONLY[node.op_type] if (w := _weight(node.inputs[slot])) is not None}
    for slot, weight in found.items():
        within = tuple(range(1, weight.ndim)) if "Conv" in node.op_type else (weight.ndim - 1,)
        levels, scales = map(edit.constant, _quantized(weight, within, _STORED_LEVELS))
        expanded = edit.add("Mul", edit.add("Cast", levels, to=ir.DataType.FLOAT.value), scales)
        node.replace_input_with(slot, expanded)
    return bool(found)


def _weight(value: ir.Value | None) -> Array | None:
    """Return the array of a constant FP32 input or its transpose, or None if it cannot be quantized."""
    if value is None or value.is_graph_input():
        return None
    if (node := value.producer()) is not None and node.op_type == "Transpose":
        inner = _weight(node.inputs[0])
        return None if inner is None else inner.transpose(node.attributes.get_ints("perm"))
    constant = value.const_value
    if constant is None or constant.dtype != ir.DataType.FLOAT or not constant.size:
        return None
    return constant.numpy() if np.isfinite(constant.numpy()).all() else None


def _quantized(weight: Array, within: tuple[int, ...], levels: int) -> tuple[Array, Array]:
    """Quantize symmetrically. Return the INT8 values and the scales, each shared across the axes `within`."""
    scales = (np.maximum(np.abs(weight).max(within, keepdims=True), 1e-30) / levels).astype(np.float32)
    return np.ascontiguousarray(np.rint(weight / scales).astype(np.int8)), scales
