"""Probes that are derived from the examples.

Random inputs are not enough for a model such as an object detector, which finds nothing in noise.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Origin
from tritonbuild.parity.evidence import row_keys
from tritonbuild.parity.values import NOISE, Values
from tritonbuild.parity.variants import removable_values, with_missing_value
from tritonbuild.repository.dtypes import Array, Tensors, is_float
from tritonbuild.repository.signature import BATCH

FEW_ROWS = 3
_MAX_SHAPES = 4
_FACTORS = 24
_MUCH_NOISE = 0.7

Generator = np.random.Generator


@dataclass(frozen=True)
class Recipe:
    """Describes how to generate one probe.

    Attributes:
        about: Identifies the probe and seeds its random values, so rewording it changes those values.
        attempts: Yields candidate inputs. They are tried in order until the source model accepts one.
        wording: The text to show in messages instead of `about`, if that is not clear enough.
    """

    about: str
    origin: Origin
    attempts: Callable[[Generator], Iterator[Tensors]]
    wording: str = ""

    @property
    def description(self) -> str:
        """The text that errors and reports use for this probe."""
        return (self.wording or self.about).replace("a probe", "a generated test input", 1)


class Deriver:
    """Creates probes by repeating, reordering, mixing, shifting, zeroing and shortening the examples' rows.

    Rows of different shapes cannot share a batch, so the examples are grouped by shape. A row is called informative
    if its output differs from the outputs for all the random probes in `noise`.
    """

    def __init__(
        self, examples: Sequence[Case], noise: Sequence[Case], axes: Axes, values: Mapping[str, Values]
    ) -> None:
        self._axes, self._values = axes, values
        self._batched = [name for name, _ in axes.places(BATCH)]
        groups: dict[object, list[Case]] = {}
        for number, case in enumerate(examples):
            shapes = tuple(a.shape[name in self._batched :] for name, a in case.inputs.items())
            can_join = len(self._batched) == len(case.inputs)
            groups.setdefault(shapes if can_join else number, []).append(case)
        background = {key for case in noise for key in row_keys(case, self._count(case.inputs))}
        pools = [self._pool(group, background) for group in groups.values()]
        # Prefer groups with informative rows, and among those the smallest rows, so that the largest batch is cheap.
        pools.sort(key=lambda pool: (not pool[1], sum(a.size for a in self._take(pool[0], [0]).values())))
        self._pools = [pool for pool, _ in pools[:_MAX_SHAPES]]

    def recipes(self, largest_batch: int, rows: int, rounds: int) -> Iterator[Recipe]:
        """Yield the derived probes. Most have `rows` rows, and the randomized ones are repeated `rounds` times."""
        main = self._pools[0]
        if self._batched:
            about = f"the examples' rows at the start, middle and end of a batch of {largest_batch}"
            yield Recipe(about, Origin.RESAMPLED, partial(self._full_batch, main, largest_batch))
        for number, pool in enumerate(self._pools, 1):
            whose = "the examples" if len(self._pools) == 1 else f"the examples of shape {number}"
            if self._batched:
                yield self._reordered(f"{whose} in reverse order", pool, np.arange(FEW_ROWS)[::-1])
            changes = {
                "with noise": (Origin.RESAMPLED, self._varied),
                "mixed with each other": (Origin.RESAMPLED, self._mixed),
                "shifted": (Origin.DISTORTED, self._shifted),
                "partly set to zero": (Origin.DISTORTED, self._blanked),
            }
            base = self._take(pool, np.arange(rows))
            for turn in range(rounds if pool is main or rows > FEW_ROWS else 0):
                for how, (origin, change) in changes.items():
                    again = f", draw {turn + 1}" if turn else ""
                    yield Recipe(f"{whose} {how}{again}", origin, partial(change, base))
            yield Recipe(f"{whose} cut short", Origin.RESAMPLED, partial(self._shortened, base))
        if self._batched:
            yield self._reordered("one row of the examples repeated", main, np.zeros(FEW_ROWS, int))
        yield from self._with_missing_values(main)

    def noisy(self, rows: int, draws: int) -> Iterator[Recipe]:
        attempts = partial(self._varied, self._take(self._pools[0], np.arange(rows)))
        for draw in range(1, draws + 1):
            yield Recipe(f"many rows like the examples', draw {draw}", Origin.RESAMPLED, attempts)

    def rescaled(self) -> Iterator[Recipe]:
        """Yield one row scaled by many factors, to trigger branches that depend on a statistic of the whole input."""
        row = self._take(self._pools[0], [0])

        def attempts(factor: float, rng: Generator) -> Iterator[Tensors]:
            return self._each(row, lambda array: array * factor if is_float(array) else array)

        for factor in np.geomspace(0.25, 6, _FACTORS):
            yield Recipe(
                f"a row of the examples times {factor:.2f}", Origin.DISTORTED, partial(attempts, factor)
            )

    def _count(self, request: Tensors) -> int:
        return len(request[self._batched[0]]) if self._batched else 1

    def _take(self, request: Tensors, rows: Sequence[int] | Array) -> Tensors:
        taken = {n: np.take(a, rows, 0, mode="wrap") if n in self._batched else a for n, a in request.items()}
        return _fitted(taken, self._values)

    def _pool(self, group: Sequence[Case], background: set[object]) -> tuple[Tensors, int]:
        """Join a group's rows into one request, informative rows first. Also return the number of informative rows."""
        joined = {
            name: np.concatenate([case.inputs[name] for case in group]) if name in self._batched else array
            for name, array in group[0].inputs.items()
        }
        blank = [key in background for case in group for key in row_keys(case, self._count(case.inputs))]
        return self._take(joined, np.argsort(blank, kind="stable")), blank.count(False)

    def _reordered(self, about: str, pool: Tensors, rows: Array) -> Recipe:
        return Recipe(about, Origin.RESAMPLED, lambda rng: iter([self._take(pool, rows)]))

    def _full_batch(self, pool: Tensors, size: int, rng: Generator) -> Iterator[Tensors]:
        """Yield a batch with the most informative row first, in the middle and last, and different rows between."""
        order = np.arange(size)
        order[[0, size // 2, -1]] = 0
        own = self._take(pool, order)
        is_new = order >= self._count(pool)
        for varied in self._varied(own, rng):
            mixed = dict(own)
            for name in self._batched:
                by_row = is_new.reshape(-1, *[1] * (own[name].ndim - 1))
                mixed[name] = np.where(by_row, varied[name], own[name])
            yield mixed
        yield own

    def _varied(self, request: Tensors, rng: Generator) -> Iterator[Tensors]:
        for amount in (_MUCH_NOISE, NOISE):
            yield {name: self._values[name].near(array, rng, amount) for name, array in request.items()}

    def _each(self, request: Tensors, change: Callable[[Array], Array]) -> Iterator[Tensors]:
        """Yield the request with `change` applied to its numeric inputs, unless that changes nothing.

        Masks, lengths and offsets are left unchanged.
        """
        changed = {
            name: self._values[name].within_bounds(change(array)) if self._has_content(name, array) else array
            for name, array in request.items()
        }
        if not all(np.array_equal(changed[name], array) for name, array in request.items()):
            yield changed

    def _has_content(self, name: str, array: Array) -> bool:
        return array.ndim > 0 and array.dtype.kind != "O" and not self._values[name].is_structure

    def _mixed(self, request: Tensors, rng: Generator) -> Iterator[Tensors]:
        return self._each(
            request, lambda a: np.where(rng.random(a.shape) < 0.5, a, a[rng.permutation(len(a))])
        )

    def _shifted(self, request: Tensors, rng: Generator) -> Iterator[Tensors]:
        def shift(array: Array) -> Array:
            steps = [int(rng.integers(1, max(2, size // 4 + 1))) for size in array.shape]
            return np.roll(array, steps[1:] or steps, range(min(1, array.ndim - 1), array.ndim))

        return self._each(request, shift)

    def _blanked(self, request: Tensors, rng: Generator) -> Iterator[Tensors]:
        """Set the end of each row to zero, like padding. The zeros start at a random position in each row."""

        def blank(array: Array) -> Array:
            width = array.shape[-1]
            kept = rng.integers(
                1, max(2, width), (len(array), *[1] * (array.ndim - 1)) if array.ndim > 1 else ()
            )
            return np.where(np.arange(width) < kept, array, np.zeros_like(array))

        return self._each(request, blank)

    def _shortened(self, request: Tensors, rng: Generator) -> Iterator[Tensors]:
        lengths = {label: self._axes.size(request, label) for label in self._axes.names if label != BATCH}
        if max(lengths.values(), default=0) > 1:
            yield resized(
                request, self._axes, {label: max(1, n * 2 // 3) for label, n in lengths.items()}, self._values
            )

    def _with_missing_values(self, pool: Tensors) -> Iterator[Recipe]:
        """Yield probes in which only the middle row has missing values, to detect imputation from other rows."""
        request = self._take(pool, np.arange(FEW_ROWS))

        def attempts(name: str, remove_values: Callable[[Array], Array], rng: Generator) -> Iterator[Tensors]:
            for others in (next(self._varied(request, rng)), request):
                yield {**others, name: remove_values(np.array(others[name]))}

        for name, array in request.items():
            values = self._values[name]
            if values.is_float and not values.is_structure:
                # If the examples contain NaN, it is valid input, and the built model must match on it too.
                origin = Origin.DISTORTED if values.has_nan else Origin.MISSING
                for about, step in (("some", 2), ("all", 1)):
                    remove_values = partial(_with_nan, step=step)
                    yield Recipe(
                        f"NaN in {about} of one row of {name}", origin, partial(attempts, name, remove_values)
                    )
            elif array.dtype.kind == "O":
                for what, path in removable_values(array.flat[array.size // 2], values.kind).items():
                    put = partial(with_missing_value, kind=values.kind, path=path)
                    yield Recipe(
                        f"a row of {name} without {what}", Origin.MISSING, partial(attempts, name, put)
                    )


def resized(request: Tensors, axes: Axes, sizes: Mapping[str, int], values: Mapping[str, Values]) -> Tensors:
    return _fitted(axes.resize(request, sizes), values)


def _fitted(request: Tensors, values: Mapping[str, Values]) -> Tensors:
    return {name: values[name].fitted(request) for name in request}


def _with_nan(array: Array, step: int) -> Array:
    rows = array.reshape(len(array) if array.ndim else 1, -1)
    rows[len(rows) // 2, (step - 1) % rows.shape[1] :: step] = np.nan
    return rows.reshape(array.shape)
