"""Converts the cells of one CSV or TSV column to a pandas Series. A spelling with two meanings is rejected."""

import contextlib
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any

from tritonbuild._backends.python.cells import FROM_TEXT

# How pandas, R, spreadsheets and databases write a missing value. In a text column, only an empty cell is missing.
_MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "none", "null", "\\n"}
_BOOLEANS = {"true": True, "false": False}
_INTEGER = re.compile(r"[+-]?[0-9]{1,100}")
_NUMBER = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?)", re.IGNORECASE)
_NUMBER_WITH_COMMA = re.compile(r"[+-]?[0-9][0-9.]*(,[0-9]+)+(\.[0-9]+)?")
_CODE = re.compile(r"0[0-9]+|[0-9]{20,}")
_DATE = re.compile(r"[0-9]{4}[-/.][0-9]{1,2}[-/.][0-9]{1,2}([T ].+)?")
_SAMPLES = {
    "date": "2024-01-31",
    "time": "14:30:00",
    "Decimal": "1234.50",
    "UUID": "123e4567-e89b-12d3-a456-426614174000",
}
_NUMBER_RULE = "Write numbers with a decimal point, and without thousands separators or units, as in 1234.5."


class CellError(Exception):
    """A cell that cannot be read. The message continues a sentence that ends with the cell."""

    def __init__(self, row: int, message: str) -> None:
        super().__init__(message)
        self.row = row


def is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell))


def looks_like_numbers(row: Sequence[str]) -> bool:
    present = _present(row).values()
    return bool(present) and all(is_number(cell) or cell.lower() in _BOOLEANS for cell in present)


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


def times(cells: Sequence[str], zone: Any = None) -> Any:
    """Parse times that start with the year. If `zone` is given, times with a UTC offset are converted to it."""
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
        if zone and values[row].tz:
            values[row] = values[row].tz_convert(zone)
    return pd.Series(values)


def categories(cells: Sequence[str], known: Sequence[Any]) -> Any:
    """Return text. A model would treat a misspelled category as a new one, so near misses are rejected."""
    exact = {category for category in known if isinstance(category, str)}
    spellings = {_plain(category): category for category in sorted(exact)}
    for cell in dict.fromkeys(cells):
        if cell.strip() and cell not in exact and _plain(cell) in spellings:
            raise CellError(
                cells.index(cell),
                f"but the model knows this category as {spellings[_plain(cell)]!r}. Use that spelling.",
            )
    return text(cells)


def objects(cells: Sequence[str], kind: str) -> Any:
    """Return Python objects of one of the types in `FROM_TEXT`, such as "date"."""
    import pandas as pd

    values = [None] * len(cells)
    for row, cell in _present(cells).items():
        try:
            values[row] = FROM_TEXT[kind](cell)
        except (ValueError, ArithmeticError):
            raise CellError(
                row, f"but the model requires a {kind}. Write it as in {_SAMPLES[kind]}."
            ) from None
    return pd.Series(values, dtype=object)


def inferred(cells: Sequence[str], may_be_text: bool) -> Any:
    """Choose a type from the cells. If the model may take text, times and codes such as 01234 stay text."""
    present = _present(cells)
    if not present and may_be_text and any(cells):
        return text(cells)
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


def stray_text(series: Any) -> int | None:
    """Return the first row with text, if at least half of the cells in a text column are numbers."""
    present = _present([cell if isinstance(cell, str) else "" for cell in series])
    rows = [row for row, cell in present.items() if not is_number(cell)]
    return rows[0] if 0 < len(rows) <= len(present) / 2 else None


def _plain(category: str) -> str:
    """Remove what a spreadsheet or a person may change: spaces, letter case, Unicode form and leading zeros."""
    return unicodedata.normalize("NFKC", category).strip().casefold().lstrip("0")


def _present(cells: Sequence[str]) -> dict[int, str]:
    """Return the cells that are not missing, by row and without surrounding spaces."""
    return {row: cell for row, cell in enumerate(map(str.strip, cells)) if cell.lower() not in _MISSING}
