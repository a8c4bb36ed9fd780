"""Running ONNX Script's optimizer without letting it remove the `+ eps` that protects a division."""

import onnx_ir as ir

# The operand that makes each operator a no-op. The optimizer also removes the operator if the operand is merely close.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_CLOSE = 2e-5


def optimize(model: ir.Model) -> None:
    """Optimize the model in place.

    Constants that are close to a neutral element are temporarily turned into graph inputs, so that the
    optimizer cannot see their values and keeps the operations that use them.
    """
    from onnxscript import optimizer

    optimizer.inline(model)
    # Fold constants first, because an epsilon may be the result of a cast or a computation.
    optimizer.fold_constants(model, onnx_shape_inference=True)
    hidden = _hide_constants(model.graph)
    optimizer.optimize(model)
    for value, tensor in hidden.items():
        model.graph.inputs.remove(value)
        if value.uses():
            value.const_value = ir.tensor(tensor.numpy(), name=value.name)
            model.graph.register_initializer(value)


def _hide_constants(graph: ir.Graph) -> dict[ir.Value, ir.TensorProtocol]:
    inputs: dict[str, ir.Value] = {}
    hidden = {}
    for node in graph.all_nodes():
        for index, operand in enumerate(node.inputs if node.op_type in _NEUTRAL else ()):
            tensor = operand.const_value if operand is not None else None
            if tensor is None or tensor.shape.rank() > 0:
                continue
            if 0 < abs(tensor.numpy().item() - _NEUTRAL[node.op_type]) < _CLOSE:
                name = f"constant_{tensor.dtype.name}_{tensor.tobytes().hex()}"
                value = inputs.setdefault(name, ir.val(name, tensor.dtype, []))
                hidden[value] = tensor
                node.replace_input_with(index, value)
    graph.inputs.extend(hidden)
    return hidden
