"""Infers a spec's input and output tensors from the values that it accepts and returns."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.arrays import ConversionError, as_array, show
from tritonbuild._backends.python.interface import split
from tritonbuild.builder.examples import check_names
from tritonbuild.client.casting import cast
from tritonbuild.errors import BuildError, ExampleError, RequestError
from tritonbuild.repository.dtypes import Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec


@dataclasses.dataclass(frozen=True)
class Side:
    """A spec's inputs or its outputs. `form` is how the spec groups them: "single", "dict" or "tuple".

    At this stage, each shape has only the correct number of axes. The sizes are filled in after the spec has run.
    """

    form: str
    specs: tuple[TensorSpec, ...]


@dataclasses.dataclass(frozen=True)
class GivenInputs:
    """A spec's inputs, and the examples converted to those input tensors."""

    side: Side
    examples: list[Tensors]


def describe_inputs(calls: Sequence[Any], by_name: bool = False) -> GivenInputs:
    """`by_name` says that each call is a dict of inputs. An example that is a dict may leave some inputs out."""
    if isinstance(calls[0], GivenInputs):  # The inputs come from earlier steps of a pipeline.
        return calls[0]
    first = calls[0]
    if isinstance(first, Mapping):
        form = "dict" if by_name or not _is_json(first) or _is_columns(first) else "single"
    else:
        form = "tuple" if isinstance(first, tuple) else "single"
    named = [_named_inputs(call, form, number) for number, call in enumerate(calls, 1)]
    fullest = max(named, key=len) if form == "dict" else named[0]
    check_names(list(fullest), "input")
    specs = []
    for name in fullest:
        values = [call[name] for call in named if name in call]
        specs.append(_describe("Input", name, values, one_row=True))
    examples = []
    for number, call in enumerate(named, 1):
        if not set(call) <= set(fullest) or (form == "tuple" and len(call) < len(fullest)):
            raise ExampleError(
                f"Example {number} has the inputs {list(call)}, but another example has {list(fullest)}. Use the same "
                "inputs in all examples. If some inputs are optional, write the examples as dicts, and include one "
                "that has every input."
            )
        try:
            tensors = {
                spec.name: cast(_without_index(call[spec.name]), spec) for spec in specs if spec.name in call
            }
        except RequestError as error:
            problem = "cannot be sent to a model" if number == 1 else "does not match the types of example 1"
            raise ExampleError(f"Example {number} {problem}. {error}") from error
        rows = {spec.name for spec in specs if spec.kind in ("text", "bytes")}
        examples.append({n: a.reshape(1) if n in rows and a.ndim == 0 else a for n, a in tensors.items()})
    return GivenInputs(Side(form, tuple(specs)), examples)


def describe_outputs(results: Sequence[Any], rows: int | None) -> Side:
    """Infer the outputs from the spec's results.

    `rows` is the number of rows in the first example, or None if that example has no batch axis.
    """
    first = results[0]
    if first is None:
        raise BuildError(
            "The spec returned None for example 1. Change its `invoke` method or function to return the output, "
            "or to yield it in chunks."
        )
    if isinstance(first, Mapping):
        columns = rows is not None and all(isinstance(v, list) and len(v) == rows for v in first.values())
        form = "dict" if first and (columns or not _is_json(first)) else "single"
    else:
        form = (
            "tuple" if isinstance(first, tuple) else "dict" if dataclasses.is_dataclass(first) else "single"
        )
    try:
        named = [{"output": result} if form == "single" else split(result, form) for result in results]
    except ConversionError as error:
        raise BuildError(f"{error}.") from error
    check_names(list(named[0]), "output")
    specs = [
        _describe("Output", name, [r[name] for r in named if name in r], one_row=False) for name in named[0]
    ]
    if rows is None:  # Without a batch axis, a list is a single JSON value.
        specs = [replace(s, shape=(), labels=()) if s.kind == "json" else s for s in specs]
    return Side(form, tuple(specs))


def _named_inputs(call: Any, form: str, number: int) -> dict[str, Any]:
    if form == "single":
        return {"input": call}
    if not isinstance(call, tuple if form == "tuple" else Mapping):
        raise ExampleError(
            f"Example 1 is a {form}, but example {number} is {show(call)}. Use a {form} for every example."
        )
    return {f"input_{index}": value for index, value in enumerate(call)} if form == "tuple" else dict(call)


def _describe(side: str, name: str, values: Sequence[Any], one_row: bool) -> TensorSpec:
    """Return a tensor spec that fits all of `values`. With `one_row`, a single string is a batch of one row."""
    try:
        found = [_describe_one(name, value, one_row) for value in values if not _is_empty_list(value)]
    except ConversionError as error:
        raise BuildError(f"{side} '{name}' {error}.") from error
    if not found:
        return TensorSpec(name, "BYTES", (), "json")
    spec = found[0]
    if any(other.kind == "json" for other in found):  # For example, only some of the lists are ragged.
        return next(other for other in found if other.kind == "json")
    # If a list contains integers in one example and floats in another, treat it as a list of floats.
    has_fractions = any(other.dtype == "FP64" for other in found)
    return replace(spec, dtype="FP64") if spec.dtype == "INT64" and has_fractions else spec


def _describe_one(name: str, value: Any, one_row: bool) -> TensorSpec:
    if frames.is_frame(value):
        return TensorSpec(name, "BYTES", (-1,), "frame", schema=frames.schema_of(value))
    if kinds.is_image(value):
        return TensorSpec(name, "BYTES", (), "image")
    if isinstance(value, list) and kinds.is_image(value[0]):
        return TensorSpec(name, "BYTES", (-1,), "image")
    if value is None or isinstance(value, Mapping):
        return TensorSpec(name, "BYTES", (), "json")
    try:
        array = as_array(value)
    except ConversionError:
        raise
    except (ValueError, TypeError):  # Lists of unequal length.
        return TensorSpec(name, "BYTES", (-1,), "json")
    dtype, shape = dtype_name(array.dtype), (-1,) * array.ndim
    if dtype is None or dtype == "BF16":
        raise ConversionError(
            f"has the type {array.dtype}, which specs do not support. Convert it to another type, such as float32 "
            "or text"
        )
    if dtype != "BYTES":
        return TensorSpec(name, dtype, shape)
    for kind, types in (("text", str), ("bytes", bytes | bytearray)):
        if all(isinstance(item, types) for item in array.flat):
            return TensorSpec(name, "BYTES", shape or ((-1,) if one_row else ()), kind)
    if array.ndim == 0:
        raise ConversionError(
            f"is {show(value)}, which specs do not support. Convert it to an array, text, bytes, a JSON value, a "
            "pandas DataFrame or a PIL image"
        )
    return TensorSpec(name, "BYTES", (-1,), "json")


def _is_json(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_json, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | numbers.Real | np.bool_)


def _is_columns(call: Mapping[str, Any]) -> bool:
    """Return whether a dict of JSON values represents tensors as lists that all have the same number of rows."""
    are_lists = all(isinstance(value, list) and value for value in call.values())
    if not are_lists or len(set(map(len, call.values()))) != 1:
        return False
    specs = [_describe("Input", name, [value], one_row=True) for name, value in call.items()]
    # A flat list of numbers is not enough evidence, because it could just as well be a field of a JSON record.
    return all(spec.kind != "json" for spec in specs) and any(
        spec.kind or len(spec.shape) > 1 for spec in specs
    )


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value


def _without_index(value: Any) -> Any:
    return value.reset_index(drop=True) if frames.is_frame(value) else value
