"""One output of the source, taken apart into the values that are compared one by one."""

import json
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.arrays import Unfit, object_array
from tritonbuild.parity.scales import column_scales, scales_for
from tritonbuild.repository.dtypes import Array, Tensors, dtype_name, is_float

_LONGEST_ROW = 64  # In a longer JSON list of numbers, the items are taken for values of one field.
_ABSENT = object()


class Answer:
    """Text, bytes or images, each of which is one exact value. Subclasses hold other values.

    Attributes:
        float_type: The type whose rounding its floats may show, or None if it has no floats.
        floats: Whether each value is a float.
        numbers: Each value as a float, and 0 for one that is not a number.
    """

    def __init__(self, name: str, array: Array, kind: str | None) -> None:
        self.name, self.array, self._kind = name, array, kind
        self.float_type: str | None = None
        self.floats: Array = np.array(False)
        self.numbers: Array = np.broadcast_to(0.0, array.shape)

    def misfit(self, actual: Array | None) -> str | None:
        """Why the values of `actual` cannot be paired with these."""
        if actual is None:
            return f"output '{self.name}' of shape {list(self.array.shape)} is missing"
        if (actual.shape, actual.dtype) == (self.array.shape, self.array.dtype):
            return None
        got, wanted = (f"{dtype_name(a.dtype)}{list(a.shape)}" for a in (actual, self.array))
        return f"output '{self.name}' is {got} where {wanted} is expected"

    def errors(self, actual: Array) -> Array:
        """How far each value is off: infinite for other text, and NaN where only one side is finite."""
        same = [self._same(*pair) for pair in zip(self.array.flat, actual.flat, strict=True)]
        return np.where(same, 0.0, math.inf).reshape(self.array.shape)

    def fields(self) -> Tensors:
        """The floats, by the name under which their scales are kept."""
        return {}

    def scales(self, usual: Mapping[str, Array]) -> Array:
        """The scale of each value's column or field."""
        return np.array(0.0)

    def describe(self, index: int, actual: Array) -> str:
        got, wanted = (repr(array.flat[index][:120]) for array in (actual, self.array))
        return f"has {got} where {wanted} is expected at {_position(index, self.array)}"

    def _same(self, left: bytes, right: bytes) -> bool:
        if left == right or self._kind != "image":
            return left == right
        try:  # Two libraries may write one image differently.
            one, other = (kinds.decode(object_array([item], ()), "image") for item in (left, right))
        except Unfit:
            return False
        return (one.mode, one.size) == (other.mode, other.size) and np.allclose(one, other, rtol=0, atol=1)


class _Numbers(Answer):
    """A tensor of floats, integers or booleans."""

    def __init__(self, name: str, array: Array) -> None:
        super().__init__(name, array, None)
        self.float_type = dtype_name(array.dtype) if is_float(array) else None
        self.floats = np.array(is_float(array))
        self.numbers = array.astype(np.float64)

    def errors(self, actual: Array) -> Array:
        if self.float_type:
            return _float_errors(self.numbers, actual.astype(np.float64))
        # Integers past 2**53 can differ and still be equal as floats.
        distance = np.maximum(np.abs(self.numbers - actual.astype(np.float64)), 1.0)
        return np.where(self.array == actual, 0.0, distance)

    def fields(self) -> Tensors:
        return {self.name: self.array} if self.float_type else {}

    def scales(self, usual: Mapping[str, Array]) -> Array:
        return scales_for(self.array, usual.get(self.name)) if self.float_type else np.array(0.0)

    def describe(self, index: int, actual: Array) -> str:
        got, wanted = (array.flat[index] for array in (actual, self.array))
        got, wanted = (float(got), float(wanted)) if self.float_type else (int(got), int(wanted))
        return _off(got, wanted, str(_position(index, self.array)))


class _Records(Answer):
    """JSON values or a frame's rows. The values are their leaves, and the outline of each list and object."""

    def __init__(self, name: str, array: Array) -> None:
        super().__init__(name, array, None)
        found = list(_leaves(array))
        self._places = [place for place, _, _ in found]
        self._values = [value for _, _, value in found]
        self._members: dict[str, list[int]] = defaultdict(list)
        for index, (_, field, value) in enumerate(found):
            if isinstance(value, float):
                self._members[f"{name}{field}"].append(index)
        self.float_type = "FP32"  # JSON does not say in which type a number was computed.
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
            return _off(got, wanted, self._places[index])
        found = "nothing" if got is _ABSENT else repr(got)[:120]
        return f"has {found} where {repr(wanted)[:120]} is expected at {self._places[index]}"

    def rows(self, flags: Array) -> Array:
        """Whether each element of the tensor has a value that is flagged."""
        starts = [index for index, place in enumerate(self._places) if place.count("[") == 1]
        return np.logical_or.reduceat(flags, starts).reshape(self.array.shape) if starts else flags

    def _paired(self, actual: Array) -> list[Any]:
        found = {place: value for place, _, value in _leaves(actual)}
        return [found.get(place, _ABSENT) for place in self._places]


def answer_of(name: str, array: Array, kind: str | None) -> Answer:
    if array.dtype.kind != "O":
        return _Numbers(name, array)
    return _Records(name, array) if kind in ("json", "frame") else Answer(name, array, kind)


def by_element(answer: Answer, flags: Array) -> Array:
    """Flags on an answer's values as flags on its tensor's elements, each of which may hold many values."""
    return answer.rows(flags) if isinstance(answer, _Records) else flags


def usual_scales(answers: Sequence[Answer]) -> Tensors:
    """The scale of each column and JSON field in these answers."""
    samples: dict[str, list[Array]] = defaultdict(list)
    for answer in answers:
        for field, values in answer.fields().items():
            samples[field].append(values)
    records = {field for a in answers if isinstance(a, _Records) for field in a.fields()}
    return {
        field: column_scales([np.concatenate(own)] if field in records else own)
        for field, own in samples.items()
    }


def _leaves(array: Array) -> Iterator[tuple[str, str, Any]]:
    """Each value with its place, and with its field: the place without the indices that count records."""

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
    """A gap in one row makes floats of a frame's integers, which changes no other row's value."""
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


def _off(got: float, wanted: float, place: str) -> str:
    form = ".7g" if isinstance(wanted, float) else "d"
    if not math.isfinite(got - wanted):
        return f"has {got:{form}} where {wanted:{form}} is expected at {place}"
    return (
        f"is off by up to {abs(got - wanted):.3g}: {got:{form}} where {wanted:{form}} is expected at {place}"
    )


def _position(flat: int, array: Array) -> list[int]:
    return [int(i) for i in np.unravel_index(flat, array.shape)] if array.ndim else []
