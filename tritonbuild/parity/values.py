"""Generates random values for probes, within what the examples suggest is valid for each input."""

from collections.abc import Sequence

import numpy as np

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.parity.positions import ALL_SHORTER, UNSORTED, Lengths, Offsets, find_positions
from tritonbuild.parity.variants import remixed, variants
from tritonbuild.repository.dtypes import Array, Tensors, is_float

# The styles of random values. These names are part of the probe descriptions, which seed the probes, so
# rewording one changes the generated values.
SIMILAR = "values like the examples'"
MIXED_ROWS = "rows of different magnitudes"
DIFFERENT_ROWS = "different rows"
# For inputs that need a structure that random values do not have, such as texts that end with an end token.
ONE_CHANGED = "the middle value of each row changed"
MANY_MAGNITUDES = "rows of many magnitudes"
FLOAT_STYLES = (
    "negative values",
    "positive values",
    "values of both signs",
    "values 100 times smaller",
    "values 10 times larger",
    "values 1000 times larger",
)
# For an export that may have recorded only one branch of a condition.
EXTREME_STYLES = ("zeros", "values a million times larger")
NEGATIVE_STYLES = ("negative values", "one value of -1")
INTEGER_STYLES = ("larger values", "smaller values", "one value repeated")
# Above these limits, FP32 and FP64 cannot represent every integer.
HUGE_STYLES = {"integers above 2^24": (2**24, 2**30), "integers above 2^53": (2**53, 2**55)}
NOISE = 0.15


class Values:
    """Generates values for one input.

    Attributes:
        is_structure: Whether the input describes the layout of other inputs, as a mask, lengths or offsets do.
    """

    def __init__(
        self, name: str, requests: Sequence[Tensors], bounds: tuple[float, float] | None, kind: str | None
    ) -> None:
        """`requests` are the examples, and `bounds` is the range that the user set for this input, if any."""
        examples = [request[name] for request in requests]
        self.name, self.kind = name, kind
        self._dtype = examples[0].dtype
        self._bounds = bounds
        self._pool = np.concatenate([array.ravel() for array in examples])
        self._variants = object_array(variants(list(self._pool), kind) if self._dtype.kind == "O" else [], -1)
        self.is_float = is_float(self._pool)
        self.is_integer = self._dtype.kind in "iu"
        self._numbers = self._pool.astype(np.float64) if self._dtype.kind != "O" else None
        binary = self._numbers is not None and bool(np.isin(self._numbers, (0, 1)).all())
        # A generated mask must look like padding, because runtimes disagree on rows that are completely masked.
        self._is_mask = self._numbers is not None and (
            "mask" in name.lower()
            or (binary and len(requests[0]) > 1 and not self.is_float and examples[0].ndim > 1)
        )
        widths = {array.shape[-1] if array.ndim > 1 else 1 for array in examples}
        self._columns = widths.pop() if len(widths) == 1 else 0
        self._pads = self._is_mask and binary and examples[0].ndim > 1
        self._positions = find_positions(name, requests) if self.is_integer and not self._is_mask else None
        self.is_structure = self._is_mask or self._positions is not None
        self.has_nan = self.is_float and bool(np.isnan(self._pool.astype(np.float64)).any())

    @property
    def styles(self) -> tuple[str, ...]:
        if self._is_mask or self._dtype.kind in "Ob" or isinstance(self._positions, Offsets):
            return ()
        if self.is_float:
            return FLOAT_STYLES
        lengths = (ALL_SHORTER, UNSORTED) if isinstance(self._positions, Lengths) else ()
        return (*(NEGATIVE_STYLES if self._dtype.kind == "i" else ()), *INTEGER_STYLES, *lengths)

    @property
    def highest(self) -> int:
        """The largest integer that the input's type and the user's range allow."""
        limit = np.iinfo(self._dtype).max
        return int(min(limit, self._bounds[1]) if self._bounds else limit)

    def within_bounds(self, values: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.clip(values, *self._bounds) if self._bounds else values).astype(self._dtype)

    def fitted(self, request: Tensors) -> Array:
        """Return this input from a resized request, with any lengths or offsets clipped to the new size."""
        own = request[self.name]
        return self._positions.fit(request, own).astype(own.dtype) if self._positions else own

    def plain(self, request: Tensors, rng: np.random.Generator) -> Array:
        """Return the examples' own values, for inputs that need a structure that random values do not have."""
        template = request[self.name]
        if self._numbers is None:
            return np.resize(self._pool, template.shape)
        return self._padding(template.shape, rng, pad=False) if self._pads else template

    def make(self, request: Tensors, style: str, rng: np.random.Generator) -> Array:
        """Generate values in the given style, with the shape that this input has in `request`."""
        template = request[self.name]
        shape = template.shape
        if style == ONE_CHANGED:
            rows = np.array(self.plain(request, rng))
            if not self._is_mask and rows.ndim > 1 and shape[1]:
                rows[:, shape[1] // 2] = self.make(request, DIFFERENT_ROWS, rng)[:, 0]
            return rows
        if self._pads:
            return self._padding(shape, rng, pad=True)
        if self._is_mask:
            return template
        if self._numbers is None:
            return self._texts(shape, rng)
        if self._positions and style not in (*NEGATIVE_STYLES, *INTEGER_STYLES, *EXTREME_STYLES):
            return self.within_bounds(self._positions.make(request, shape, style, rng))
        if self._dtype.kind == "b":
            return np.asarray(rng.random(shape) < 0.5 if shape else ~template)
        values = self._floats(shape, style, rng) if self.is_float else self._integers(shape, style, rng)
        with np.errstate(over="ignore"):
            return np.asarray(values).astype(self._dtype)

    def near(self, template: Array, rng: np.random.Generator, amount: float = NOISE) -> Array:
        """Return an example's values with noise added, or with some of them replaced by other example values."""
        if self._numbers is None:
            items = remixed(list(self._pool), self.kind, template.size, rng) if amount > NOISE else None
            return object_array(items, template.shape) if items else self._texts(template.shape, rng)
        if self.is_structure:
            return template
        if not self.is_float:
            others = rng.choice(self._pool, template.shape)
            return self._not_empty(np.where(rng.random(template.shape) < amount, others, template))
        finite = self._numbers[np.isfinite(self._numbers)]
        if not finite.size:
            return template
        # Scale the noise for each position along the last axis, since a table's columns differ in magnitude.
        columns = self._numbers.reshape(-1, self._columns if template.shape[-1:] == (self._columns,) else 1)
        columns = np.where(np.isfinite(columns), columns, np.median(finite))
        spread = np.maximum(columns.std(0), np.abs(columns).mean(0))
        noise = amount * np.minimum(spread, finite.std() or np.inf) * rng.normal(size=template.shape)
        values = template.astype(np.float64) + noise.reshape(template.shape)
        values = np.clip(values, *self._bounds) if self._bounds else values
        return np.asarray(np.where(np.isfinite(template), values, template)).astype(self._dtype)

    def _texts(self, shape: tuple[int, ...], rng: np.random.Generator) -> Array:
        return np.resize(rng.permutation(np.concatenate([self._pool, self._variants])), shape)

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
        elif style == MANY_MAGNITUDES and shape:
            factors = np.geomspace(0.02, 50, shape[0]).reshape([-1] + [1] * (len(shape) - 1))
            values = rng.normal(size=shape) * factors * self._column_sizes(shape, scale)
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

    def _column_sizes(self, shape: tuple[int, ...], overall: float) -> Array:
        """Estimate the magnitude of each column of a table.

        With few rows, a column can be small by chance, so only a large difference from `overall` is kept.
        """
        assert self._numbers is not None
        if len(shape) < 2 or shape[-1] != self._columns:
            return np.array(overall)
        sizes = np.nan_to_num(np.abs(self._numbers), posinf=0).reshape(-1, self._columns).max(0)
        return np.where(sizes > 0, np.minimum(4 * sizes, overall), overall)

    def _integers(self, shape: tuple[int, ...], style: str, rng: np.random.Generator) -> Array:
        low, high = int(self._pool.min()), int(self._pool.max())
        reach = 2 * max(abs(low), abs(high)) + 2
        if style == "negative values":
            low, high = -reach, -1
        elif style == "larger values":
            low, high = 0, reach
        elif style == "smaller values":
            low, high = min(low, 0), max(low, 1)
        elif style == "one value repeated":
            low = high
        elif style in HUGE_STYLES:
            low, high = HUGE_STYLES[style]
        elif style == "zeros":
            low, high = 0, 0
        elif style in (MIXED_ROWS, DIFFERENT_ROWS) and low == high:  # The rows must not be identical.
            low, high = (low - 1, low) if low > 0 else (low, low + 1)
        limits = np.iinfo(self._dtype)
        minimum, maximum = self._bounds or (limits.min, limits.max)
        low, high = (int(min(max(end, minimum, limits.min), maximum, limits.max)) for end in (low, high))
        values = np.asarray(rng.integers(low, high, shape, dtype=self._dtype, endpoint=True))
        if style == "one value of -1" and minimum <= -1 <= maximum:
            values.flat[0] = -1
        return values if style == "zeros" else self._not_empty(values)

    def _not_empty(self, ids: Array) -> Array:
        """Put a nonzero id in each all-zero row. Such a row may be pure padding, on which runtimes disagree."""
        ids = np.asarray(ids)
        if ids.ndim > 1 and self._pool.max() > 1:
            ids[..., 0] = np.where(ids.any(-1), ids[..., 0], self._pool.max())
        return ids

    def _padding(self, shape: tuple[int, ...], rng: np.random.Generator, pad: bool) -> Array:
        assert self._numbers is not None
        share = self._numbers.mean()
        kept = bool(self._numbers[0]) if 0.2 < share < 0.8 else share >= 0.5
        width = shape[-1]
        lengths = rng.integers(1, width, shape[0], endpoint=True) if pad else np.full(shape[0], width)
        if len(lengths) > 1:  # A batch is padded to its longest row.
            lengths[0] = width
        inside = np.arange(width) < lengths.reshape([-1] + [1] * (len(shape) - 1))
        return np.broadcast_to(inside == kept, shape).astype(self._dtype)
