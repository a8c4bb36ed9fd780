"""Fusing parts of a transformer's FP32 graph into the operators that ONNX Runtime runs fastest on a CPU.

ONNX Runtime's own optimizer does not recognize the attention and GELU patterns that PyTorch's exporter writes.
The fused operators used here exist in ONNX Runtime 1.16 and later. Nodes that match no pattern are not changed.
"""

import math
from functools import partial

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import GraphEditor

_DOMAIN = "com.microsoft"
_SPLIT_HEADS = (0, 2, 1, 3)


class _NoMatch(Exception):
    pass


def fuse(model: ir.Model) -> dict[str, int]:
    """Rewrite the model in place, and return the number of rewrites of each kind."""
    counts = {}
    for kind, operator, rewrite in (
        ("attention", "MatMul", partial(_attention, {})),
        ("GELU", "Mul", _gelu),
        ("normalization", "LayerNormalization", _residual),
    ):
        counts[kind] = 0
        in_fp32 = [node for node in model.graph if node.outputs[0].dtype == ir.DataType.FLOAT]
        for node in (node for node in in_fp32 if node.op_type == operator):
            try:
                rewrite(node)
            except _NoMatch:
                continue
            counts[kind] += 1
    model.opset_imports[_DOMAIN] = 1
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    return {kind: count for kind, count in counts.items() if count}


def _attention(biases: dict[tuple[ir.Value, int], ir.Value], product: ir.Node) -> None:
    """Replace softmax((q * scale) @ (k * scale).T + bias) @ v with one MultiHeadAttention node.

    The pattern starts after the query, key and value projections, and ends where the heads are merged. `biases`
    caches the attention masks that were already expanded for earlier layers.
    """
    weights = product.inputs[0]
    if _is(weights, "Where"):  # The exporter adds this to handle rows that are fully masked.
        weights = _inputs(weights, "Where")[2]
    [scores], bias = _inputs(weights, "Softmax"), None
    if _is(scores, "Add"):
        scores, bias = _inputs(scores, "Add")
    (query, query_scale), (key, key_scale) = (_inputs(side, "Mul") for side in _inputs(scores, "MatMul"))
    key = _inputs(_inputs(_inputs(key, "Reshape")[0], "Transpose")[0], "Reshape")[0]
    heads = query.shape[1] if query.shape is not None and len(query.shape) == 4 else None
    sources = [_before_split(value) for value in (query, key, product.inputs[1])]
    merged = _only_user(_only_user(product, "Transpose"), "Reshape")
    if not isinstance(heads, int) or len({str(value.shape) for value in (*sources, merged.outputs[0])}) > 1:
        raise _NoMatch
    scale = _scalar(query_scale) * _scalar(key_scale)
    edit = GraphEditor(merged)
    extra: list[ir.Value | None] = []
    if bias is not None:  # Older versions of ONNX Runtime do not broadcast the bias.
        if (bias, heads) not in biases:
            sizes = edit.add("Concat", edit.add("Shape", sources[0]), [heads], axis=0)
            # The full shape is [batch, heads, tokens, tokens].
            whole = edit.add("Gather", sizes, [0, 3, 1, 1])
            biases[bias, heads] = edit.add("Expand", bias, whole)
        extra = [None, None, biases[bias, heads]]
    edit.replace_with(
        edit.add("MultiHeadAttention", *sources, *extra, domain=_DOMAIN, num_heads=heads, scale=scale)
    )


def _before_split(heads: ir.Value | None) -> ir.Value:
    split = _inputs(heads, "Transpose")[0]
    node = heads.producer() if heads else None
    if node is None or tuple(node.attributes.get_ints("perm") or ()) != _SPLIT_HEADS:
        raise _NoMatch
    return _inputs(split, "Reshape")[0]


def _gelu(node: ir.Node) -> None:
    """Replace x * (0.5 * (erf(x / sqrt(2)) + 1)), and the bias addition that produces x, with BiasGelu."""
    x = node.inputs[0]
    half, shifted = _inputs(node.inputs[1], "Mul")
    erf, one = _inputs(shifted, "Add")
    same, root = _inputs(_inputs(erf, "Erf")[0], "Div")
    unbiased, bias = _inputs(x, "Add")
    constants = [_scalar(value) for value in (half, one, root)]
    if same is not x or not np.allclose(constants, [0.5, 1, math.sqrt(2)]) or len(bias.shape or ()) != 1:
        raise _NoMatch
    edit = GraphEditor(node)
    edit.replace_with(edit.add("BiasGelu", unbiased, bias, domain=_DOMAIN))


def _residual(layer_norm: ir.Node) -> None:
    """Replace the Add before a layer normalization with an equivalent Sum.

    ONNX Runtime would otherwise fuse the pair into SkipLayerNormalization, whose CPU kernel is not vectorized.
    """
    total = layer_norm.inputs[0]
    _inputs(total, "Add")
    node = total.producer() if total else None
    assert node is not None
    node.op_type = "Sum"


def _is(value: ir.Value | None, operator: str) -> bool:
    return value is not None and (node := value.producer()) is not None and node.op_type == operator


def _inputs(value: ir.Value | None, operator: str) -> list[ir.Value]:
    """Return the inputs of the node that produces `value`. Raise `_NoMatch` unless its type is `operator`."""
    node = value.producer() if value is not None else None
    if node is None or node.op_type != operator:
        raise _NoMatch
    return [own for own in node.inputs if own is not None]


def _only_user(node: ir.Node, operator: str) -> ir.Node:
    users = node.outputs[0].consumers()
    if len(users) != 1 or users[0].op_type != operator:
        raise _NoMatch
    return users[0]


def _scalar(value: ir.Value) -> float:
    if value.const_value is None or value.const_value.size != 1:
        raise _NoMatch
    return float(value.const_value.numpy().item())
