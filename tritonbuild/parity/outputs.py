"""Splits one output of the source model into the individual values that are compared."""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.arrays import ConversionError, object_array
from tritonbuild.parity.scales import column_scales, scales_for
from tritonbuild.repository.dtypes import Array, Tensors, dtype_name, is_float

_LONGEST_ROW = 64  # The items of a longer JSON list are treated as values of one field, not as columns.
_ABSENT = object()


class ExpectedOutput:
    """An output of text, bytes or images, in which each element is compared as a whole.

    Subclasses handle numeric and JSON outputs.

    Attributes:
        float_type: The float type whose rounding errors the output may contain, or None if it has no floats.
        floats: Whether each value is a float.
        numbers: Each value as a float, with 0 for values that are not numbers.
        field_of: For JSON and DataFrames, the field or column of each value. Otherwise an empty name.
    """

    def __init__(self, name: str, array: Array, kind: str | None) -> None:
        self.name, self.array, self._kind = name, array, kind
        self.float_type: str | None = None
        self.floats: Array = np.array(False)
        self.numbers: Array = np.broadcast_to(0.0, array.shape)
        self.field_of: Array = np.broadcast_to("", array.shape)

    def layout_mismatch(self, actual: Array | None) -> str | None:
        """Describe the problem if `actual` is missing or has a different type or shape. Otherwise return None."""
        if actual is None:
            return f"output '{self.name}' is missing, but a tensor of shape {list(self.array.shape)} was expected"
        if (actual.shape, actual.dtype) == (self.array.shape, self.array.dtype):
            return None
        got, wanted = (f"{dtype_name(a.dtype)}{list(a.shape)}" for a in (actual, self.array))
        return f"output '{self.name}' has the type and shape {got}, but {wanted} was expected"

    def errors(self, actual: Array) -> Array:
        """Return each value's absolute error: infinity if text differs, and NaN if only one side is finite."""
        same = [self._same(*pair) for pair in zip(self.array.flat, actual.flat, strict=True)]
        return np.where(same, 0.0, math.inf).reshape(self.array.shape)

    def fields(self) -> Tensors:
        """Return the output's floats, keyed by the name under which their scales are stored."""
        return {}

    def scales(self, usual: Mapping[str, Array]) -> Array:
        """Return the scale (usual magnitude) of each value's column or JSON field."""
        return np.array(0.0)

    def describe(self, index: int, actual: Array) -> str:
        got, wanted = (repr(array.flat[index][:120]) for array in (actual, self.array))
        return f"is {got} at index {_position(index, self.array)}, but {wanted} was expected"

    def values(self, indices: Sequence[int], actual: Array) -> list[tuple[str, Any, Any]]:
        """Return the position, the expected value and the actual value at each index of `errors`."""
        return [(str(_position(i, self.array)), self.array.item(i), actual.item(i)) for i in indices]

    def has_values_outside(self, fields: Collection[str]) -> bool:
        """Whether anything but the output's structure is left to compare without these fields."""
        return not fields

    def _same(self, left: bytes, right: bytes) -> bool:
        if left == right or self._kind != "image":
            return left == right
        try:  # Two libraries may encode the same image as different bytes.
            one, other = (kinds.decode(object_array([item], ()), "image") for item in (left, right))
        except ConversionError:
            return False
        return (one.mode, one.size) == (other.mode, other.size) and np.allclose(one, other, rtol=0, atol=1)


class _Numbers(ExpectedOutput):
    """A tensor of floats, integers or booleans."""

    def __init__(self, name: str, array: Array) -> None:
        super().__init__(name, array, None)
        self.float_type = dtype_name(array.dtype) if is_float(array) else None
        self.floats = np.array(is_float(array))
        self.numbers = array.astype(np.float64)

    def errors(self, actual: Array) -> Array:
        if self.float_type:
            return _float_errors(self.numbers, actual.astype(np.float64))
        # Integers above 2**53 can differ and still be equal when converted to floats.
        distance = np.maximum(np.abs(self.numbers - actual.astype(np.float64)), 1.0)
        return np.where(self.array == actual, 0.0, distance)

    def fields(self) -> Tensors:
        return {self.name: self.array} if self.float_type else {}

    def scales(self, usual: Mapping[str, Array]) -> Array:
        return scales_for(self.array, usual.get(self.name)) if self.float_type else np.array(0.0)

    def describe(self, index: int, actual: Array) -> str:
        got, wanted = (array.flat[index] for array in (actual, self.array))
        got, wanted = (float(got), float(wanted)) if self.float_type else (int(got), int(wanted))
        return _describe_difference(got, wanted, str(_position(index, self.array)))


class _Records(ExpectedOutput):
    """An output of JSON values or DataFrame rows.

    The compared values are the leaves, the length of each list and the keys of each object.
    """

    def __init__(self, name: str, array: Array) -> None:
        super().__init__(name, array, None)
        found = list(_leaves(array))
        self._places = [place for place, _, _ in found]
        self._values = [value for _, _, value in found]
        self._members: dict[str, list[int]] = defaultdict(list)
        for index, (_, field, value) in enumerate(found):
            if isinstance(value, float):
                self._members[f"{name}{field}"].append(index)
        self.field_of = np.array([field for _, field, _ in found], str)
        self.float_type = "FP32"  # JSON does not record the type in which a number was computed.
        self.floats = np.array([isinstance(value, float) for value in self._values], bool)
        self.numbers = np.array([value if isinstance(value, float) else 0.0 for value in self._values])

    def errors(self, actual: Array) -> Array:
        errors = np.zeros(len(self._values))
        if np.array_equal(actual, self.array):
            return errors
        for index, (wanted, got) in enumerate(zip(self._values, self._paired(actual), strict=True)):
            if isinstance(wanted, float) and isinstance(got, float):
                errors[index] = _float_errors(np.array(wanted), np.array(got))
            elif wanted != got or isinstance(wanted, bool) != isinstance(got, bool):
                errors[index] = math.inf
        return errors

    def fields(self) -> Tensors:
        return {field: self.numbers[members] for field, members in self._members.items()}

    def scales(self, usual: Mapping[str, Array]) -> Array:
        scales = np.zeros(len(self._values))
        for field, members in self._members.items():
            scales[members] = scales_for(self.numbers[members], usual.get(field))
        return scales

    def describe(self, index: int, actual: Array) -> str:
        wanted, got = self._values[index], self._paired(actual)[index]
        if isinstance(wanted, float) and isinstance(got, float):
            return _describe_difference(got, wanted, self._places[index])
        found = "no value" if got is _ABSENT else repr(got)[:120]
        return f"has {found} at {self._places[index]}, but {repr(wanted)[:120]} was expected"

    def values(self, indices: Sequence[int], actual: Array) -> list[tuple[str, Any, Any]]:
        paired = [None if value is _ABSENT else value for value in self._paired(actual)]
        return [(self._places[i], self._values[i], paired[i]) for i in indices]

    def has_values_outside(self, fields: Collection[str]) -> bool:
        values = zip(self.field_of, self._values, strict=True)
        return any(field not in fields and not isinstance(value, tuple) for field, value in values)

    def rows(self, flags: Array) -> Array:
        """Return, for each element of the tensor, whether any of its values is flagged, or their largest error."""
        starts = [index for index, place in enumerate(self._places) if place.count("[") == 1]
        return np.maximum.reduceat(flags, starts).reshape(self.array.shape) if starts else flags

    def _paired(self, actual: Array) -> list[Any]:
        found = {place: value for place, _, value in _leaves(actual)}
        return [found.get(place, _ABSENT) for place in self._places]


def expected_output(name: str, array: Array, kind: str | None) -> ExpectedOutput:
    if array.dtype.kind != "O":
        return _Numbers(name, array)
    return _Records(name, array) if kind in ("json", "frame") else ExpectedOutput(name, array, kind)


def by_element(output: ExpectedOutput, flags: Array) -> Array:
    """Convert flags on an output's values to flags on its tensor elements. A JSON element has many values."""
    return output.rows(flags) if isinstance(output, _Records) else flags


def usual_scales(outputs: Sequence[ExpectedOutput]) -> Tensors:
    """Return the scale (usual magnitude) of each column and JSON field in these outputs."""
    samples: dict[str, list[Array]] = defaultdict(list)
    for output in outputs:
        for field, values in output.fields().items():
            samples[field].append(values)
    records = {field for a in outputs if isinstance(a, _Records) for field in a.fields()}
    return {
        field: column_scales([np.concatenate(own)] if field in records else own)
        for field, own in samples.items()
    }


def _leaves(array: Array) -> Iterator[tuple[str, str, Any]]:
    """Yield the path, field and value of everything to compare. A field is a path without its record indices."""

    def walk(value: Any, place: str, field: str) -> Iterator[tuple[str, str, Any]]:
        if isinstance(value, dict):
            yield place, field, ("an object with the keys", *sorted(value))
            for key, item in value.items():
                yield from walk(item, f"{place}[{key!r}]", f"{field}[{key!r}]")
        elif isinstance(value, list):
            yield place, field, ("a list of length", len(value))
            for index, item in enumerate(value):
                is_column = len(value) <= _LONGEST_ROW and not isinstance(item, dict | list)
                yield from walk(item, f"{place}[{index}]", f"{field}[{index if is_column else ''}]")
        else:
            yield place, field, value

    for row, item in enumerate(array.flat):
        try:
            value = _without_widening(json.loads(item))
        except ValueError:
            value = item
        yield from walk(value, f"[{row}]", "[]")


def _without_widening(row: Any) -> Any:
    """Remove the notes on column types from a DataFrame row, except for categories.

    A missing value in one row turns an integer column into floats in every row. That must not count as a change in
    the other rows' values.
    """
    if isinstance(row, dict) and isinstance(notes := row.get(frames.NOTES), dict):
        kept = {
            name: note
            for name, note in notes.items()
            if list(note) != ["type"] or note["type"][0] == "category"
        }
        return {**row, frames.NOTES: kept} if kept else {k: v for k, v in row.items() if k != frames.NOTES}
    return row


def _float_errors(expected: Array, actual: Array) -> Array:
    same = (expected == actual) | (np.isnan(expected) & np.isnan(actual))
    with np.errstate(invalid="ignore", over="ignore"):
        distance = np.abs(expected - actual)
    return np.where(same, 0.0, np.where(np.isfinite(distance), distance, math.nan))


def _describe_difference(got: float, wanted: float, place: str) -> str:
    form = ".7g" if isinstance(wanted, float) else "d"
    text = f"is {got:{form}} at index {place}, but {wanted:{form}} was expected"
    return f"{text} (a difference of {abs(got - wanted):.3g})" if math.isfinite(got - wanted) else text


def _position(flat: int, array: Array) -> list[int]:
    return [int(i) for i in np.unravel_index(flat, array.shape)] if array.ndim else []
