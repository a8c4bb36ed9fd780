"""Validates the user's examples and converts them to named tensors."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.python import nesting
from tritonbuild.client.casting import cast
from tritonbuild.client.table_inputs import table_inputs, takes_table
from tritonbuild.errors import BuildError, RequestError
from tritonbuild.parity.cases import counted
from tritonbuild.repository.dtypes import Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec


def split_examples(examples: Any) -> list[Any]:
    """Return the examples as a list. A list contains several examples, and any other value is one example."""
    if examples is None:
        return []
    if isinstance(examples, list) and not examples:
        raise BuildError("The argument `examples` is an empty list. Provide at least one example input.")
    return examples if isinstance(examples, list) else [examples]


def match_examples(examples: Any, specs: Sequence[TensorSpec]) -> list[Tensors]:
    """Convert the examples to the input names and types that a source model declares."""
    names = [spec.name for spec in specs]
    matched = []
    for number, call in enumerate(split_examples(examples), 1):
        if isinstance(call, os.PathLike) and takes_table(call, specs):
            call = table_inputs(Path(call), specs)
        given = call if isinstance(call, Mapping | tuple) else (call,)
        if len(given) != len(names) or (isinstance(given, Mapping) and set(given) != set(names)):
            has = f"the inputs {list(given)}" if isinstance(given, Mapping) else counted(len(given), "input")
            raise BuildError(
                f"Example {number} has {has}, but the model requires the inputs {names}. Provide exactly these "
                "inputs, by name or in this order."
            )
        named = given if isinstance(given, Mapping) else dict(zip(names, given, strict=True))
        try:
            tensors = {spec.name: cast(named[spec.name], spec) for spec in specs}
        except RequestError as error:
            raise BuildError(f"Example {number} does not match the model's inputs. {error}") from error
        for spec in specs:
            if (
                isinstance(named[spec.name], str | bytes) and spec.kind != "json"
            ):  # A single string is one row.
                tensors[spec.name] = tensors[spec.name].reshape([1] * len(spec.shape))
            if not spec.fits(tensors[spec.name].shape):
                raise BuildError(
                    f"In example {number}, input '{spec.name}' has shape {list(tensors[spec.name].shape)}, "
                    f"but the model requires {spec}. Change the example to that shape (-1 means any size)."
                )
        matched.append(tensors)
    return matched


def check_examples(examples: Sequence[Tensors], allow_missing: bool = False) -> None:
    """Raise `BuildError` unless all examples can be requests to the same Triton model.

    With `allow_missing`, an example may have only some of the inputs of the example that has the most.
    """
    first = max(examples, key=len) if allow_missing else examples[0]
    first_number = next(number for number, example in enumerate(examples, 1) if example is first)
    for number, example in enumerate(examples, 1):
        if not example:
            raise BuildError(
                f"Example {number} contains no tensor, but a Triton model needs at least one input. Add an array or "
                "a tensor to the example."
            )
        if list(example) != [name for name in first if name in example or not allow_missing]:
            raise BuildError(
                f"Example {number} has the inputs {list(example)}, but example {first_number} has {list(first)}. "
                "Use the same inputs in all examples."
            )
        for name, array in example.items():
            if dtype_name(array.dtype) is None:
                raise BuildError(
                    f"Input '{name}' has the type {array.dtype} in example {number}, which Triton does not support. "
                    "Convert it to a supported type, such as float32 or int64."
                )
            if (array.dtype, array.ndim) != (first[name].dtype, first[name].ndim):
                raise BuildError(
                    f"Input '{name}' is {_type_and_shape(array)} in example {number}, but "
                    f"{_type_and_shape(first[name])} in example {first_number}. Use the same type and the same number "
                    "of axes in all examples."
                )
            if array.size == 0:
                raise BuildError(
                    f"Input '{name}' is empty in example {number}: its shape is {list(array.shape)}. Provide an "
                    "example in which every input has at least one value."
                )


def check_names(names: Sequence[str], side: str) -> None:
    """Raise `BuildError` for an invalid or duplicate tensor name. `side` is "input" or "output"."""
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise BuildError(
                f"{name!r} is not a valid {side} name. Rename the {side} to a non-empty string of printable "
                "characters."
            )
        if names.count(name) > 1:
            raise BuildError(f"Two {side}s would both be named '{name}'. Rename one of them.")


def name_outputs(
    found: Iterable[tuple["nesting.Path", Any]],
    is_output: Callable[[Any], bool],
    inputs: Sequence[str],
    notes: list[str],
) -> dict[str, Any]:
    """Return the tensors in a network's nested result, by output name.

    Each output that is omitted or renamed gets one entry in `notes`.
    """
    names, leaves, new = [], [], []
    for path, leaf in found:
        name = nesting.output_name(path)
        if not is_output(leaf):
            new.append(
                f"output '{name}' was omitted, because its type is {type(leaf).__name__} and not a tensor"
            )
            continue
        if name in inputs:
            new.append(
                f"output '{name}' was renamed to '{name}_out', because ONNX does not allow an input and an output "
                "to have the same name"
            )
            name += "_out"
        names.append(name)
        leaves.append(leaf)
    notes += [note for note in new if note not in notes]
    check_names(names, "output")
    if not names:
        raise BuildError(
            "The model does not return any tensor. Change it to return a tensor, or a tuple or dict of tensors."
        )
    return dict(zip(names, leaves, strict=True))


def _type_and_shape(array: np.ndarray[Any, Any]) -> str:
    return f"{dtype_name(array.dtype)}{list(array.shape)}"
