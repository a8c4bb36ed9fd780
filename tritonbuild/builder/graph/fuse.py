"""Fusing parts of a transformer's FP32 graph into the operators that ONNX Runtime runs fastest on a CPU.

ONNX Runtime's own optimizer does not recognize the attention and GELU patterns that PyTorch's exporter writes.
The fused operators used here exist in ONNX Runtime 1.16 and later. Nodes that match no pattern are not changed.
"""

import math
from functools import partial, reduce

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import CONTRIB, GraphEditor

_SPLIT_HEADS, _SPLIT_AND_TRANSPOSE = (0, 2, 1, 3), (0, 2, 3, 1)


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
    model.opset_imports[CONTRIB] = 1
    passes.RemoveUnusedNodesPass()(model)
    passes.RemoveUnusedOpsetsPass()(model)
    return {kind: count for kind, count in counts.items() if count}


def _attention(expanded: dict[tuple[object, ...], ir.Value], product: ir.Node) -> None:
    """Replace softmax(q @ k.T * scale + biases) @ v with one MultiHeadAttention node.

    The pattern starts after the query, key and value projections, and ends where the heads are merged. `expanded`
    caches the biases, such as the attention mask, that were already prepared for earlier layers.
    """
    weights = product.inputs[0]
    if _is(weights, "Where"):  # The exporter adds this to handle rows that are fully masked.
        weights = _inputs(weights, "Where")[2]
    [scores], biases = _inputs(weights, "Softmax"), []
    while _is(scores, "Add"):
        scores, bias = _inputs(scores, "Add")
        biases.append(bias)
    query, key, scale = _scaled_product(scores)
    heads = query.shape[1] if query.shape is not None and len(query.shape) == 4 else None
    sources = [_before_split(query), key, _before_split(product.inputs[1])]
    merged = _only_user(_only_user(product, "Transpose"), "Reshape")
    if not isinstance(heads, int) or len({str(value.shape) for value in (*sources, merged.outputs[0])}) > 1:
        raise _NoMatch
    edit = GraphEditor(merged)
    extra: list[ir.Value | None] = []
    if biases:  # Older versions of ONNX Runtime do not broadcast the bias.
        if (place := (heads, *biases)) not in expanded:
            sizes = edit.add("Concat", edit.add("Shape", sources[0]), [heads], axis=0)
            # The full shape is [batch, heads, tokens, tokens].
            whole = edit.add("Gather", sizes, [0, 3, 1, 1])
            total = reduce(partial(edit.add, "Add"), biases)
            expanded[place] = edit.add("Expand", total, whole)
        extra = [None, None, expanded[place]]
    edit.replace_with(
        edit.add("MultiHeadAttention", *sources, *extra, domain=CONTRIB, num_heads=heads, scale=scale)
    )


def _scaled_product(scores: ir.Value) -> tuple[ir.Value, ir.Value, float]:
    """Return the query after its heads are split, the key before that, and the scale of their product."""
    if _is(scores, "MatMul"):  # As the exporter writes PyTorch's scaled_dot_product_attention.
        (query, query_scale), (key, key_scale) = (_inputs(side, "Mul") for side in _inputs(scores, "MatMul"))
        key = _inputs(_inputs(_inputs(key, "Reshape")[0], "Transpose")[0], "Reshape")[0]
        return query, _before_split(key), _scalar(query_scale) * _scalar(key_scale)
    product, divisor = _inputs(scores, "Div")
    query, key = _inputs(product, "MatMul")
    return query, _before_split(key, _SPLIT_AND_TRANSPOSE), 1 / _scalar(divisor)


def _before_split(heads: ir.Value | None, order: tuple[int, ...] = _SPLIT_HEADS) -> ir.Value:
    split = _inputs(heads, "Transpose")[0]
    node = heads.producer() if heads else None
    if node is None or tuple(node.attributes.get_ints("perm") or ()) != order:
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
    edit.replace_with(edit.add("BiasGelu", unbiased, bias, domain=CONTRIB))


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
