"""Probes made from the examples. Noise holds nothing for a detector to detect, and the examples do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Origin
from tritonbuild.parity.evidence import row_keys
from tritonbuild.parity.values import NOISE, Values
from tritonbuild.parity.variants import gaps, with_gap
from tritonbuild.repository.dtypes import Array, Tensors, is_float
from tritonbuild.repository.signature import BATCH

FEW_ROWS = 3
_MOST_SHAPES = 4
_FACTORS = 24
_MUCH_NOISE = 0.7

Generator = np.random.Generator


@dataclass(frozen=True)
class Recipe:
    """A probe to try. The source is asked with one attempt after another, until it takes one."""

    about: str
    origin: Origin
    attempts: Callable[[Generator], Iterator[Tensors]]


class Deriver:
    """Repeats, reorders, mixes, shifts, blanks and shortens the examples' rows.

    Rows of different shapes cannot share a batch, so the examples fall into groups by shape.
    """

    def __init__(
        self, examples: Sequence[Case], noise: Sequence[Case], axes: Axes, values: Mapping[str, Values]
    ) -> None:
        """A row is informative if its answer is none that the probes of `noise` got."""
        self._axes, self._values = axes, values
        self._batched = [name for name, _ in axes.places(BATCH)]
        groups: dict[object, list[Case]] = {}
        for number, case in enumerate(examples):
            shapes = tuple(a.shape[name in self._batched :] for name, a in case.inputs.items())
            can_join = len(self._batched) == len(case.inputs)
            groups.setdefault(shapes if can_join else number, []).append(case)
        background = {key for case in noise for key in row_keys(case, self._count(case.inputs))}
        pools = [self._pool(group, background) for group in groups.values()]
        # The smallest rows that hold something keep the largest batch affordable.
        pools.sort(key=lambda pool: (not pool[1], sum(a.size for a in self._take(pool[0], [0]).values())))
        self._pools = [pool for pool, _ in pools[:_MOST_SHAPES]]

    def recipes(self, largest_batch: int, rows: int, rounds: int) -> Iterator[Recipe]:
        """Most have `rows` rows, and the random ones are made `rounds` times."""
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
        yield from self._with_gaps(main)

    def noisy(self, rows: int, draws: int) -> Iterator[Recipe]:
        attempts = partial(self._varied, self._take(self._pools[0], np.arange(rows)))
        for draw in range(1, draws + 1):
            yield Recipe(f"many rows like the examples', draw {draw}", Origin.RESAMPLED, attempts)

    def rescaled(self) -> Iterator[Recipe]:
        """One row at many sizes near its own, for a branch on a statistic of the whole call."""
        row = self._take(self._pools[0], [0])

        def attempts(factor: float, rng: Generator) -> Iterator[Tensors]:
            return self._each(row, lambda array: array * factor if is_float(array) else array)

        for factor in np.geomspace(0.25, 6, _FACTORS):
            yield Recipe(
                f"a row of the examples times {factor:.2f}", Origin.DISTORTED, partial(attempts, factor)
            )

    def _count(self, call: Tensors) -> int:
        return len(call[self._batched[0]]) if self._batched else 1

    def _take(self, call: Tensors, rows: Sequence[int] | Array) -> Tensors:
        taken = {n: np.take(a, rows, 0, mode="wrap") if n in self._batched else a for n, a in call.items()}
        return _fitted(taken, self._values)

    def _pool(self, group: Sequence[Case], background: set[object]) -> tuple[Tensors, int]:
        """The group's rows as one call, with the informative ones first; and how many those are."""
        joined = {
            name: np.concatenate([case.inputs[name] for case in group]) if name in self._batched else array
            for name, array in group[0].inputs.items()
        }
        blank = [key in background for case in group for key in row_keys(case, self._count(case.inputs))]
        return self._take(joined, np.argsort(blank, kind="stable")), blank.count(False)

    def _reordered(self, about: str, pool: Tensors, rows: Array) -> Recipe:
        return Recipe(about, Origin.RESAMPLED, lambda rng: iter([self._take(pool, rows)]))

    def _full_batch(self, pool: Tensors, size: int, rng: Generator) -> Iterator[Tensors]:
        """The most informative row first, in the middle and last, between rows that differ from it."""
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

    def _varied(self, call: Tensors, rng: Generator) -> Iterator[Tensors]:
        for amount in (_MUCH_NOISE, NOISE):
            yield {name: self._values[name].near(array, rng, amount) for name, array in call.items()}

    def _each(self, call: Tensors, change: Callable[[Array], Array]) -> Iterator[Tensors]:
        """The call with its numbers changed, unless that changes nothing. Masks and lengths stay."""
        changed = {
            name: self._values[name].within_bounds(change(array)) if self._has_content(name, array) else array
            for name, array in call.items()
        }
        if not all(np.array_equal(changed[name], array) for name, array in call.items()):
            yield changed

    def _has_content(self, name: str, array: Array) -> bool:
        return array.ndim > 0 and array.dtype.kind != "O" and not self._values[name].is_structure

    def _mixed(self, call: Tensors, rng: Generator) -> Iterator[Tensors]:
        return self._each(call, lambda a: np.where(rng.random(a.shape) < 0.5, a, a[rng.permutation(len(a))]))

    def _shifted(self, call: Tensors, rng: Generator) -> Iterator[Tensors]:
        def shift(array: Array) -> Array:
            steps = [int(rng.integers(1, max(2, size // 4 + 1))) for size in array.shape]
            return np.roll(array, steps[1:] or steps, range(min(1, array.ndim - 1), array.ndim))

        return self._each(call, shift)

    def _blanked(self, call: Tensors, rng: Generator) -> Iterator[Tensors]:
        """Each row ends in zeros, as padding does, from a place of its own."""

        def blank(array: Array) -> Array:
            width = array.shape[-1]
            kept = rng.integers(
                1, max(2, width), (len(array), *[1] * (array.ndim - 1)) if array.ndim > 1 else ()
            )
            return np.where(np.arange(width) < kept, array, np.zeros_like(array))

        return self._each(call, blank)

    def _shortened(self, call: Tensors, rng: Generator) -> Iterator[Tensors]:
        lengths = {label: self._axes.size(call, label) for label in self._axes.names if label != BATCH}
        if max(lengths.values(), default=0) > 1:
            yield resized(
                call, self._axes, {label: max(1, n * 2 // 3) for label, n in lengths.items()}, self._values
            )

    def _with_gaps(self, pool: Tensors) -> Iterator[Recipe]:
        """The middle row misses values that the rows around it have, which is where imputing would mix them."""
        call = self._take(pool, np.arange(FEW_ROWS))

        def attempts(name: str, gap: Callable[[Array], Array], rng: Generator) -> Iterator[Tensors]:
            for others in (next(self._varied(call, rng)), call):
                yield {**others, name: gap(np.array(others[name]))}

        for name, array in call.items():
            values = self._values[name]
            if values.is_float and not values.is_structure:
                # Missing values in the examples show that they are valid input, which must then be answered alike.
                origin = Origin.DISTORTED if values.has_gaps else Origin.MISSING
                for about, step in (("some", 2), ("all", 1)):
                    gap = partial(_with_nan, step=step)
                    yield Recipe(f"NaN in {about} of one row of {name}", origin, partial(attempts, name, gap))
            elif array.dtype.kind == "O":
                for what, path in gaps(array.flat[array.size // 2], values.kind).items():
                    put = partial(with_gap, kind=values.kind, path=path)
                    yield Recipe(
                        f"a row of {name} without {what}", Origin.MISSING, partial(attempts, name, put)
                    )


def resized(call: Tensors, axes: Axes, sizes: Mapping[str, int], values: Mapping[str, Values]) -> Tensors:
    return _fitted(axes.resize(call, sizes), values)


def _fitted(call: Tensors, values: Mapping[str, Values]) -> Tensors:
    return {name: values[name].fitted(call) for name in call}


def _with_nan(array: Array, step: int) -> Array:
    rows = array.reshape(len(array) if array.ndim else 1, -1)
    rows[len(rows) // 2, (step - 1) % rows.shape[1] :: step] = np.nan
    return rows.reshape(array.shape)
