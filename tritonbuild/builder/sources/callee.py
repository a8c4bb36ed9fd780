"""Describes how to call a TensorFlow or Keras model: the function, its examples, and where each input goes."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild._backends.python.arrays import as_array, object_array
from tritonbuild.builder.examples import match_examples, split_examples
from tritonbuild.builder.sources.binding import Layout, bind_calls
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec


@dataclass(frozen=True)
class Callee:
    """A function and how to call it.

    Attributes:
        examples: Empty if the user gave none, which is allowed only for a model with `declared` inputs.
        declared: The inputs that the model declares, if any.
        outputs: Names for a list of outputs, if the model has better names than their positions.
    """

    function: Any
    layout: Layout
    examples: list[Tensors]
    declared: Sequence[TensorSpec] = ()
    outputs: Sequence[str] = ()
    notes: Sequence[str] = ()


def declared_spec(name: str, dtype: Any, shape: Sequence[int | None]) -> TensorSpec:
    """Convert a framework's description of an input to a `TensorSpec`."""
    label = getattr(dtype, "name", dtype)
    triton = (
        "BYTES" if label == "string" else next((n for n, t in NUMPY_TYPES.items() if t.name == label), None)
    )
    if triton is None:
        raise BuildError(
            f"Input '{name}' has the type {label}, which Triton does not support. Declare it with a supported "
            "type, such as float32, and convert it inside the model."
        )
    sizes = tuple(-1 if size is None else size for size in shape)
    return TensorSpec(name, triton, sizes, "text" if triton == "BYTES" else None)


def match_declared(examples: Any, specs: Sequence[TensorSpec], aliases: Mapping[str, str]) -> list[Tensors]:
    """Like `match_examples`, but also accepts a list for several inputs, and Keras's own names for the inputs."""

    def usual(call: Any) -> Any:
        if isinstance(call, Mapping):
            return {aliases.get(key, key): value for key, value in call.items()}
        return tuple(call) if isinstance(call, list) and len(call) == len(specs) > 1 else call

    return match_examples([usual(call) for call in split_examples(examples)] or None, specs)


def call_signature(function: Any) -> inspect.Signature:
    """The parameters that examples fill. tritonbuild sets `training`, and `mask` can be passed only by name."""
    kept = []
    by_name = False
    for parameter in inspect.signature(function).parameters.values():
        optional_mask = parameter.name == "mask" and parameter.default is not parameter.empty
        by_name = by_name or optional_mask or parameter.name == "training"
        if by_name and parameter.kind == parameter.POSITIONAL_OR_KEYWORD:
            parameter = parameter.replace(kind=parameter.KEYWORD_ONLY)
        if parameter.name != "training" and not (by_name and parameter.kind == parameter.VAR_POSITIONAL):
            kept.append(parameter)
    return inspect.Signature(kept)


def bind_undeclared(function: Any, method: Any, examples: Any, floats: str, is_keras: bool) -> Callee:
    """Infer the inputs from the examples. `method` supplies the parameters, and `floats` is the weights' type."""
    calls = [[call] if isinstance(call, str | bytes) else call for call in split_examples(examples)]
    if not calls:
        raise BuildError(
            "This TensorFlow or Keras model does not declare its inputs, and no examples were given. Provide "
            "them with `tb.build(examples=...)`. One array is enough, such as numpy.zeros((1, 224, 224, 3), "
            "'float32')."
        )
    name = getattr(method, "__name__", "__call__")
    found, layout, notes = bind_calls(name, call_signature(method), calls, _is_input)
    if is_keras or "training" in inspect.signature(method).parameters:
        args, kwargs = layout.arguments
        layout = Layout((args, {**kwargs, "training": False}), layout.paths)
    tensors = [{key: _array(key, value, floats, notes) for key, value in call.items()} for call in found]
    return Callee(function, layout, tensors, notes=list(dict.fromkeys(notes)))


def _array(name: str, value: Any, floats: str, notes: list[str]) -> Array:
    try:
        array = np.array(as_array(value))
    except (ValueError, TypeError) as error:
        raise BuildError(
            f"Input '{name}' of an example is not a dense array. Convert it to a NumPy array, padding the rows to "
            f"equal length if necessary. The conversion failed with: {error}"
        ) from error
    if dtype_name(array.dtype) == "BYTES":
        items = array.ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise BuildError(
                f"Input '{name}' of an example contains Python objects, but a TensorFlow or Keras model accepts "
                "only numbers or text. Convert it to an array of numbers or strings."
            )
        return object_array([item.encode() if isinstance(item, str) else item for item in items], array.shape)
    # Python lists and NumPy default to float64, so a float64 example rarely means that the user wants it.
    if array.dtype == np.float64 and floats != "FP64" and not hasattr(value, "numpy"):
        if isinstance(value, np.ndarray):
            notes.append(f"input '{name}' is {floats} to match the weights, although its example was float64")
        return array.astype(NUMPY_TYPES[floats])
    return array


def _is_input(value: Any) -> bool:
    """Whether a value is a single tensor. A list of numbers or strings is one tensor, but a list of tensors is not."""
    if isinstance(value, list) and value:
        first = value[0]
        return isinstance(first, str | bytes | numbers.Real) or (isinstance(first, list) and _is_input(first))
    return isinstance(value, numbers.Real) or hasattr(value, "__array__")
