"""The user's examples, as calls and as named tensors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tritonbuild._backends.python import nesting
from tritonbuild.client.casting import cast
from tritonbuild.errors import BuildError, RequestError
from tritonbuild.repository.dtypes import Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec


def split_calls(examples: Any) -> list[Any]:
    """A list is a list of calls, and anything else is one call."""
    if examples is None:
        return []
    if isinstance(examples, list) and not examples:
        raise BuildError("examples is an empty list. Give at least one input that the model takes.")
    return examples if isinstance(examples, list) else [examples]


def match_calls(examples: Any, specs: Sequence[TensorSpec]) -> list[Tensors]:
    """The examples for a source that declares its inputs, by name and in the declared types."""
    names = [spec.name for spec in specs]
    matched = []
    for number, call in enumerate(split_calls(examples), 1):
        given = call if isinstance(call, Mapping | tuple) else (call,)
        if len(given) != len(names) or (isinstance(given, Mapping) and set(given) != set(names)):
            has = ", ".join(map(str, given)) if isinstance(given, Mapping) else f"{len(given)} inputs"
            raise BuildError(f"Example {number} has {has}, but the model takes {', '.join(names)}.")
        named = given if isinstance(given, Mapping) else dict(zip(names, given, strict=True))
        try:
            tensors = {spec.name: cast(named[spec.name], spec) for spec in specs}
        except RequestError as error:
            raise BuildError(f"Example {number} does not fit the model. {error}") from error
        for spec in specs:
            if isinstance(named[spec.name], str | bytes) and spec.kind != "json":  # One row.
                tensors[spec.name] = tensors[spec.name].reshape([1] * len(spec.shape))
            if not spec.fits(tensors[spec.name].shape):
                raise BuildError(
                    f"In example {number}, input '{spec.name}' has shape {list(tensors[spec.name].shape)}, "
                    f"but the model takes {spec}."
                )
        matched.append(tensors)
    return matched


def check_examples(examples: Sequence[Tensors]) -> None:
    """Refuse examples that cannot be calls of one Triton model."""
    first = examples[0]
    if not first:
        raise BuildError("The example holds no tensor. A Triton model takes at least one.")
    for number, example in enumerate(examples, 1):
        if list(example) != list(first):
            raise BuildError(
                f"Example {number} has the inputs {', '.join(example)}, and example 1 has {', '.join(first)}. "
                "All examples need the same inputs."
            )
        for name, array in example.items():
            if dtype_name(array.dtype) is None:
                raise BuildError(f"Input '{name}' is {array.dtype}, a type that Triton does not have.")
            if (array.dtype, array.ndim) != (first[name].dtype, first[name].ndim):
                raise BuildError(
                    f"Input '{name}' is {_kind(array)} in example {number} and {_kind(first[name])} in "
                    "example 1. Its type and number of axes must be the same in all."
                )
            if array.size == 0:
                raise BuildError(f"Input '{name}' is empty in example {number}. Give an example with values.")


def check_names(names: Sequence[str], side: str) -> None:
    for name in names:
        if not isinstance(name, str) or not name or not name.isprintable():
            raise BuildError(f"An {side} is called {name!r}. Give it a name of printable characters.")
        if names.count(name) > 1:
            raise BuildError(f"Two {side}s would both be called '{name}'. Rename one of them.")


def name_outputs(
    found: Iterable[tuple["nesting.Path", Any]],
    is_output: Callable[[Any], bool],
    inputs: Sequence[str],
    notes: list[str],
) -> dict[str, Any]:
    """The leaves of a network's answer by name. What is left out or renamed is added to `notes`, once."""
    names, leaves, new = [], [], []
    for path, leaf in found:
        name = nesting.output_name(path)
        if not is_output(leaf):
            new.append(f"output '{name}' is left out: it is a {type(leaf).__name__}, not a tensor")
            continue
        if name in inputs:
            new.append(f"output '{name}' is called '{name}_out', since ONNX has one name for each tensor")
            name += "_out"
        names.append(name)
        leaves.append(leaf)
    notes += [note for note in new if note not in notes]
    check_names(names, "output")
    if not names:
        raise BuildError("The model returns no tensor.")
    return dict(zip(names, leaves, strict=True))


def _kind(array: np.ndarray[Any, Any]) -> str:
    return f"{dtype_name(array.dtype)}{list(array.shape)}"
