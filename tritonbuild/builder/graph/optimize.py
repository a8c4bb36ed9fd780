"""ONNX Script's optimiser, without its habit of dropping the `+ eps` before a division."""

import onnx_ir as ir

# The operand with which each operator does nothing. The optimiser also accepts one that is only close to it.
_NEUTRAL = {"Add": 0, "Sub": 0, "Mul": 1, "Div": 1}
_CLOSE = 2e-5


def optimize(model: ir.Model) -> None:
    """Constants that are nearly neutral become inputs while the optimiser runs, so that it cannot see them."""
    from onnxscript import optimizer

    optimizer.inline(model)
    optimizer.fold_constants(model, onnx_shape_inference=True)  # An epsilon may be cast or computed.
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
