"""Generators of realistic inputs.

Each function is a `Draw` or returns one. In a shape, None stands for the sequence length of the request.
"""

import numpy as np


def _shape(size, shape):
    return (size.rows, *(size.length if n is None else n for n in shape))


def normal(*shape, mean=0.0, scale=1.0, dtype=np.float32):
    return lambda rng, size: rng.normal(mean, scale, _shape(size, shape)).astype(dtype)


def uniform(*shape, low=0.0, high=1.0):
    return lambda rng, size: rng.uniform(low, high, _shape(size, shape)).astype(np.float32)


def amounts(*shape, median=50.0, spread=1.0):
    """Draw positive values with a long tail, such as prices."""
    return lambda rng, size: rng.lognormal(np.log(median), spread, _shape(size, shape)).astype(np.float32)


def integers(*shape, low=0, high, dtype=np.int64):
    return lambda rng, size: rng.integers(low, high, _shape(size, shape)).astype(dtype)


def counts(*shape, mean=3.0):
    return lambda rng, size: rng.poisson(mean, _shape(size, shape)).astype(np.int64)


def with_gaps(draw, share=0.2):
    def gappy(rng, size):
        values = draw(rng, size)
        values[rng.random(values.shape) < share] = np.nan
        return values

    return gappy


def pictures(channels, side, channels_last=False, dtype=np.float32):
    """Draw images of a bright spot on a shaded background. Pixels range from 0 to 1, or from 0 to 255 for uint8."""

    def draw(rng, size):
        y, x = np.mgrid[0 : 1 : side * 1j, 0 : 1 : side * 1j]
        down, across, slope = rng.random((3, size.rows, 1, 1, 1))
        spot = np.exp(-20 * ((y - down) ** 2 + (x - across) ** 2))
        color = rng.random((size.rows, channels, 1, 1))
        pixels = color * spot + 0.4 * slope * x + rng.normal(0, 0.03, (size.rows, channels, side, side))
        pixels = pixels.clip(0, 1) * (255 if dtype == np.uint8 else 1)
        return np.ascontiguousarray(np.moveaxis(pixels, 1, -1) if channels_last else pixels, dtype)

    return draw


def series(rng, size):
    """Draw random walks that start near 100."""
    return (100 + rng.normal(0, 2, (size.rows, size.length)).cumsum(1)).astype(np.float32)


def mask(dtype=np.int64):
    return lambda rng, size: (np.arange(size.length) < size.lengths[:, None]).astype(dtype)


def no_padding(dtype=np.int64):
    return lambda rng, size: np.ones((size.rows, size.length), dtype)


def lengths(rng, size):
    return size.lengths.astype(np.int64)


def tokens(vocabulary, dtype=np.int64):
    """Draw token IDs of 1 or more, padded with 0."""
    ids = integers(None, low=1, high=vocabulary, dtype=dtype)
    return lambda rng, size: ids(rng, size) * mask(dtype)(rng, size)


# The columns are an income, an age, an interest rate, a balance and a count of events.
LEDGER_MEANS = np.float32([6e4, 40, 3e-3, 1e6, 5])
LEDGER_SCALES = np.float32([2e4, 12, 1e-3, 3e5, 2])
ledger = normal(5, mean=LEDGER_MEANS, scale=LEDGER_SCALES)

_WORDS = "good great fine bad awful slow the a is was not very service food price Good BAD 42 7 ok! why?"


def sentences(rng, size):
    return [" ".join(rng.choice(_WORDS.split(), length)) for length in size.lengths]


def records(**fields):
    """Draw a list of dicts. Each field is a list of choices, or a function that accepts the random generator."""

    def value(rng, field):
        return field(rng) if callable(field) else field[rng.integers(len(field))]

    return lambda rng, size: [{k: value(rng, field) for k, field in fields.items()} for _ in range(size.rows)]


def frame(**fields):
    def draw(rng, size):
        import pandas as pd

        return pd.DataFrame(records(**fields)(rng, size))

    return draw


def between(low, high):
    """Return a field that draws integers if the limits are integers, and otherwise floats with two decimals."""
    if isinstance(low, int):
        return lambda rng: int(rng.integers(low, high + 1))
    return lambda rng: round(float(rng.uniform(low, high)), 2)
