"""Converts the cells of one CSV or TSV column to a pandas Series. A spelling with two meanings is rejected."""

import contextlib
import math
import re
from collections.abc import Sequence
from typing import Any

# How pandas, R, spreadsheets and databases write a missing value. In a text column, only an empty cell is missing.
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "\\n"}
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)", re.IGNORECASE)
_NUMBER_WITH_COMMA = re.compile(r"[+-]?[0-9][0-9.]*(,[0-9]+)+(\.[0-9]+)?")
_CODE = re.compile(r"0[0-9]+|[0-9]{20,}")
_DATE = re.compile(r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}([T ].+)?")
_NUMBER_RULE = "Write numbers with a decimal point, and without thousands separators or units, as in 1234.5."


class CellError(Exception):
    """A cell that cannot be read. The message continues a sentence that ends with the cell."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def text(cells: Sequence[str]) -> Any:
    import pandas as pd

    return pd.Series([cell or math.nan for cell in cells], dtype=None if any(cells) else object)


def numbers(cells: Sequence[str]) -> Any:
    """Return integers if all cells are integers, and floats otherwise. An integer is never rounded."""
    import pandas as pd

    values: list[Any] = [math.nan] * len(cells)
    for row, cell in _present(cells).items():
        if _INTEGER.fullmatch(cell):
            values[row] = int(cell)
        elif is_number(cell):
            values[row] = float(cell)
        elif cell.lower() in _BOOLEANS:
            values[row] = int(_BOOLEANS[cell.lower()])
        else:
            raise CellError(
                row,
                f"but the model requires a number. {_NUMBER_RULE} Leave the cell empty for a missing value.",
            )
    series = pd.Series(values)
    is_rounded = any(
        isinstance(own, int) and own != kept for own, kept in zip(values, series.tolist(), strict=True)
    )
    return pd.Series(values, dtype=object) if is_rounded else series


def booleans(cells: Sequence[str]) -> Any:
    import pandas as pd

    spellings = {**_BOOLEANS, "yes": True, "no": False, "1": True, "0": False, "1.0": True, "0.0": False}
    values: list[bool | None] = [None] * len(cells)
    for row, cell in _present(cells).items():
        if cell.lower() not in spellings:
            raise CellError(row, "but the model requires a boolean. Write true or false.")
        values[row] = spellings[cell.lower()]
    return pd.Series(values, dtype="boolean" if None in values else bool)


def times(cells: Sequence[str]) -> Any:
    """Parse times that start with the year. Times with different UTC offsets stay separate objects."""
    import pandas as pd

    values = [pd.NaT] * len(cells)
    for row, cell in _present(cells).items():
        with contextlib.suppress(ValueError):
            values[row] = pd.Timestamp(cell) if _DATE.fullmatch(cell) else pd.NaT
        if values[row] is pd.NaT:
            raise CellError(
                row,
                "but the model requires a date. Write it with the year first, as in 2024-01-31 or "
                "2024-01-31 14:30:00, so that the day and the month cannot be confused.",
            )
    return pd.Series(values)


def inferred(cells: Sequence[str], may_be_text: bool) -> Any:
    """Choose a type from the cells. If the model may take text, times and codes such as 01234 stay text."""
    present = _present(cells)
    if present and all(cell.lower() in _BOOLEANS for cell in present.values()):
        return booleans(cells)
    others = {row: cell for row, cell in present.items() if not is_number(cell)}
    if not others:
        has_codes = may_be_text and any(map(_CODE.fullmatch, present.values()))
        return text(cells) if has_codes else numbers(cells)
    if all(map(_NUMBER_WITH_COMMA.fullmatch, others.values())):
        raise CellError(
            next(iter(others)),
            f"in which the comma has several possible meanings. {_NUMBER_RULE} If the column is text, use a "
            "Parquet file, which stores the type of each column.",
        )
    if not may_be_text and all(map(_DATE.fullmatch, present.values())):
        return times(cells)
    return text(cells)


def _present(cells: Sequence[str]) -> dict[int, str]:
    """Return the cells that are not missing, by row and without surrounding spaces."""
    return {row: cell for row, cell in enumerate(map(str.strip, cells)) if cell.lower() not in _MISSING}
