"""Packing the tokens of all rows together, so that a transformer's linear layers skip the padding.

For a short text, much of the inference time goes to reading the weights, and packed rows share that cost. The
padded layout is restored only for attention and other operators that do not process each token independently.
"""

import onnx_ir as ir
from onnx_ir.passes import common as passes

from tritonbuild.builder.graph.editor import GraphEditor, follow_with

# Operators that process each token independently, as long as their constants are the same for every token.
_BY_TOKEN = {"Abs", "Add", "BiasGelu", "Cast", "Div", "Erf", "Max", "Mul", "Pow", "Relu", "Sum", "Tanh"}


def pack_tokens(model: ir.Model) -> None:
    """Rewrite the model in place so that its per-token operators run on packed tokens.

    This assumes that a 3-D input to a linear or normalization layer has the shape [batch, tokens, features].
    The parity check detects models for which that is not true.
    """
    graph = model.graph
    mask = next(value for value in graph.inputs if value.name == "attention_mask")
    edit = GraphEditor(graph[0])
    flat = edit.add("Reshape", edit.add("Min", mask, 1), [-1])
    real = edit.add("Gather", edit.add("NonZero", flat), 0)
    # When unpacking, each padding position gets a copy of the previous real token. That value is never used.
    places = edit.add("Max", edit.add("Sub", edit.add("CumSum", flat, 0), 1), 0)
    places = edit.add("Reshape", places, edit.add("Shape", mask))
    packed: dict[ir.Value, ir.Value] = {}
    for node in list(graph):
        varying = [value for value in node.inputs if value is not None and value.const_value is None]
        takes_tokens = all(value in packed or _starts_tokens(node, value) for value in varying)
        if not (varying and takes_tokens and _is_by_token(node)):
            continue
        edit = GraphEditor(node)
        for slot, value in enumerate(node.inputs):
            if value is not None and value in varying:
                if value not in packed:
                    packed[value] = edit.add("Gather", edit.add("Flatten", value, axis=2), real)
                node.replace_input_with(slot, packed[value])
        result = node.outputs[0]
        packed[follow_with(result, "packed", "Gather", places)] = result
        result.shape = None
    passes.RemoveUnusedNodesPass()(model)


def _is_by_token(node: ir.Node) -> bool:
    constants = [value.const_value for value in node.inputs if value and value.const_value is not None]
    if node.op_type == "MatMul":
        weight = node.inputs[1].const_value if node.inputs[1] else None
        return weight is not None and len(weight.shape) == 2
    normalizes = node.op_type == "LayerNormalization" and node.attributes.get_int("axis") in (None, -1)
    return (normalizes or node.op_type in _BY_TOKEN) and all(len(tensor.shape) <= 1 for tensor in constants)


def _starts_tokens(node: ir.Node, value: ir.Value) -> bool:
    producer = value.producer()
    if producer is not None and producer.op_type == "MultiHeadAttention":
        return True
    return node.op_type in ("LayerNormalization", "MatMul") and len(value.shape or ()) == 3
