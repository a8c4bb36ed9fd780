"""Asking the source again with other rounding, to see which of its answers depend on that.

Some models magnify rounding: a sine of a large number, a column in which large terms cancel, the best of two
nearly equal scores. No runtime can repeat such a value exactly. Each framework's adapter moves the operands of
the source's own operations by a few units in the last place, and the values that move with them are excused.
"""

import logging
from collections.abc import Callable, Iterator
from typing import TypeAlias

import ml_dtypes
import numpy as np

from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, Array, Tensors, is_float

logger = logging.getLogger(__name__)

# Breaks a tie between zeros, and between values that one runtime flushes to zero.
TIE_BREAKER = 1e-30


class Rounding:
    """The noise for one run. Each odd draw mirrors the one before, so that a pair tips a tie both ways.

    Attributes:
        seed: The same for both draws of a pair.
        sign: 1, or -1 for the mirrored draw.
    """

    def __init__(self, draw: int, least_step: float = 0.0) -> None:
        """`least_step` imitates a coarser type than the one that the source computes in."""
        self.seed, self.sign = draw // 2, -1 if draw % 2 else 1
        self._least_step = least_step
        self._rng = np.random.default_rng(self.seed)

    def step(self, eps: float) -> float:
        """How far to move a float whose type has this epsilon, relative to its size."""
        return max(eps * (4 if eps < 1e-4 else 1), self._least_step)

    def steps(self) -> Array:
        """The signed step for each of `FLOATS`, for a graph that makes its own noise."""
        return np.array([self.sign * self.step(float(ml_dtypes.finfo(NUMPY_TYPES[t]).eps)) for t in FLOATS])

    def noise(self, shape: tuple[int, ...]) -> Array:
        """Values of about 1 in size. They share a part, since errors in a long sum do not cancel out."""
        own = self._rng.random(shape, np.float32) * 2 - 1
        return np.asarray(self.sign * (own + np.float32(self._rng.choice((-0.5, 0.5)))))

    def nudged(self, tensors: Tensors) -> Tensors:
        return {name: self._nudge(array) if is_float(array) else array for name, array in tensors.items()}

    def _nudge(self, array: Array) -> Array:
        """Ones stay as they are, like zeros: they may be a mask, which no rounding changes."""
        values = array.astype(np.float64)
        moved = values * (
            1 + self.step(float(ml_dtypes.finfo(array.dtype).eps)) * self.noise(array.shape).astype(float)
        )
        with np.errstate(over="ignore"):
            return np.asarray(np.where(np.abs(values) == 1, values, moved)).astype(array.dtype)


# The source, with the operations inside it rounded differently.
Rounded: TypeAlias = Callable[[Tensors, Rounding], Tensors]


def redrawn(
    source: Run, rounded: Rounded | None, inputs: Tensors, draws: int, least_step: float
) -> Iterator[Tensors]:
    """The source's answer, and then its answers under other rounding. Nothing where there is nothing to round."""
    if rounded is None and not any(map(is_float, inputs.values())):
        return
    try:
        yield source(dict(inputs))
    except Exception:
        return
    for draw in range(draws):
        rounding = Rounding(draw, least_step)
        nudged = rounding.nudged(inputs)
        try:
            yield rounded(nudged, rounding) if rounded else source(nudged)
        except Exception:  # It takes only the exact values, so this draw shows nothing.
            logger.debug("The source fails under other rounding", exc_info=True)
