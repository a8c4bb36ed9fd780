"""Whether answers show anything. Two models that both find nothing in noise have not been compared."""

from collections.abc import Sequence

from tritonbuild.parity.cases import Case
from tritonbuild.repository.dtypes import Array, to_bytes


def row_keys(case: Case, rows: int) -> list[object]:
    """For each row of a call, a value that is equal only for rows with the same answer."""
    return [
        tuple(_key(a[row : row + 1] if a.shape[:1] == (rows,) else a) for a in case.outputs.values())
        for row in range(rows)
    ]


def blank_outputs(cases: Sequence[Case]) -> list[str]:
    """The outputs that are empty or constant in all of these cases."""
    return [name for name in cases[0].outputs if _is_blank([case.outputs[name] for case in cases])]


def _is_blank(answers: Sequence[Array]) -> bool:
    answers = [array for array in answers if array.size]
    if len(answers) > 1 and len(set(map(_key, answers))) == 1:
        return True
    rows = (
        _key(a[row : row + 1] if a.ndim else a) for a in answers for row in range(len(a) if a.ndim else 1)
    )
    first = next(rows, None)
    return all(row == first for row in rows)


def _key(array: Array) -> int:
    """An array that repeats one value has the same key at any size."""
    flat = array.ravel()
    return hash(to_bytes(flat[:1] if (flat == flat[:1]).all() else flat))
