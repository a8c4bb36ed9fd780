"""Seeded values for probes, within what each input can validly hold as far as its examples show."""

from collections.abc import Sequence

import numpy as np

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.builder.proof.variants import variants
from tritonbuild.repository.dtypes import Array, is_float

SIMILAR = "values like the examples'"
MIXED_ROWS = "rows of different magnitudes"
DIFFERENT_ROWS = "different rows"
# For inputs with a structure that random ones lack, such as texts that must close with an end token.
ONE_CHANGED = "the middle value of each row changed"
SATURATING_STYLES = ("values 100 times smaller", "values 10 times larger", "values 1000 times larger")
FLOAT_STYLES = ("negative values", "positive values", "values of both signs", *SATURATING_STYLES)
# For an export that may have frozen a branch. They also make ties, which runtimes may break differently.
EXTREME_STYLES = ("zeros", "values a million times larger")
_NOISE = 0.15
INTEGER_STYLES = ("negative values", "larger values")


class Values:
    """Makes values for one input."""

    def __init__(
        self,
        name: str,
        examples: Sequence[Array],
        alone: bool,
        bounds: tuple[float, float] | None,
        kind: str | None,
    ) -> None:
        """`alone` says that it is the model's only input; `bounds` are the user's."""
        self._dtype = examples[0].dtype
        self._bounds = bounds
        self._pool = np.concatenate([array.ravel() for array in examples])
        self._variants = object_array(variants(list(self._pool), kind) if self._dtype.kind == "O" else [], -1)
        self.is_float = is_float(self._pool)
        self._numbers = self._pool.astype(np.float64) if self._dtype.kind != "O" else None
        binary = self._numbers is not None and bool(np.isin(self._numbers, (0, 1)).all())
        # A mask keeps the form of padding. Rows with nothing to attend to have no agreed answer.
        self._is_mask = self._numbers is not None and (
            "mask" in name.lower() or (binary and not alone and not self.is_float and examples[0].ndim > 1)
        )
        widths = {array.shape[-1] if array.ndim > 1 else 1 for array in examples}
        self._columns = widths.pop() if len(widths) == 1 else 0
        self._pads = self._is_mask and binary and examples[0].ndim == 2

    @property
    def styles(self) -> tuple[str, ...]:
        if self._is_mask or self._dtype.kind in "Ob":
            return ()
        return FLOAT_STYLES if self.is_float else INTEGER_STYLES[self._dtype.kind == "u" :]

    def plain(self, template: Array, rng: np.random.Generator) -> Array:
        """The examples' own values, which suit inputs with a structure that random ones lack."""
        if self._numbers is None:
            return np.resize(self._pool, template.shape)
        return self._padding(template.shape, rng, pad=False) if self._pads else template

    def make(self, template: Array, style: str, rng: np.random.Generator) -> Array:
        shape = template.shape
        if style == ONE_CHANGED:
            rows = np.array(self.plain(template, rng))
            if not self._is_mask and rows.ndim > 1 and shape[1]:
                rows[:, shape[1] // 2] = self.make(template, DIFFERENT_ROWS, rng)[:, 0]
            return rows
        if self._pads:
            return self._padding(shape, rng, pad=True)
        if self._is_mask:
            return template
        if self._numbers is None:
            return np.resize(rng.permutation(np.concatenate([self._pool, self._variants])), shape)
        if self._dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5 if shape else ~template)
        values = self._floats(shape, style, rng) if self.is_float else self._integers(shape, style, rng)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(self._dtype)

    def near(self, template: Array, rng: np.random.Generator) -> Array:
        """An example's values with some noise, or with some replaced by others from the examples."""
        if self._is_mask or self._numbers is None:
            return self.make(template, SIMILAR, rng) if self._numbers is None else template
        if not self.is_float:
            others = rng.choice(self._pool, template.shape)
            return np.asarray(np.where(rng.random(template.shape) < _NOISE, others, template))
        finite = self._numbers[np.isfinite(self._numbers)]
        if not finite.size:
            return template
        # For each place along the last axis, since a table's columns differ in size.
        columns = self._numbers.reshape(-1, self._columns if template.shape[-1:] == (self._columns,) else 1)
        spread = np.maximum(columns.std(0), np.abs(columns).mean(0)) if np.isfinite(columns).all() else 0.0
        noise = _NOISE * np.minimum(spread, finite.std() or np.inf) * rng.normal(size=template.shape)
        values = template.astype(np.float64) + noise.reshape(template.shape)
        values = np.clip(values, *self._bounds) if self._bounds else values
        return np.asarray(np.where(np.isfinite(template), values, template)).astype(self._dtype)

    def _floats(self, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        assert self._numbers is not None
        finite = self._numbers[np.isfinite(self._numbers)]
        low, high = (finite.min(), finite.max()) if finite.size else (0.0, 0.0)
        scale = max(abs(low), abs(high)) or 1.0
        if low == high:
            low, high = sorted((0.5 * low, 1.5 * low)) if low else (0.0, 1.0)
        similar = rng.uniform(low, high, shape)
        if style == MIXED_ROWS and shape:
            factors = np.resize([1.0, 4.0, 0.25, -1.0, 2.0], shape[0])
            values = similar * factors.reshape([-1] + [1] * (len(shape) - 1))
        else:
            values = {
                "negative values": -np.abs(similar),
                "positive values": np.abs(similar),
                "values of both signs": rng.uniform(-scale, scale, shape),
                "values 100 times smaller": similar / 100,
                "values 10 times larger": similar * 10,
                "values 1000 times larger": similar * 1000,
                "values a million times larger": similar * 1e6,
                "zeros": np.zeros(shape),
            }.get(style, similar)
        return np.clip(values, *self._bounds) if self._bounds else values

    def _integers(self, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        low, high = int(self._pool.min()), int(self._pool.max())
        reach = 2 * max(abs(low), abs(high)) + 2
        if style == "negative values":
            low, high = -reach, -1
        elif style == "larger values":
            low, high = 0, reach
        elif style == "zeros":
            low, high = 0, 0
        elif style in (MIXED_ROWS, DIFFERENT_ROWS) and low == high:  # Equal rows would prove nothing.
            low, high = (low - 1, low) if low > 0 else (low, low + 1)
        limits = np.iinfo(self._dtype)
        least, most = self._bounds or (limits.min, limits.max)
        low, high = (int(min(max(end, least, limits.min), most, limits.max)) for end in (low, high))
        return rng.integers(low, high, shape, dtype=self._dtype, endpoint=True)

    def _padding(self, shape: tuple[int, ...], rng: np.random.Generator, pad: bool) -> Array:
        assert self._numbers is not None
        share = self._numbers.mean()
        kept = bool(self._numbers[0]) if 0.2 < share < 0.8 else share >= 0.5
        lengths = rng.integers(1, shape[1], shape[0], endpoint=True) if pad else np.full(shape[0], shape[1])
        return ((np.arange(shape[1]) < lengths[:, None]) == kept).astype(self._dtype)
