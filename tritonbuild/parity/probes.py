"""Generates probes: test inputs that the exporter never saw, together with the source model's outputs for them."""

import bisect
import logging
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Origin, Run
from tritonbuild.parity.derived import FEW_ROWS, Deriver, Recipe, resized
from tritonbuild.parity.values import (
    DIFFERENT_ROWS,
    EXTREME_STYLES,
    HUGE_STYLES,
    MANY_MAGNITUDES,
    MIXED_ROWS,
    ONE_CHANGED,
    SIMILAR,
    Values,
)
from tritonbuild.repository.dtypes import Tensors, is_float
from tritonbuild.repository.signature import BATCH

logger = logging.getLogger(__name__)

_NEAR_PROBES, _NEAR_ROWS = 8, 4
_MANY_ROWS = 32
_SIMILAR_DRAWS, _LABEL_DRAWS = 3, 16
_MAX_IDS, _MAX_LENGTHS = 4096, 40


@dataclass(frozen=True)
class Hints:
    """Facts about an export that suggest which additional probes are worth trying.

    Attributes:
        sizes: For each axis label, sizes outside the range that the exporter assumed.
        frozen: Whether the exporter recorded the value of a tensor as a constant.
        unbounded: The inputs that do not control a tensor's size or a loop's length, so huge values are safe in them.
        is_light: Whether the model is so cheap to run that many more rows can be tried.
    """

    sizes: Mapping[str, Sequence[int]] = field(default_factory=dict)
    frozen: bool = False
    unbounded: Collection[str] = ()
    is_light: bool = False


class Prober:
    """Generates probes. A probe that the source model rejects is considered invalid input and is left out.

    Each probe is seeded by its `Recipe.about` text, so that builds are reproducible.

    Attributes:
        rejected: The probes on which the source model raised an error. They have no outputs.
    """

    def __init__(
        self,
        source: Run,
        examples: Sequence[Case],
        axes: Axes,
        ranges: Mapping[str, tuple[float, float]],
        kinds: Mapping[str, str | None],
        similar_only: bool,
    ) -> None:
        """`similar_only` limits probes to values like the examples, since arbitrary code may misbehave on others."""
        self._similar_only = similar_only
        inputs = [example.inputs for example in examples]
        _check_ranges(ranges, inputs[0])
        self.axes = axes
        self.rejected: dict[str, Case] = {}
        self._source = source
        self._examples = examples
        self._inputs = inputs
        # Start from the example with the smallest rows, so that the largest batch is cheap to run.
        self._template = min(
            inputs, key=lambda request: sum(a.size / max(a.shape[:1], default=1) for a in request.values())
        )
        self._values = {name: Values(name, inputs, ranges.get(name), kinds.get(name)) for name in inputs[0]}
        self._finite = all(_is_finite(example.outputs) for example in examples)
        self._known: dict[str, Case | None] = {}
        self._hints = Hints()

    @property
    def is_light(self) -> bool:
        return self._hints.is_light

    def batch(self, rows: int) -> Case | None:
        """Return a probe with this many different rows, or None if the source model rejects that batch size."""
        return self._resized(
            f"a probe with batch {rows}",
            {BATCH: rows},
            (DIFFERENT_ROWS if self._similar_only else MIXED_ROWS, SIMILAR, ONE_CHANGED),
            wording=f"a probe with batch size {rows}",
        )

    def sized(self, sizes: Mapping[str, int]) -> Case | None:
        return self._resized(
            f"a probe with {', '.join(f'{n} along {label}' for label, n in sizes.items())}",
            sizes,
            wording=f"a probe with {', '.join(f'size {n} along {label}' for label, n in sizes.items())}",
        )

    def near(self, axes: Axes, max_batch_size: int, purpose: str = "") -> list[Case]:
        """Return the probes for the accuracy check: the examples with a little noise, also at other sizes."""

        def attempts(number: int, rng: np.random.Generator) -> Iterator[Tensors]:
            example = self._inputs[number * len(self._inputs) // _NEAR_PROBES]
            rows = {BATCH: min(_NEAR_ROWS, max_batch_size or _NEAR_ROWS)} if BATCH in axes.names else {}
            shorter = {n: max(1, axes.size(example, n) * 3 // 4) for n in axes.names if n != BATCH}
            for sizes in ({**rows, **shorter}, rows, {})[1 - number % 2 :]:
                template = resized(example, axes, sizes, self._values)
                yield {name: values.near(template[name], rng) for name, values in self._values.items()}

        recipes = (
            Recipe(
                f"probe {n + 1} near the examples {purpose}".strip(),
                Origin.RESAMPLED,
                partial(attempts, n),
                f"generated test input {n + 1}, which is an example with added noise",
            )
            for n in range(_NEAR_PROBES)
        )
        return list(filter(None, map(self._follow, recipes)))

    def suspect(self, hints: Hints) -> None:
        """Add the probes that these hints suggest. Hints accumulate, so later exports must pass those probes too."""
        sizes = {label: [*self._hints.sizes.get(label, ()), *own] for label, own in hints.sizes.items()}
        self._hints = replace(
            hints, sizes={**self._hints.sizes, **sizes}, frozen=hints.frozen or self._hints.frozen
        )

    def all(self, axes: Axes, largest_batch: int) -> list[Case]:
        """Return all probes for a model with these dynamic axes: first the random ones, then the derived ones."""
        suffix = "" if BATCH in axes.names or BATCH not in self.axes.names else " at the examples' batch size"
        noise = list(filter(None, self._noise(axes, largest_batch, suffix)))
        rows = min(_MANY_ROWS if self.is_light else FEW_ROWS, largest_batch)
        rounds = 1 if not self.is_light else 2 if BATCH in axes.names else 8
        deriver = Deriver(self._examples, noise, axes, self._values)
        recipes = [*deriver.recipes(largest_batch, rows, rounds)]
        if self._similar_only:  # Arbitrary code gets only values like the examples, so give it more of those.
            recipes += deriver.noisy(min(_MANY_ROWS, largest_batch), _SIMILAR_DRAWS)
        elif self.is_light:
            recipes += deriver.rescaled()
            # A small error changes only a few labels, so outputs that are not floats need more rows.
            if not all(map(is_float, self._examples[0].outputs.values())):
                recipes += deriver.noisy(rows, _LABEL_DRAWS)
        named = (replace(recipe, about=f"a probe with {recipe.about}{suffix}") for recipe in recipes)
        return [*noise, *filter(None, map(self._follow, named))]

    def accepts(self, inputs: Tensors) -> bool:
        try:
            return _is_finite(self._source(inputs)) or not self._finite
        except (Exception, SystemExit):
            return False

    def _noise(self, axes: Axes, largest_batch: int, suffix: str) -> Iterator[Case | None]:
        suspects = self._hints.sizes
        small = {BATCH: 2} if BATCH in axes.names else {}
        if small:
            for rows in sorted({1, 2, 3, largest_batch, *suspects.get(BATCH, ())}):
                yield self.batch(rows)
        for label in axes.names:
            if label == BATCH:
                continue
            seen = {axes.size(request, label) for request in self._inputs}
            lengths = {1, 3, max(1, min(seen) // 2), max(seen) + 3, 2 * max(seen), *suspects.get(label, ())}
            if self.is_light:
                lengths.update(range(1, min(2 * max(seen) + 4, _MAX_LENGTHS)))
            for size in sorted(lengths - seen):
                few = small if size <= 2 * max(seen) + 3 else dict.fromkeys(small, 1)
                yield self._resized(
                    f"a probe with {size} along {label}{suffix}",
                    {**few, label: size},
                    wording=f"a probe with size {size} along {label}{suffix}",
                )
            if label not in axes.stated and len(places := axes.places(label)) > 1:
                yield self._untied(label, *places[-1])
        template = axes.resize(self._template, small)
        yield self._try(f"a probe with {SIMILAR}{suffix}", template, [{}])
        wide = axes.resize(self._template, dict.fromkeys(small, min(_MANY_ROWS, largest_batch)))
        if not self._similar_only:
            yield from self._other_values(template, wide if self._hints.is_light else template, suffix)
        if self._hints.is_light:
            yield from self._many_values(wide, suffix)

    def _other_values(self, template: Tensors, wide: Tensors, suffix: str) -> Iterator[Case | None]:
        varied = {name: values for name, values in self._values.items() if values.styles}
        floats = [name for name, values in varied.items() if values.is_float]
        # Vary one integer input at a time, since one out-of-range index makes the whole probe invalid.
        groups = [floats, *([name] for name, values in varied.items() if values.is_integer)]
        if len(floats) > 1 and self._hints.is_light:
            groups += [[name] for name in floats]
        for group in filter(None, groups):
            values = varied[group[0]]
            styles = [*values.styles, *(EXTREME_STYLES if self._hints.frozen else ())]
            if values.is_integer and values.name in self._hints.unbounded and not values.is_structure:
                styles += [style for style, (minimum, _) in HUGE_STYLES.items() if minimum < values.highest]
            for style in styles:
                about = f"a probe with {style} in {', '.join(group)}{suffix}"
                # Only some large integers change when they are rounded to a float, so use many rows for those.
                yield self._try(
                    about, wide if style in HUGE_STYLES else template, [dict.fromkeys(group, style)]
                )

    def _many_values(self, template: Tensors, suffix: str) -> Iterator[Case | None]:
        """Yield probes for errors that affect only a few values, such as one embedding row or one threshold."""
        floats = [name for name, values in self._values.items() if values.is_float and values.styles]
        for draw in range(1, 4 if floats else 1):
            about = f"a probe with {MANY_MAGNITUDES}, draw {draw}{suffix}"
            yield self._try(about, template, [dict.fromkeys(floats, MANY_MAGNITUDES), {}])
        for name, values in self._values.items():
            if values.is_integer and not values.is_structure and (count := self._ids(name)):
                ids = np.random.default_rng(0).permutation(count)
                size = template[name].size
                for start in range(0, min(count, 16 * size), size):
                    own = values.within_bounds(np.resize(np.roll(ids, -start), template[name].shape))
                    about = f"a probe with all ids in {name}, part {start // size + 1}{suffix}"
                    attempts = partial(self._with, template, {name: own})
                    yield self._follow(Recipe(about, Origin.RANDOM, attempts))

    def _ids(self, name: str) -> int:
        """Return how many ids, counting from 0, the source model accepts in this input, or 0 if there are too many."""
        template = self._template[name]
        limit = min(_MAX_IDS, self._values[name].highest)

        def is_rejected(value: int) -> bool:
            return not self.accepts({**self._template, name: np.full_like(template, value)})

        return bisect.bisect_left(range(limit), True, key=is_rejected) if is_rejected(limit) else 0

    def _with(self, template: Tensors, own: Tensors, rng: np.random.Generator) -> Iterator[Tensors]:
        yield {**{name: values.make(template, SIMILAR, rng) for name, values in self._values.items()}, **own}

    def _resized(
        self, about: str, sizes: Mapping[str, int], styles: Sequence[str] = (SIMILAR,), wording: str = ""
    ) -> Case | None:
        attempts = [dict.fromkeys(self._values, style) for style in styles]
        return self._try(
            about, resized(self._template, self.axes, sizes, self._values), [*attempts, None], wording
        )

    def _untied(self, label: str, name: str, axis: int) -> Case | None:
        """Lengthen just one of several axes that had equal sizes in all examples."""
        array = self._template[name]
        longer = np.take(array, np.arange(2 * array.shape[axis]), axis, mode="wrap")
        return self._try(
            f"a probe where axis {axis} of {name} differs from {label}",
            {**self._template, name: longer},
            [{}],
        )

    def _try(
        self, about: str, template: Tensors, styles: Sequence[Mapping[str, str] | None], wording: str = ""
    ) -> Case | None:
        """Generate a random probe, with one attempt for each item of `styles`.

        An item maps input names to value styles, or is None to use the examples' own values.
        """

        def attempts(rng: np.random.Generator) -> Iterator[Tensors]:
            for own in styles:
                yield {
                    name: values.plain(template, rng)
                    if own is None
                    else values.make(template, own.get(name, SIMILAR), rng)
                    for name, values in self._values.items()
                }

        return self._follow(Recipe(about, Origin.RANDOM, attempts, wording))

    def _follow(self, recipe: Recipe) -> Case | None:
        """Return the first attempt of a recipe that the source model accepts, or None.

        An output of NaN or infinity counts as a rejection, unless the examples' outputs have such values too or the
        probe has missing values.
        """
        about = recipe.about
        if about not in self._known:
            self._known[about] = None
            for inputs in recipe.attempts(np.random.default_rng(zlib.crc32(about.encode()))):
                try:
                    outputs = self._source(inputs)
                except (Exception, SystemExit) as error:
                    logger.debug("The source model rejects %s: %s", recipe.description, error)
                    self.rejected[about] = Case(recipe.description, inputs, {}, recipe.origin)
                    continue
                if recipe.origin is Origin.MISSING or not self._finite or _is_finite(outputs):
                    self.rejected.pop(about, None)
                    self._known[about] = Case(recipe.description, inputs, outputs, recipe.origin)
                    break
        return self._known[about]


def _is_finite(tensors: Tensors) -> bool:
    return all(np.isfinite(array).all() for array in tensors.values() if is_float(array))


def _check_ranges(ranges: Mapping[str, tuple[float, float]], example: Tensors) -> None:
    for name, bounds in ranges.items():
        if name not in example:
            raise BuildError(
                f"The argument `ranges` names the input {name!r}, but the model has no such input. "
                f"Use one of these names: {', '.join(example)}."
            )
        numbers = isinstance(bounds, tuple | list) and all(isinstance(end, int | float) for end in bounds)
        if not numbers or len(bounds) != 2 or not bounds[0] <= bounds[1]:
            raise BuildError(
                f"The argument `ranges` has {bounds!r} for input '{name}', but a range must be two numbers: the "
                f"minimum and then the maximum. For example, use `tb.build(ranges={{{name!r}: (0, 1)}})`."
            )
