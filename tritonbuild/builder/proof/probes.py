"""Inputs that the export never saw, with the source's answers to them."""

import logging
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from tritonbuild.builder.axes import Axes
from tritonbuild.builder.proof.values import (
    DIFFERENT_ROWS,
    EXTREME_STYLES,
    MIXED_ROWS,
    ONE_CHANGED,
    SATURATING_STYLES,
    SIMILAR,
    Values,
)
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import Tensors, is_float
from tritonbuild.repository.signature import BATCH

logger = logging.getLogger(__name__)

_NEAR_PROBES, _NEAR_ROWS = 8, 4

Run: TypeAlias = Callable[[Tensors], Tensors]


@dataclass(frozen=True)
class Case:
    """A call, what is special about it, and the source's answer.

    Attributes:
        saturates: Its values are of a size at which scores become equal, and so their order arbitrary.
    """

    about: str
    inputs: Tensors
    outputs: Tensors
    saturates: bool = False

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.inputs.items())
        return f"{self.about} ({shapes})"


class Prober:
    """Makes probes. The source decides what is valid: a probe that it rejects is left out.

    Each probe is seeded by its description, so that a build can be repeated.
    """

    def __init__(
        self,
        source: Run,
        examples: Sequence[Case],
        axes: Axes,
        ranges: Mapping[str, tuple[float, float]],
        kinds: Mapping[str, str | None],
        gentle: bool,
    ) -> None:
        """`gentle` keeps to values like the examples', since arbitrary code may do anything with others."""
        self._gentle = gentle
        inputs = [example.inputs for example in examples]
        _check_ranges(ranges, inputs[0])
        self.axes = axes
        self._source = source
        self._inputs = inputs
        # The smallest example keeps the largest batch affordable.
        self._template = min(
            inputs, key=lambda call: sum(a.size / max(a.shape[:1], default=1) for a in call.values())
        )
        self._values = {
            name: Values(
                name, [call[name] for call in inputs], len(inputs[0]) == 1, ranges.get(name), kinds.get(name)
            )
            for name in inputs[0]
        }
        self._finite = all(_is_finite(example.outputs) for example in examples)
        self._known: dict[str, Case | None] = {}
        self._suspects: dict[str, set[int]] = {}
        self._extreme = False

    @property
    def rejected(self) -> int:
        return sum(case is None for case in self._known.values())

    def batch(self, rows: int) -> Case | None:
        """A batch of different rows, where the source takes one of that size."""
        return self._resized(
            f"a probe with batch {rows}",
            {BATCH: rows},
            (DIFFERENT_ROWS if self._gentle else MIXED_ROWS, SIMILAR, ONE_CHANGED),
        )

    def sized(self, sizes: Mapping[str, int]) -> Case | None:
        return self._resized(
            f"a probe with {', '.join(f'{n} along {label}' for label, n in sizes.items())}", sizes
        )

    def near(self, axes: Axes, max_batch_size: int, purpose: str = "") -> list[Case]:
        """The examples with a little noise, at other sizes too: what a model of reduced precision must get right."""
        for number in range(_NEAR_PROBES):
            about = f"probe {number + 1} near the examples {purpose}".strip()
            if about in self._known:
                continue
            rng = np.random.default_rng(zlib.crc32(about.encode()))
            example = self._inputs[number * len(self._inputs) // _NEAR_PROBES]
            rows = {BATCH: min(_NEAR_ROWS, max_batch_size or _NEAR_ROWS)} if BATCH in axes.names else {}
            shorter = {n: max(1, axes.size(example, n) * 3 // 4) for n in axes.names if n != BATCH}
            for sizes in ({**rows, **shorter}, rows, {})[1 - number % 2 :]:
                template = axes.resize(example, sizes)
                inputs = {name: values.near(template[name], rng) for name, values in self._values.items()}
                if (outputs := self.answer(about, inputs)) is not None:
                    self._known[about] = Case(about, inputs, outputs)
                    break
        ending = f"near the examples {purpose}".strip()
        return [case for about, case in self._known.items() if case and about.endswith(ending)]

    def suspect(self, sizes: Mapping[str, Sequence[int]], values: bool) -> None:
        """Also try these sizes, and extreme values if `values`. What one export made suspect, all must pass."""
        if values and not self._extreme:
            self._extreme = True
            self._known = {
                about: case and replace(case, saturates=False) for about, case in self._known.items()
            }
        for label, found in sizes.items():
            self._suspects.setdefault(label, set()).update(found)

    def all(self, axes: Axes, largest_batch: int) -> list[Case]:
        """The probes for a model with these dynamic axes."""
        return [case for case in self._all(axes, largest_batch) if case is not None]

    def _all(self, axes: Axes, largest_batch: int) -> Iterator[Case | None]:
        suspects = self._suspects
        small = {BATCH: 2} if BATCH in axes.names else {}
        suffix = "" if small or BATCH not in self.axes.names else " at the examples' batch size"
        if small:
            for rows in sorted({1, 2, 3, largest_batch, *suspects.get(BATCH, ())}):
                yield self.batch(rows)
        for label in axes.names:
            if label == BATCH:
                continue
            seen = {axes.size(call, label) for call in self._inputs}
            lengths = {1, 3, max(1, min(seen) // 2), max(seen) + 3, 2 * max(seen), *suspects.get(label, ())}
            for size in sorted(lengths - seen):
                rows = small if size <= 2 * max(seen) + 3 else dict.fromkeys(small, 1)
                yield self._resized(f"a probe with {size} along {label}{suffix}", {**rows, label: size})
            if label not in axes.stated and len(places := axes.places(label)) > 1:
                yield self._untied(label, *places[-1])
        template = axes.resize(self._template, small)
        yield self._try(f"a probe with {SIMILAR}{suffix}", template, [{}])
        if self._gentle:
            return
        floats = [name for name, values in self._values.items() if values.is_float and values.styles]
        # One integer input at a time: an index out of range would otherwise waste the whole probe.
        groups = [[name] for name, values in self._values.items() if values.styles and not values.is_float]
        for group in [floats, *groups] if floats else groups:
            for style in (*self._values[group[0]].styles, *(EXTREME_STYLES if self._extreme else ())):
                about = f"a probe with {style} in {', '.join(group)}{suffix}"
                yield self._try(about, template, [dict.fromkeys(group, style)])

    def _resized(
        self, about: str, sizes: Mapping[str, int], styles: Sequence[str] = (SIMILAR,)
    ) -> Case | None:
        attempts = [dict.fromkeys(self._values, style) for style in styles]
        return self._try(about, self.axes.resize(self._template, sizes), [*attempts, None])

    def _untied(self, label: str, name: str, axis: int) -> Case | None:
        """Lengthen one of several axes that were equal in all examples."""
        array = self._template[name]
        longer = np.take(array, np.arange(2 * array.shape[axis]), axis, mode="wrap")
        return self._try(
            f"a probe where axis {axis} of {name} differs from {label}",
            {**self._template, name: longer},
            [{}],
        )

    def _try(
        self, about: str, template: Tensors, attempts: Sequence[Mapping[str, str] | None]
    ) -> Case | None:
        """The first attempt that the source takes: styles by input, or None for the examples' own values."""
        if about not in self._known:
            rng = np.random.default_rng(zlib.crc32(about.encode()))
            self._known[about] = None
            for styles in attempts:
                inputs = {
                    name: values.plain(template[name], rng)
                    if styles is None
                    else values.make(template[name], styles.get(name, SIMILAR), rng)
                    for name, values in self._values.items()
                }
                # An export that may have frozen a branch must be right at any size.
                saturates = not self._extreme and not set(SATURATING_STYLES).isdisjoint(
                    (styles or {}).values()
                )
                if (outputs := self.answer(about, inputs)) is not None:
                    self._known[about] = Case(about, inputs, outputs, saturates)
                    break
        return self._known[about]

    def answer(self, about: str, inputs: Tensors) -> Tensors | None:
        """The source's answer, or None where it rejects the inputs."""
        try:
            outputs = self._source(inputs)
        except (Exception, SystemExit) as error:
            logger.debug("The source rejects %s: %s", about, error)
            return None
        return outputs if not self._finite or _is_finite(outputs) else None


def _is_finite(tensors: Tensors) -> bool:
    return all(np.isfinite(array).all() for array in tensors.values() if is_float(array))


def _check_ranges(ranges: Mapping[str, tuple[float, float]], example: Tensors) -> None:
    for name, bounds in ranges.items():
        if name not in example:
            raise BuildError(f"ranges names the input {name!r}, but the inputs are: {', '.join(example)}.")
        numbers = isinstance(bounds, tuple | list) and all(isinstance(end, int | float) for end in bounds)
        if not numbers or len(bounds) != 2 or not bounds[0] <= bounds[1]:
            raise BuildError(f"A range is (lowest, highest). Got {bounds!r} for '{name}'.")
