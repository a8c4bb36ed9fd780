"""A TensorFlow or Keras callable with its examples: what to call, and where each input goes."""

import inspect
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild._backends.python.arrays import as_array, object_array
from tritonbuild.builder.calls import match_calls, split_calls
from tritonbuild.builder.sources.binding import Layout, bind_calls
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec


@dataclass(frozen=True)
class Callee:
    """A function, and how to call it.

    Attributes:
        examples: Empty where the user gave none, which only a source with `declared` inputs allows.
        declared: Its inputs, as far as it says what they are.
        outputs: Names for a list of outputs, where it has better ones than their numbers.
    """

    function: Any
    layout: Layout
    examples: list[Tensors]
    declared: Sequence[TensorSpec] = ()
    outputs: Sequence[str] = ()
    notes: Sequence[str] = ()


def declared_spec(name: str, dtype: Any, shape: Sequence[int | None]) -> TensorSpec:
    """An input from a framework's own description of it."""
    label = getattr(dtype, "name", dtype)
    triton = (
        "BYTES" if label == "string" else next((n for n, t in NUMPY_TYPES.items() if t.name == label), None)
    )
    if triton is None:
        raise BuildError(f"Input '{name}' is {label}, a type that Triton does not have.")
    sizes = tuple(-1 if size is None else size for size in shape)
    return TensorSpec(name, triton, sizes, "text" if triton == "BYTES" else None)


def match_declared(examples: Any, specs: Sequence[TensorSpec], aliases: Mapping[str, str]) -> list[Tensors]:
    """As `match_calls`, with Keras's customs: a list for several inputs, and its own names for them."""

    def usual(call: Any) -> Any:
        if isinstance(call, Mapping):
            return {aliases.get(key, key): value for key, value in call.items()}
        return tuple(call) if isinstance(call, list) and len(call) == len(specs) > 1 else call

    return match_calls([usual(call) for call in split_calls(examples)] or None, specs)


def call_signature(function: Any) -> inspect.Signature:
    """The parameters that examples fill. `training` is ours to set, and a mask is given only by name."""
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
    """Learn the inputs from the examples. `method` has the parameters, and `floats` is the weights' type."""
    calls = [[call] if isinstance(call, str | bytes) else call for call in split_calls(examples)]
    if not calls:
        raise BuildError(
            "This model does not say what it takes, so give it examples: one input is enough, "
            "as in examples=[numpy.zeros((1, 224, 224, 3), 'float32')]."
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
        raise BuildError(f"Input '{name}' of an example is not a dense array: {error}") from error
    if dtype_name(array.dtype) == "BYTES":
        items = array.ravel().tolist()
        if not all(isinstance(item, str | bytes) for item in items):
            raise BuildError(f"Input '{name}' of an example holds objects. A network takes numbers or text.")
        return object_array([item.encode() if isinstance(item, str) else item for item in items], array.shape)
    # Lists and NumPy give float64 where nobody asked for it.
    if array.dtype == np.float64 and floats != "FP64" and not hasattr(value, "numpy"):
        if isinstance(value, np.ndarray):
            notes.append(f"input '{name}' is {floats} like the weights; its example was float64")
        return array.astype(NUMPY_TYPES[floats])
    return array


def _is_input(value: Any) -> bool:
    """Whether a value is one tensor. A list of numbers or of strings is, and a list of tensors is not."""
    if isinstance(value, list) and value:
        first = value[0]
        return isinstance(first, str | bytes | numbers.Real) or (isinstance(first, list) and _is_input(first))
    return isinstance(value, numbers.Real) or hasattr(value, "__array__")
