"""Dynamic INT8 quantization: weights are stored in INT8, and activation scales are computed at run time."""

from collections.abc import Collection, Iterator, Mapping

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import CONTRIB, GraphEditor
from tritonbuild.builder.graph.int8_products import LEVELS, IntegerLayers
from tritonbuild.repository.dtypes import Array

_WEIGHTS_ONLY = {"Conv": [1], "ConvTranspose": [1], "GRU": [1, 2], "LSTM": [1, 2], "RNN": [1, 2]}
# A transformer's smaller tables, such as that of positions, would lose accuracy and save little space.
_VOCABULARY = 5000


def to_dynamic_int8(
    model: ir.Model, calibration: Mapping[str, Array] | None = None, kept: Collection[str] = ()
) -> tuple[int, list[str]]:
    """Convert a model from `load_typed` in place. Return the number of converted nodes, and notes for the report.

    `calibration` has the sizes of the channels of each linear layer's input, by its name. The layers whose input is in
    `kept` stay in FP32.
    """
    converted = 0
    for node, result in integer_products(model, calibration or {}, kept):
        GraphEditor(node).replace_with(result)
        converted += 1
    stored = set()
    for node in list(model.graph.all_nodes()):
        if node.op_type == "BiasGelu" and calibration:
            node.op_type = "FastGelu"  # The error of this approximation is far below that of INT8.
        elif not node.domain and node.op_type == "Gather":
            converted += _quantize_lookup(node, _VOCABULARY if calibration else 0)
        elif not node.domain and node.op_type in _WEIGHTS_ONLY and _quantize_weights_only(node):
            converted += 1
            stored.add(node.op_type)
    passes.RemoveUnusedNodesPass()(model)
    note = f"the {' and '.join(sorted(stored))} layers store their weights in INT8 but compute in FP32"
    if "Conv" in stored:
        note += '. To compute convolutions in INT8 too, use `tb.build(precision="int8-static")`'
    return converted, [note] if stored else []


def linear_layers(graph: ir.Graph) -> dict[ir.Value, list[ir.Node]]:
    """Return the graph's matrix products with constant FP32 weights, by their input."""
    layers: dict[ir.Value, list[ir.Node]] = {}
    for node in graph:
        if node.domain or node.op_type not in ("MatMul", "Gemm") or node.attributes.get_int("transA"):
            continue
        x, weight = node.inputs[0], _weight(node.inputs[1])
        if x is not None and weight is not None and weight.ndim == 2:
            layers.setdefault(x, []).append(node)
    return layers


def integer_products(
    model: ir.Model, calibration: Mapping[str, Array], kept: Collection[str] = ()
) -> Iterator[tuple[ir.Node, ir.Value]]:
    """Add an INT8 form in front of each linear layer. Yield the layer and that form's result."""
    if calibration:
        model.opset_imports[CONTRIB] = 1
    for graph in list(model.graphs()):
        for nodes in linear_layers(graph).values():
            x = nodes[0].inputs[0]  # An earlier layer that produces it may have been replaced since.
            assert x is not None
            if x.name in kept:
                continue
            weights = [_matrix(node) for node in nodes]
            layers = IntegerLayers(x, weights, calibration.get(str(x.name)), model.opset_imports.get("", 1))
            for node, weight in zip(nodes, weights, strict=True):
                edit = GraphEditor(node)
                result = layers.product(edit, weight)
                if len(node.inputs) > 2 and (bias := node.inputs[2]) is not None:
                    if (beta := node.attributes.get_float("beta", 1.0)) != 1:
                        bias = edit.add("Mul", bias, np.float32(beta))
                    result = edit.add("Add", result, bias)
                yield node, result


def _matrix(node: ir.Node) -> Array:
    weight = _weight(node.inputs[1])
    assert weight is not None
    attributes = node.attributes
    return (weight.T if attributes.get_int("transB", 0) else weight) * attributes.get_float("alpha", 1.0)


def _quantize_lookup(node: ir.Node, min_rows: int) -> bool:
    table = _weight(node.inputs[0])
    if table is None or table.ndim != 2 or node.attributes.get_int("axis"):
        return False
    if len(table) < min_rows or table.shape[1] < 8:
        return False
    edit = GraphEditor(node)
    levels, scales = (edit.add("Gather", part, node.inputs[1]) for part in _quantized(table, (1,)))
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
        levels, scales = map(edit.constant, _quantized(weight, within))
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


def _quantized(weight: Array, within: tuple[int, ...]) -> tuple[Array, Array]:
    """Quantize symmetrically. Return the INT8 values and the scales, each shared across the axes `within`."""
    scales = (np.maximum(np.abs(weight).max(within, keepdims=True), 1e-30) / LEVELS).astype(np.float32)
    return np.ascontiguousarray(np.rint(weight / scales).astype(np.int8)), scales
