"""Learning a spec's tensors from the values that it takes and returns."""

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.arrays import Unfit, as_array, show
from tritonbuild._backends.python.interface import split
from tritonbuild.builder.calls import check_names
from tritonbuild.client.casting import cast
from tritonbuild.errors import BuildError, RequestError
from tritonbuild.repository.dtypes import Tensors, dtype_name
from tritonbuild.repository.signature import TensorSpec


@dataclasses.dataclass(frozen=True)
class Side:
    """A spec's inputs or outputs. `form` says how it holds them: "single", "dict" or "tuple".

    Shapes have only their number of axes right until the calls have been observed.
    """

    form: str
    specs: tuple[TensorSpec, ...]


@dataclasses.dataclass(frozen=True)
class GivenInputs:
    """A spec's inputs, and each example as their tensors."""

    side: Side
    examples: list[Tensors]


def describe_inputs(calls: Sequence[Any]) -> GivenInputs:
    if isinstance(calls[0], GivenInputs):  # From the earlier steps of a pipeline.
        return calls[0]
    first = calls[0]
    if isinstance(first, tuple):
        form = "tuple"
    else:
        form = (
            "dict" if isinstance(first, Mapping) and (not _is_json(first) or _is_columns(first)) else "single"
        )
    named = [_named_inputs(call, form, number) for number, call in enumerate(calls, 1)]
    check_names(list(named[0]), "input")
    specs = []
    for name in named[0]:
        values = [call[name] for call in named if name in call]
        specs.append(_describe("Input", name, values, one_row=True))
    examples = []
    for number, call in enumerate(named, 1):
        if set(call) != set(named[0]):
            raise BuildError(
                f"Example {number} has the inputs {', '.join(call)}, and example 1 has {', '.join(named[0])}."
            )
        try:
            tensors = {spec.name: cast(_without_index(call[spec.name]), spec) for spec in specs}
        except RequestError as error:
            fault = "cannot be sent to a model" if number == 1 else "is not like example 1"
            raise BuildError(f"Example {number} {fault}. {error}") from error
        rows = {spec.name for spec in specs if spec.kind in ("text", "bytes")}
        examples.append({n: a.reshape(1) if n in rows and a.ndim == 0 else a for n, a in tensors.items()})
    return GivenInputs(Side(form, tuple(specs)), examples)


def describe_outputs(results: Sequence[Any], rows: int | None) -> Side:
    """The outputs, from answers to calls of which the first had `rows` rows, or None for no batch axis."""
    first = results[0]
    if first is None:
        raise BuildError("The spec returned None. `invoke` must return its answer, or yield it in pieces.")
    if isinstance(first, Mapping):
        columns = rows is not None and all(isinstance(v, list) and len(v) == rows for v in first.values())
        form = "dict" if first and (columns or not _is_json(first)) else "single"
    else:
        form = (
            "tuple" if isinstance(first, tuple) else "dict" if dataclasses.is_dataclass(first) else "single"
        )
    try:
        named = [{"output": result} if form == "single" else split(result, form) for result in results]
    except Unfit as error:
        raise BuildError(f"{error}.") from error
    check_names(list(named[0]), "output")
    specs = [
        _describe("Output", name, [r[name] for r in named if name in r], one_row=False) for name in named[0]
    ]
    if rows is None:  # Without rows, a list is one JSON value.
        specs = [replace(s, shape=(), labels=()) if s.kind == "json" else s for s in specs]
    return Side(form, tuple(specs))


def _named_inputs(call: Any, form: str, number: int) -> dict[str, Any]:
    if form == "single":
        return {"input": call}
    if not isinstance(call, tuple if form == "tuple" else Mapping):
        raise BuildError(f"Example 1 is a {form}, and example {number} is {show(call)}.")
    return {f"input_{index}": value for index, value in enumerate(call)} if form == "tuple" else dict(call)


def _describe(side: str, name: str, values: Sequence[Any], one_row: bool) -> TensorSpec:
    """One tensor that holds all of `values`. With `one_row`, a lone string is a batch of one."""
    try:
        found = [_describe_one(name, value, one_row) for value in values if not _is_empty_list(value)]
    except Unfit as error:
        raise BuildError(f"{side} '{name}' {error}.") from error
    if not found:
        return TensorSpec(name, "BYTES", (), "json")
    spec = found[0]
    if any(other.kind == "json" for other in found):  # Such as lists that are ragged in only some examples.
        return next(other for other in found if other.kind == "json")
    # A list of whole numbers in one example and of fractions in the next is a list of floats.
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
    except Unfit:
        raise
    except (ValueError, TypeError):  # Lists of unequal length.
        return TensorSpec(name, "BYTES", (-1,), "json")
    dtype, shape = dtype_name(array.dtype), (-1,) * array.ndim
    if dtype is None or dtype == "BF16":
        raise Unfit(f"is {array.dtype}, which a spec cannot carry. Convert it, such as to float32 or to text")
    if dtype != "BYTES":
        return TensorSpec(name, dtype, shape)
    for kind, types in (("text", str), ("bytes", bytes | bytearray)):
        if all(isinstance(item, types) for item in array.flat):
            return TensorSpec(name, "BYTES", shape or ((-1,) if one_row else ()), kind)
    if array.ndim == 0:
        raise Unfit(
            f"is {show(value)}. It must be an array, text, bytes, JSON, a pandas frame or a PIL image"
        )
    return TensorSpec(name, "BYTES", (-1,), "json")


def _is_json(value: Any) -> bool:
    if isinstance(value, Mapping):
        return all(map(_is_json, value.values()))
    if isinstance(value, list | tuple):
        return all(map(_is_json, value))
    return value is None or isinstance(value, str | numbers.Real | np.bool_)


def _is_columns(call: Mapping[str, Any]) -> bool:
    """Whether a dict of JSON values is tensors written as lists, with the same number of rows in each."""
    are_lists = all(isinstance(value, list) and value for value in call.values())
    if not are_lists or len(set(map(len, call.values()))) != 1:
        return False
    specs = [_describe("Input", name, [value], one_row=True) for name, value in call.items()]
    # One flat list of numbers is as likely a field of a record.
    return all(spec.kind != "json" for spec in specs) and any(
        spec.kind or len(spec.shape) > 1 for spec in specs
    )


def _is_empty_list(value: Any) -> bool:
    return isinstance(value, list) and not value


def _without_index(value: Any) -> Any:
    return value.reset_index(drop=True) if frames.is_frame(value) else value
