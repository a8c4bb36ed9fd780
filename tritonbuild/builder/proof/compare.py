"""Whether two answers are the same, within what their type's rounding explains."""

import copy
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, astuple, dataclass
from typing import TypeAlias

import numpy as np

from tritonbuild._backends.python import kinds, nesting
from tritonbuild._backends.python.arrays import object_array
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import FLOATS, Array, Tensors, dtype_name, is_float

# rtol, and atol as a share of the output's largest value. A sum's rounding error follows the size of its
# terms, so a value near zero may be as far off as the large values beside it.
_DEFAULTS = {"BF16": (4e-2, 4e-2), "FP16": (1e-2, 5e-3), "FP32": (1e-4, 5e-5), "FP64": (1e-6, 1e-7)}


@dataclass(frozen=True)
class Tolerance:
    """An element passes when `|built - source| <= atol + rtol * |source|`. None keeps a part's default.

    An infinite `atol` leaves an output out of the comparison, even one of text. The other fields are the
    limits for a model of reduced precision, to which `rtol` and `atol` apply only where they are set.

    Attributes:
        relative_error: The most that rows may be off, each as a share of its length, in root mean square.
        cosine: The least mean cosine between a row and the source's.
        top1: The least share of rows with the source's highest score, or of labels that equal the source's.
    """

    rtol: float | None = None
    atol: float | None = None
    _: KW_ONLY
    relative_error: float | None = None
    cosine: float | None = None
    top1: float | None = None

    def __post_init__(self) -> None:
        for value in astuple(self):
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise BuildError(f"A tolerance must be a number, 0 or more. Got {value!r}.")
        if max(self.cosine or 0, self.top1 or 0) > 1:
            raise BuildError("The limits for cosine and top1 are between 0 and 1, as in 0.99.")


# One for all outputs, or one for each output that it names.
Tolerances: TypeAlias = Tolerance | Mapping[str, Tolerance] | None


@dataclass(frozen=True)
class Difference:
    """How one output differs from the source's.

    Attributes:
        largest: The largest absolute error. Infinite where the two cannot be subtracted.
        outside: The number of elements outside the tolerance.
        detail: In words, where there are any.
    """

    output: str
    largest: float
    outside: int
    detail: str = ""


class Comparer:
    """Compares answers under the user's tolerances, or under defaults that suit each output."""

    def __init__(
        self,
        tolerance: Tolerances,
        answers: Sequence[Tensors],
        precision: str,
        kinds: Mapping[str, str | None],
    ) -> None:
        """`answers` are the source's on the examples; `precision` is the coarsest float that it computes in."""
        names = list(answers[0])
        given = dict.fromkeys(names, tolerance) if isinstance(tolerance, Tolerance) else tolerance or {}
        if not isinstance(given, Mapping) or not all(isinstance(t, Tolerance) for t in given.values()):
            raise BuildError(
                f"tolerance must be a Tolerance, or a dict of them by output. Got {tolerance!r}."
            )
        for name in given.keys() - set(names):
            raise BuildError(f"tolerance names the output {name!r}, but the outputs are: {', '.join(names)}.")
        self._given = given
        self._kinds = kinds
        self._precision = precision
        self._scale = {name: max(magnitude(answer[name]) for answer in answers) for name in names}

    def is_default(self, name: str) -> bool:
        own = self._given.get(name, Tolerance())
        return own.rtol is None and own.atol is None

    def coarsened(self) -> "Comparer":
        """This one with the defaults of the coarsest float type."""
        coarse = copy.copy(self)
        coarse._precision = FLOATS[0]
        return coarse

    def is_ignored(self, name: str) -> bool:
        return self._given.get(name, Tolerance()).atol == math.inf

    def bounds(self, name: str, expected: Array) -> tuple[float, float]:
        """The rtol and atol for this answer."""
        rtol = atol = 0.0
        if is_float(expected):
            rtol, share = _DEFAULTS[coarsest([dtype_name(expected.dtype), self._precision])]
            atol = share * max(self._scale[name], magnitude(expected))
        own = self._given.get(name, Tolerance())
        return rtol if own.rtol is None else own.rtol, atol if own.atol is None else own.atol

    def differences(self, expected: Tensors, actual: Tensors) -> list[Difference]:
        return [self.difference(name, array, actual.get(name)) for name, array in expected.items()]

    def difference(self, name: str, expected: Array, actual: Array | None) -> Difference:
        subject = f"output '{name}' of shape {list(expected.shape)}"
        if self.is_ignored(name):
            return Difference(name, 0.0, 0)
        if actual is None:
            return Difference(name, math.inf, 1, f"{subject} is missing")
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            got, wanted = (f"{dtype_name(a.dtype)}{list(a.shape)}" for a in (actual, expected))
            return Difference(name, math.inf, 1, f"output '{name}' is {got} where {wanted} is expected")
        if expected.dtype.kind == "O":
            return self._text_difference(name, subject, expected, actual)
        rtol, atol = self.bounds(name, expected)
        left, right = expected.astype(np.float64).ravel(), actual.astype(np.float64).ravel()
        same = (expected == actual).ravel() | (np.isnan(left) & np.isnan(right))
        with np.errstate(invalid="ignore"):
            error = np.where(same, 0.0, np.nan_to_num(np.abs(left - right), nan=math.inf, posinf=math.inf))
            if not is_float(expected):  # Integers past 2**53 can differ and still be equal as floats.
                error = np.where(same, 0.0, np.maximum(error, 1.0))
            outside = ~same & (np.isinf(error) | (error > atol + rtol * np.abs(left)))
        largest = float(error.max(initial=0.0))
        if not outside.any():
            return Difference(name, largest, 0)
        worst = int(np.where(outside, error, -1.0).argmax())
        detail = (
            f"{subject} is off by up to {error[worst]:.3g}: {right[worst]:.7g} where {left[worst]:.7g} is "
            f"expected at {_index(worst, expected)}, with {outside.sum()} of {outside.size} values outside "
            f"rtol {rtol:.2g} and atol {atol:.2g}"
        )
        return Difference(name, largest, int(outside.sum()), detail)

    def _text_difference(self, name: str, subject: str, expected: Array, actual: Array) -> Difference:
        wrong = [
            i
            for i, (left, right) in enumerate(zip(expected.flat, actual.flat, strict=True))
            if not self._same_item(name, left, right)
        ]
        if not wrong:
            return Difference(name, 0.0, 0)
        got, wanted = (repr(array.flat[wrong[0]][:120]) for array in (actual, expected))
        detail = f"{subject} has {got} where {wanted} is expected at {_index(wrong[0], expected)}"
        return Difference(name, math.inf, len(wrong), detail)

    def _same_item(self, name: str, left: bytes, right: bytes) -> bool:
        """Numbers in JSON may differ by rounding, and two libraries may write one image differently."""
        kind = self._kinds.get(name)
        if left == right or kind not in ("json", "frame", "image"):
            return left == right
        if kind == "image":
            one, other = (kinds.decode(object_array([item], ()), kind) for item in (left, right))
            return (one.mode, one.size) == (other.mode, other.size) and np.allclose(
                one, other, rtol=0, atol=1
            )
        expected, actual = (dict(nesting.leaves(json.loads(item), lambda _: False)) for item in (left, right))
        floats = [path for path, value in expected.items() if isinstance(value, float)]
        if expected.keys() != actual.keys() or any(not isinstance(actual[path], float) for path in floats):
            return False
        numbers = [np.array([side.pop(path) for path in floats], np.float32) for side in (expected, actual)]
        rtol, atol = self.bounds(name, numbers[0])
        return expected == actual and np.allclose(numbers[1], numbers[0], rtol, atol, equal_nan=True)


def coarsest(dtypes: Iterable[str | None]) -> str:
    """The least precise float type among these, or FP64 where there is none."""
    return min((dtype for dtype in dtypes if dtype in FLOATS), key=FLOATS.index, default="FP64")


def magnitude(array: Array) -> float:
    """The largest value, leaving out those that stand for infinity, as a masked logit of -1e9 does."""
    if not is_float(array):
        return 0.0
    values = np.abs(array.astype(np.float64).ravel())
    values = values[np.isfinite(values)]
    largest = float(values.max(initial=0.0))
    if largest >= 1e4:
        ordinary = values[values < largest / 100]
        if ordinary.any() and np.all(values[values >= largest / 100] >= largest * 0.99):
            return float(ordinary.max())
    return largest


def _index(flat: int, array: Array) -> list[int]:
    return [int(i) for i in np.unravel_index(flat, array.shape)] if array.ndim else []
