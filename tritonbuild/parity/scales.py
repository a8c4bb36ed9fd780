"""How large each column of an output usually is.

A sum's rounding error follows the size of its terms, so a value that is near zero by chance may be as far
off as the usual values of its column. The other columns say nothing about that: a price of a million must not
loosen the tolerance of the discount beside it.
"""

from collections.abc import Sequence

import numpy as np

from tritonbuild.repository.dtypes import Array

_MOST_ROWS = 128  # Of one answer. More would not change a median.
_FEW_ROWS = 4
_CHANCE = 30  # How much smaller than usual one of few values may be.


def column_scales(samples: Sequence[Array]) -> Array:
    """The scale at each position of a row, from answers whose axis 0 is the batch.

    The result broadcasts against the answers. An axis whose size varies has no columns, so it has size 1.
    """
    samples = [sample for sample in samples if sample.ndim == samples[0].ndim]
    sizes = zip(*(sample.shape for sample in samples), strict=True)
    shape = [own[0] if len(set(own)) == 1 else 1 for own in sizes]
    # Where all answers have one size, axis 0 may as well count columns, provided that there are enough answers.
    if shape and len(samples) < _FEW_ROWS:
        shape[0] = 1
    rows = np.concatenate([_rows(sample, shape) for sample in samples])
    scales = _median_size(rows)
    if len(rows) < _FEW_ROWS and scales.size:
        scales = np.maximum(
            np.maximum(scales, np.quantile(scales, 0.25)), (_CHANCE * scales).clip(0, scales.max())
        )
    return scales.reshape(shape)


def scales_for(answer: Array, usual: Array | None) -> Array:
    """The scales for one answer: the usual ones, or its own where its columns are larger."""
    if usual is None or usual.ndim != answer.ndim:
        return column_scales([answer])
    shape = [size if size == own else 1 for size, own in zip(usual.shape, answer.shape, strict=True)]
    return np.maximum(*(_median_size(_rows(array, shape)) for array in (usual, answer))).reshape(shape)


def _rows(array: Array, shape: Sequence[int]) -> Array:
    """As a matrix with a column for each position in `shape`."""
    pooled = [axis for axis, size in enumerate(shape) if size == 1]
    columns = int(np.prod(shape))
    matrix = np.moveaxis(array, pooled, range(len(pooled))).reshape(array.size // max(columns, 1), columns)
    most = max(_MOST_ROWS, 2**16 // max(columns, 1))
    return matrix[np.linspace(0, len(matrix) - 1, most).astype(int)] if len(matrix) > most else matrix


def _median_size(rows: Array) -> Array:
    """Of each column's distinct finite magnitudes other than zero.

    Counting a repeated value once keeps a mask's -1e9 from becoming the scale of the logits beside it.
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
