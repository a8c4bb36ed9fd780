"""Integer inputs that contain lengths or offsets into another input. Random values would be invalid for them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritonbuild.repository.dtypes import Array, Tensors

ALL_SHORTER, UNSORTED = "shorter lengths", "lengths in any order"


@dataclass(frozen=True)
class Lengths:
    """An input that contains the length of each row along `axis` of the input named `of`."""

    of: str
    axis: int

    def make(self, request: Tensors, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        """Generate lengths. By default they describe a padded batch sorted longest first, as some models require."""
        full = request[self.of].shape[self.axis]
        longest = max(1, full - 1) if style == ALL_SHORTER else full
        lengths = np.sort(rng.integers(1, longest, shape[0], endpoint=True))[::-1]
        lengths[0] = longest
        return (lengths[::-1] if style == UNSORTED else lengths).reshape(shape)

    def fit(self, request: Tensors, own: Array) -> Array:
        return np.minimum(own.astype(np.int64), request[self.of].shape[self.axis])


@dataclass(frozen=True)
class Offsets:
    """An input that contains the start of each group in the flat input named `of`.

    If `has_end` is true, the last offset is the end of the last group.
    """

    of: str
    has_end: bool

    def make(self, request: Tensors, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        return self.fit(request, rng.integers(len(request[self.of]), size=shape))

    def fit(self, request: Tensors, own: Array) -> Array:
        offsets = np.sort(np.minimum(own.astype(np.int64), len(request[self.of])))
        offsets[0] = 0
        if self.has_end:
            offsets[-1] = len(request[self.of])
        return offsets


def find_positions(name: str, requests: Sequence[Tensors]) -> Lengths | Offsets | None:
    """Detect from the examples whether an integer input contains lengths or offsets. Return None if neither."""
    own = [request[name] for request in requests]
    if not all(array.ndim and array.size == len(array) for array in own):
        return None
    for other in (other for other in requests[0] if other != name):
        for axis in range(requests[0][other].ndim):
            spare = [request[other].shape[axis] - int(request[name].max()) for request in requests]
            if min(spare) < 0:
                continue
            if axis and min(array.min() for array in own) > 0 and (min(spare) == 0 or "len" in name.lower()):
                return Lengths(other, axis)
            is_grouped = not axis and any(len(request[other]) != len(request[name]) for request in requests)
            if is_grouped and all(a.ndim == 1 and a[0] == 0 and (a[1:] >= a[:-1]).all() for a in own):
                return Offsets(other, has_end=max(spare) == 0)
    return None
