"""Detects outputs that are empty or constant, and so make a comparison meaningless.

For example, two detectors that both find nothing in random noise have not really been compared.
"""

from collections.abc import Sequence

from tritonbuild.parity.cases import Case
from tritonbuild.repository.dtypes import Array, to_bytes


def row_keys(case: Case, rows: int) -> list[object]:
    """Return a key for each row of a case. Two rows have equal keys only if they have the same outputs."""
    return [
        tuple(_key(a[row : row + 1] if a.shape[:1] == (rows,) else a) for a in case.outputs.values())
        for row in range(rows)
    ]


def blank_outputs(cases: Sequence[Case]) -> list[str]:
    """Return the names of the outputs that are empty or constant in all of these cases."""
    return [name for name in cases[0].outputs if _is_blank([case.outputs[name] for case in cases])]


def _is_blank(arrays: Sequence[Array]) -> bool:
    arrays = [array for array in arrays if array.size]
    if len(arrays) > 1 and len(set(map(_key, arrays))) == 1:
        return True
    rows = (_key(a[row : row + 1] if a.ndim else a) for a in arrays for row in range(len(a) if a.ndim else 1))
    first = next(rows, None)
    return all(row == first for row in rows)


def _key(array: Array) -> int:
    """Hash an array's values. An array that repeats a single value has the same hash at any size."""
    flat = array.ravel()
    return hash(to_bytes(flat[:1] if (flat == flat[:1]).all() else flat))
