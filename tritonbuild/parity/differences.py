"""Tallies how the answers of two models differ. Unlike a check, this goes on after the first difference."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild.parity import accuracy
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.outputs import ExpectedOutput, by_element
from tritonbuild.repository.dtypes import Array, dtype_name, is_float

_MAX_FLIPS, _MAX_WORST = 10, 3
_MAX_CHARACTERS = 80


@dataclass(frozen=True)
class Flip:
    """A label that became another one.

    Attributes:
        old: The old label. For scores, it is the index of the highest, as in "class 2".
        new: The new label.
        count: How often that happened.
    """

    old: str
    new: str
    count: int


@dataclass(frozen=True)
class WorstCase:
    """The value that changed most in one request.

    Attributes:
        request: Which request it was, such as "example 1".
        position: The value's index in the output.
        old: The old value, as text.
        new: The new value, as text.
    """

    request: str
    position: str
    old: str
    new: str


@dataclass(frozen=True)
class OutputDiff:
    """How one output differs over all requests.

    Attributes:
        name: The name of the output.
        rows: The number of rows that were compared.
        differing: The number of rows with a value outside the tolerance.
        max_error: The largest absolute difference outside the tolerance, or None if no finite number differs.
        relative_error: For floats, the root mean square of the rows' relative errors. Otherwise None, as
            also when only one side has a NaN or an infinity.
        cosine: For rows of several floats, their mean cosine similarity. Otherwise None.
        flipped: The number of labels that changed.
        flips: The ten most frequent changes of label.
        worst: The three requests with the largest differences.
    """

    name: str
    rows: int
    differing: int
    max_error: float | None
    relative_error: float | None
    cosine: float | None
    flipped: int
    flips: tuple[Flip, ...]
    worst: tuple[WorstCase, ...]


class Tally:
    """Collects the differences in one output.

    `has_rows` says whether its first axis is the batch axis. The fields or columns in `ignored` are not compared.
    """

    def __init__(
        self, name: str, comparator: Comparator, has_rows: bool, ignored: Collection[str] = ()
    ) -> None:
        self._name, self._comparator, self._has_rows = name, comparator, has_rows
        self._ignored = list(ignored)
        self._rows = self._differing = 0
        self._max_error = 0.0
        self._flips: Counter[tuple[str, str]] = Counter()
        self._worst: list[tuple[float, WorstCase]] = []
        self._floats: list[accuracy.Pair] = []

    def add(self, case: Case, expected: ExpectedOutput, actual: Array) -> bool:
        """Compare one response, and return whether it differs."""
        old = expected.array
        rows = len(old) if self._has_rows and old.ndim else 1
        self._rows += rows
        if all(map(is_float, (old, actual))) or {old.dtype.kind, actual.dtype.kind} <= set("iu"):
            # The signature shows a change of width. Here, only values count.
            actual = actual.astype(old.dtype)
        if expected.layout_mismatch(actual):
            self._differing += rows
            layouts = (f"{dtype_name(own.dtype)}{list(own.shape)}" for own in (old, actual))
            self._worst.append((math.inf, WorstCase(case.about, "", *layouts)))
            return True
        errors = self._comparator.excess(expected, actual)
        if self._ignored:
            errors[np.isin(expected.field_of, self._ignored)] = 0
        if is_float(old) and old.size:
            # Values within the tolerance count as equal, so that rounding does not flip a tie.
            changed = np.where(errors > 0, actual, old)
            self._floats.append(accuracy.Pair(case.about, old.astype(np.float64), changed.astype(np.float64)))
        if not errors.any():
            return False
        self._differing += int(by_element(expected, errors).reshape(rows, -1).any(axis=1).sum())
        self._max_error = max(self._max_error, float(np.max(errors, initial=0.0, where=np.isfinite(errors))))
        [(position, before, after)] = expected.values([int(errors.argmax())], actual)
        self._worst.append(
            (float(errors.max()), WorstCase(case.about, position, _shown(before), _shown(after)))
        )
        if self._comparator.policy.kinds.get(self._name) not in ("bytes", "image"):
            labels = expected.values(np.flatnonzero((errors > 0) & ~expected.floats).tolist(), actual)
            # A field that was removed, or a list of another length, is not a label that flipped.
            self._flips.update(
                (_shown(a), _shown(b)) for _, a, b in labels if b is not None and type(a) is not tuple
            )
        return True

    def result(self) -> OutputDiff:
        relative, cosine = None, None
        flips = self._flips
        if self._differing and self._floats:
            pairs = list(map(_finite, self._floats))
            if all(
                np.array_equal(np.isfinite(own.expected), np.isfinite(own.actual)) for own in self._floats
            ):
                relative, cosine = accuracy.closeness(pairs)
            flips = flips + _top_class_flips(pairs) if accuracy.are_scores(self._name, pairs) else flips
        worst = sorted(self._worst, key=lambda entry: -entry[0])[:_MAX_WORST]
        return OutputDiff(
            self._name,
            self._rows,
            self._differing,
            self._max_error or None,
            relative if relative is not None and math.isfinite(relative) else None,
            cosine if cosine is not None and math.isfinite(cosine) else None,
            flips.total(),
            tuple(Flip(*labels, count) for labels, count in flips.most_common(_MAX_FLIPS)),
            tuple(case for _, case in worst),
        )


def _finite(pair: accuracy.Pair) -> accuracy.Pair:
    both = np.isfinite(pair.expected) & np.isfinite(pair.actual)
    return accuracy.Pair(pair.about, np.where(both, pair.expected, 0.0), np.where(both, pair.actual, 0.0))


def _top_class_flips(pairs: list[accuracy.Pair]) -> Counter[tuple[str, str]]:
    flips: Counter[tuple[str, str]] = Counter()
    for pair in (own for own in pairs if own.expected.ndim > 1):
        classes = zip(pair.expected.argmax(-1).flat, pair.actual.argmax(-1).flat, strict=True)
        flips.update((f"class {old}", f"class {new}") for old, new in classes if old != new)
    return flips


def _shown(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.7g}"
    if isinstance(value, tuple):  # The length of a JSON list, or the keys of an object.
        text = " ".join([value[0], *map(repr, value[1:])])
    else:
        text = repr(value.decode(errors="backslashreplace") if isinstance(value, bytes) else value)
    return text if len(text) <= _MAX_CHARACTERS else f"{text[:_MAX_CHARACTERS]}..."
