"""Computes the scale (usual magnitude) of each column of an output, which sets the default absolute tolerance.

The rounding error of a sum depends on the size of its terms, so a value that happens to be near zero can have as
large an error as the other values in its column. Each column needs its own scale: a price of a million must not
loosen the tolerance for the discount in the next column.
"""

from collections.abc import Sequence

import numpy as np

from tritonbuild.repository.dtypes import Array

_MAX_ROWS = 128  # Rows to sample from a large output. More rows would not change the median.
_FEW_ROWS = 4
_CHANCE = 30  # With only a few rows, a column may be this many times smaller than usual by chance.


def column_scales(samples: Sequence[Array]) -> Array:
    """Return the scale at each position of a row, from samples of an output whose axis 0 is the batch.

    The result broadcasts against the samples. An axis whose size varies is not treated as columns, so it has size 1
    in the result.
    """
    samples = [sample for sample in samples if sample.ndim == samples[0].ndim]
    sizes = zip(*(sample.shape for sample in samples), strict=True)
    shape = [own[0] if len(set(own)) == 1 else 1 for own in sizes]
    # If axis 0 has the same size in all samples, it is treated as columns too, but only given enough samples.
    if shape and len(samples) < _FEW_ROWS:
        shape[0] = 1
    rows = np.concatenate([_rows(sample, shape) for sample in samples])
    scales = _median_size(rows)
    if len(rows) < _FEW_ROWS and scales.size:
        scales = np.maximum(
            np.maximum(scales, np.quantile(scales, 0.25)), (_CHANCE * scales).clip(0, scales.max())
        )
    return scales.reshape(shape)


def scales_for(output: Array, usual: Array | None) -> Array:
    """Return the scales for one output: for each column, the larger of the usual scale and its own scale."""
    if usual is None or usual.ndim != output.ndim:
        return column_scales([output])
    shape = [size if size == own else 1 for size, own in zip(usual.shape, output.shape, strict=True)]
    return np.maximum(*(_median_size(_rows(array, shape)) for array in (usual, output))).reshape(shape)


def _rows(array: Array, shape: Sequence[int]) -> Array:
    """Reshape the array to a matrix with one column for each position in `shape`, sampling rows if there are many."""
    pooled = [axis for axis, size in enumerate(shape) if size == 1]
    columns = int(np.prod(shape))
    matrix = np.moveaxis(array, pooled, range(len(pooled))).reshape(array.size // max(columns, 1), columns)
    limit = max(_MAX_ROWS, 2**16 // max(columns, 1))
    return matrix[np.linspace(0, len(matrix) - 1, limit).astype(int)] if len(matrix) > limit else matrix


def _median_size(rows: Array) -> Array:
    """Return the median of each column's distinct, finite, nonzero magnitudes.

    Repeated values count once, so that a mask value such as -1e9 does not become the scale of the real logits.
    """
    if not len(rows):
        return np.zeros(rows.shape[1])
    sizes = np.sort(np.abs(rows.astype(np.float64)), axis=0)
    unused = ~np.isfinite(sizes) | (sizes == 0)
    unused[1:] |= sizes[1:] == sizes[:-1]
    sizes[unused] = np.inf
    sizes.sort(axis=0)
    middle = np.maximum((~unused).sum(0) - 1, 0) // 2
    return np.nan_to_num(sizes[middle, np.arange(sizes.shape[1])], posinf=0.0)
