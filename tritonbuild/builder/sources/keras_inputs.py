"""Reads a Keras model's inputs, outputs and precision. Works for Keras 3 on any backend, and for tf-keras."""

import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild._backends.python import nesting
from tritonbuild.builder.examples import check_names
from tritonbuild.builder.sources.binding import Layout
from tritonbuild.builder.sources.callee import Callee, bind_undeclared, declared_spec, match_declared
from tritonbuild.parity.policy import coarsest

# Keras numbers its default names with a process-wide counter, so they would change from build to build.
_DEFAULT_INPUT_NAME = re.compile(r"(input_layer|input|keras_tensor)(_\d+)*")
CONVERT_KERAS = (
    "Create the model with the 'float32' dtype policy, load its weights into it, and use float32 examples."
)
_FLOATS = {"float16": "FP16", "bfloat16": "BF16", "float32": "FP32", "float64": "FP64"}


def keras_backend(source: Any) -> str | None:
    """The name of a Keras model's backend, or None if `source` is not a Keras model."""
    for package in ("keras", "tf_keras"):
        if (keras := sys.modules.get(package)) is not None and isinstance(source, keras.layers.Layer):
            return keras.backend.backend()
    return None


def is_keras(source: Any) -> bool:
    return keras_backend(source) is not None


def keras_callee(model: Any, examples: Any) -> Callee:
    symbolic = _symbolic_inputs(model)
    if symbolic is None:
        return bind_undeclared(model, model.call, examples, _FLOATS.get(str(model.dtype), "FP32"), True)
    found = list(nesting.leaves(symbolic, lambda value: hasattr(value, "dtype")))
    names = [_input_name(model, path, tensor, len(found)) for path, tensor in found]
    check_names(names, "input")
    declared = [
        declared_spec(name, tensor.dtype, [None, *tensor.shape[1:]][: len(tensor.shape)])
        for name, (_, tensor) in zip(names, found, strict=True)
    ]
    # A Sequential model records the first input shape that it sees, but still accepts other shapes.
    taken = [replace(s, shape=(-1,) * len(s.shape)) for s in declared] if _is_sequential(model) else declared
    aliases = {_own_name(tensor): name for name, (_, tensor) in zip(names, found, strict=True)}
    layout = Layout(
        ((nesting.substitute(symbolic, dict.fromkeys(path for path, _ in found)),), {"training": False}),
        {name: (0, 0, *path) for name, (path, _) in zip(names, found, strict=True)},
    )
    aliases = {own: name for own, name in aliases.items() if own not in names}
    return Callee(model, layout, match_declared(examples, taken, aliases), declared, _output_names(model))


def keras_precision(model: Any) -> str:
    """The least precise float type that any layer computes in. With mixed precision, the weights do not show it."""
    return coarsest(_FLOATS.get(str(layer.compute_dtype)) for layer in model._flatten_layers())


def _symbolic_inputs(model: Any) -> Any:
    """The `Input`s of a functional or Sequential model, nested as the model expects. None for other models."""
    try:
        inputs = model.inputs
    except (AttributeError, ValueError):
        return None
    if not inputs or not (_is_sequential(model) or hasattr(model, "_nodes_by_depth")):
        return None
    nested = inputs[0] if _is_sequential(model) and len(inputs) == 1 else model.input
    return _plain(nested)


def _plain(nested: Any) -> Any:
    """Remove the wrappers that Keras uses to track lists and dicts."""
    if isinstance(nested, Mapping):
        return {key: _plain(value) for key, value in nested.items()}
    if isinstance(nested, list | tuple):
        return (list if isinstance(nested, list) else tuple)(map(_plain, nested))
    return nested


def _is_sequential(model: Any) -> bool:
    return any(base.__name__ == "Sequential" for base in type(model).__mro__)


def _own_name(tensor: Any) -> str:
    return tensor._keras_history[0].name


def _input_name(model: Any, path: "nesting.Path", tensor: Any, count: int) -> str:
    if path and isinstance(path[0], str):
        return "_".join(map(str, path))
    own = _own_name(tensor)
    implied = _is_sequential(model) and own == f"{model.layers[0].name}_input"
    if implied or _DEFAULT_INPUT_NAME.fullmatch(own):
        return "_".join(map(str, ("input", *path))) if count > 1 else "input"
    return own


def _output_names(model: Any) -> Sequence[str]:
    """For a list of outputs, the names of the layers that produce them, if the user named all of those layers."""
    if _is_sequential(model) or not isinstance(model.output, list | tuple) or len(model.outputs) < 2:
        return ()
    layers = [tensor._keras_history[0] for tensor in model.outputs]
    names = [layer.name for layer in layers]
    has_default_names = any(
        re.sub(r"(_\d+)+$", "", layer.name).replace("_", "") == type(layer).__name__.lower()
        or layer.name.startswith("tf.")
        for layer in layers
    )
    return () if has_default_names or len(set(names)) < len(names) else names
