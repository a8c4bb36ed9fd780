"""Runs the source model again with different rounding, to find the output values that are sensitive to it.

Some computations amplify rounding errors: the sine of a large number, a sum in which large terms cancel, or the
argmax of two nearly equal scores. No runtime can reproduce such a value exactly. Each framework's adapter changes the
operands of the source model's operations by a few units in the last place. Differences in the output values that move
as a result are allowed as rounding differences.
"""

import logging
from collections.abc import Callable, Iterator
from typing import TypeAlias

import ml_dtypes
import numpy as np

from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, Array, Tensors, is_float

logger = logging.getLogger(__name__)

# A tiny offset that breaks ties between zeros, and between values that some runtimes flush to zero.
TIE_BREAKER = 1e-30


class Rounding:
    """The rounding noise for one run of the source model.

    Each odd-numbered draw is the negative of the draw before it, so that the pair breaks a tie in both directions.

    Attributes:
        seed: The random seed, which is the same for both draws of a pair.
        sign: 1, or -1 for the second draw of a pair.
    """

    def __init__(self, draw: int, min_step: float = 0.0) -> None:
        """`min_step` simulates a less precise type than the one that the source model computes in."""
        self.seed, self.sign = draw // 2, -1 if draw % 2 else 1
        self._min_step = min_step
        self._rng = np.random.default_rng(self.seed)

    def step(self, eps: float) -> float:
        """Return the relative amount by which to change a float whose type has this machine epsilon."""
        return max(eps * (4 if eps < 1e-4 else 1), self._min_step)

    def steps(self) -> Array:
        """Return the signed step for each type in `FLOATS`, for a graph that generates its own noise."""
        return np.array([self.sign * self.step(float(ml_dtypes.finfo(NUMPY_TYPES[t]).eps)) for t in FLOATS])

    def noise(self, shape: tuple[int, ...]) -> Array:
        """Return random values of magnitude about 1.

        They share a common offset, because real rounding errors in a long sum do not cancel out.
        """
        own = self._rng.random(shape, np.float32) * 2 - 1
        return np.asarray(self.sign * (own + np.float32(self._rng.choice((-0.5, 0.5)))))

    def nudged(self, tensors: Tensors) -> Tensors:
        return {name: self._nudge(array) if is_float(array) else array for name, array in tensors.items()}

    def _nudge(self, array: Array) -> Array:
        """Add rounding noise. Like zeros, 1 and -1 are left unchanged, since they may be a mask and are exact."""
        values = array.astype(np.float64)
        moved = values * (
            1 + self.step(float(ml_dtypes.finfo(array.dtype).eps)) * self.noise(array.shape).astype(float)
        )
        with np.errstate(over="ignore"):
            return np.asarray(np.where(np.abs(values) == 1, values, moved)).astype(array.dtype)


# Runs the source model with its internal operations rounded differently.
Rounded: TypeAlias = Callable[[Tensors, Rounding], Tensors]


def rerun_with_rounding(
    source: Run, rounded: Rounded | None, inputs: Tensors, draws: int, min_step: float
) -> Iterator[Tensors]:
    """Yield the source model's outputs, and then its outputs for each draw of rounding noise.

    Yields nothing if there are no float inputs and no way to round inside the model.
    """
    if rounded is None and not any(map(is_float, inputs.values())):
        return
    try:
        yield source(dict(inputs))
    except Exception:
        return
    for draw in range(draws):
        rounding = Rounding(draw, min_step)
        nudged = rounding.nudged(inputs)
        try:
            yield rounded(nudged, rounding) if rounded else source(nudged)
        except Exception:  # The source model accepts only the exact values, so this draw is skipped.
            logger.debug(
                "The source model raised an error when it was run with different rounding", exc_info=True
            )
