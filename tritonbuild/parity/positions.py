"""Integer inputs that say where the values of another input end or start. Random ones would be invalid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritonbuild.repository.dtypes import Array, Tensors

ALL_SHORTER, UNSORTED = "shorter lengths", "lengths in any order"


@dataclass(frozen=True)
class Lengths:
    """The length of each row along an axis of the input `of`."""

    of: str
    axis: int

    def make(self, call: Tensors, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        """By default as in a padded batch that is sorted, which is what the strictest models take."""
        full = call[self.of].shape[self.axis]
        longest = max(1, full - 1) if style == ALL_SHORTER else full
        lengths = np.sort(rng.integers(1, longest, shape[0], endpoint=True))[::-1]
        lengths[0] = longest
        return (lengths[::-1] if style == UNSORTED else lengths).reshape(shape)

    def fit(self, call: Tensors, own: Array) -> Array:
        return np.minimum(own.astype(np.int64), call[self.of].shape[self.axis])


@dataclass(frozen=True)
class Offsets:
    """Where each group starts in the flat input `of`. With `has_end`, the last is where the last group ends."""

    of: str
    has_end: bool

    def make(self, call: Tensors, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        return self.fit(call, rng.integers(len(call[self.of]), size=shape))

    def fit(self, call: Tensors, own: Array) -> Array:
        offsets = np.sort(np.minimum(own.astype(np.int64), len(call[self.of])))
        offsets[0] = 0
        if self.has_end:
            offsets[-1] = len(call[self.of])
        return offsets


def find_positions(name: str, calls: Sequence[Tensors]) -> Lengths | Offsets | None:
    """What an integer input looks like in the examples, if it is either."""
    own = [call[name] for call in calls]
    if not all(array.ndim and array.size == len(array) for array in own):
        return None
    for other in (other for other in calls[0] if other != name):
        for axis in range(calls[0][other].ndim):
            spare = [call[other].shape[axis] - int(call[name].max()) for call in calls]
            if min(spare) < 0:
                continue
            if axis and min(array.min() for array in own) > 0 and (min(spare) == 0 or "len" in name.lower()):
                return Lengths(other, axis)
            is_grouped = not axis and any(len(call[other]) != len(call[name]) for call in calls)
            if is_grouped and all(a.ndim == 1 and a[0] == 0 and (a[1:] >= a[:-1]).all() for a in own):
                return Offsets(other, has_end=max(spare) == 0)
    return None
