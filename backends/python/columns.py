"""DataFrame column types: which cells each type accepts, and how the cells become a pandas column."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

import numpy as np

from . import cells
from .arrays import ConversionError, cast_numbers, object_array, show

_NUMBER = re.compile(r"(?i)(u?int\d+|float\d*|bool)(?:ean)?(?:\[pyarrow\])?")
_NOT_NULLABLE = re.compile(r"bool|u?int\d+")
_TIME = re.compile(r"(datetime64|timedelta64)\[(\w+)(, .+)?\]")
_OFFSET = re.compile(r"[T ]\d.*(Z|[+-][\d:]+)$")
_FRACTION = re.compile(r"\.(\d*[1-9])")
_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
TEXT = ("str", "string")


class Column(NamedTuple):
    """The type of a DataFrame column.

    Attributes:
        categories: For a categorical column, its categories as JSON values.
        tags: The tags of the categories, as defined in `cells`.
        holds: For an object column, the type that untagged strings are decoded to, such as "date".
    """

    dtype: str
    categories: Any = None
    ordered: bool = False
    tags: Any = None
    holds: str | None = None

    @property
    def is_number(self) -> bool:
        return bool(_NUMBER.fullmatch(self.dtype))

    @property
    def is_time(self) -> bool:
        """Whether the column contains times, which are encoded as strings."""
        return self.dtype.startswith(("datetime64", "timedelta64", "period"))


def column_of(series: Any) -> Column:
    if str(series.dtype) != "category":
        return Column(str(series.dtype))
    categories, tags = cells.write_all(series.dtype.categories.tolist())
    return Column("category", categories, bool(series.dtype.ordered), tags)


def to_json(column: Column) -> list[Any]:
    details = {key: getattr(column, key) for key in ("tags", "holds") if getattr(column, key)}
    head = column[:3] if column.dtype == "category" else column[:1]
    return [*head, details] if details else list(head)


def from_json(entry: list[Any]) -> Column:
    details = entry[-1] if isinstance(entry[-1], dict) else {}
    column = Column(*(entry[:3] if entry[0] == "category" else entry[:1]))
    return column._replace(tags=details.get("tags"), holds=details.get("holds"))


def widened(column: Column, plain: list[Any], tags: list[Any] | None) -> Column:
    """Return a type that can store these cells: `column`, or a wider type of the same kind. Does not need pandas."""
    present = [cell for cell in plain if cell is not None]
    if column.is_number:
        return _for_numbers(column, present, len(present) < len(plain))
    if column.dtype == "category":
        return _for_categories(column, plain, tags)
    if column.dtype in TEXT or column.is_time:
        for cell in present:
            if not isinstance(cell, str):
                wanted = "times or ISO 8601 strings" if column.is_time else "strings"
                fix = f"Convert the column to {column.dtype}"
                if isinstance(cell, list):
                    fix += (
                        ". To send several rows, pass a DataFrame or a list of records, not a dict of columns"
                    )
                raise ConversionError(f"requires {wanted}, but got {show(cell)}. {fix}")
    return _for_times(column, present) if _TIME.fullmatch(column.dtype) else column


def series(column: Column, plain: list[Any], tags: list[Any] | None) -> Any:
    """Create the pandas column from cells that the type `column` can store."""
    import pandas as pd

    dtype = column.dtype
    if dtype == "category":
        known = pd.Index(cells.read_all(column.categories, column.tags), tupleize_cols=False)
        codes = {_key(category): code for code, category in enumerate(column.categories)}
        found = [-1 if cell is None else codes[_key(cell)] for cell in plain]
        return pd.Series(pd.Categorical.from_codes(found, known, column.ordered))
    if column.is_time:
        return _times(dtype, plain)
    if dtype in TEXT or column.is_number:
        # Before pandas 3, this dtype would turn a missing cell into the string "None".
        if dtype == "str" and pd.__version__ < "3":
            return pd.Series([np.nan if cell is None else cell for cell in plain], dtype=object)
        # If a value is missing, pandas may convert the integers through floats and round them.
        if dtype.startswith(("Int", "UInt")):
            filled = np.array([int(cell or 0) for cell in plain], dtype.lower())
            return pd.Series(pd.arrays.IntegerArray(filled, np.array([c is None for c in plain], bool)))
        return pd.Series(plain, dtype=dtype)
    if column.holds:
        given = tags or [None] * len(plain)
        tags = [tag or ([column.holds] if isinstance(c, str) else None) for c, tag in zip(plain, given)]
    values = cells.read_all(plain, tags)
    return pd.Series(object_array(values, -1) if dtype == "object" else values, dtype=dtype)


def _for_numbers(column: Column, present: list[Any], has_missing: bool) -> Column:
    base = np.dtype(_NUMBER.sub(r"\1", column.dtype).lower())
    if base == np.float64 and {float}.issuperset(map(type, present)):
        return column
    cast = cast_numbers(object_array(present, -1), column.dtype, base).tolist()
    if base.kind == "f":
        if all(cell == kept for cell, kept in zip(present, cast) if isinstance(cell, int)):
            return column
        exact = Column("object")
    elif has_missing and _NOT_NULLABLE.fullmatch(column.dtype):
        exact = Column("object" if base.kind == "b" else column.dtype.replace("u", "U").replace("i", "I"))
    else:
        return column
    # Use float64, as pandas would, unless that would round a cell.
    return Column("float64") if base.kind != "b" and all(float(cell) == cell for cell in present) else exact


def _for_categories(column: Column, plain: list[Any], tags: list[Any] | None) -> Column:
    """Add any new categories at the end, so that the existing categories keep their codes."""
    known = {None, *map(_key, column.categories)}
    kinds = set(map(_kind, column.categories))
    categories, own_tags = list(column.categories), list(column.tags or [None] * len(column.categories))
    for cell, tag in zip(plain, tags or [None] * len(plain)):
        if _key(cell) in known:
            continue
        mismatch = f"has the categories {column.categories!s:.200}, but got {show(cell)}"
        if len(kinds) == 1 and _kind(cell) not in kinds:
            raise ConversionError(f"{mismatch}. Convert the column to the type of its categories")
        if column.ordered:
            raise ConversionError(
                f"{mismatch}, whose position in their order is unknown. Use an ordered pandas Categorical that "
                "includes this value"
            )
        known.add(_key(cell))
        categories.append(cell)
        own_tags.append(tag or (own_tags[0] if own_tags else None))
    return column._replace(categories=categories, tags=own_tags if any(own_tags) else None)


def _for_times(column: Column, texts: list[str]) -> Column:
    kind, unit, zone = _TIME.findall(column.dtype)[0]
    for text in texts if kind == "datetime64" else ():
        if not text[:4].isdigit():
            raise ConversionError(f"requires times or ISO 8601 strings, but got {show(text)}")
        if zone and not _OFFSET.search(text):
            raise ConversionError(
                f"has dtype {column.dtype}, but the value {text} has no time zone. Add one, for example with "
                "`Series.dt.tz_localize`"
            )
        if not zone and _OFFSET.search(text):
            raise ConversionError(
                f"requires times without a time zone, but the value {text} has one. Remove the time zone, for "
                "example with `Series.dt.tz_localize(None)`"
            )
    digits = max(map(len, _FRACTION.findall(" ".join(texts))), default=0)
    if digits <= _DIGITS[unit]:
        return column
    return Column(f"{kind}[{'us' if digits <= 6 else 'ns'}{zone}]")


def _times(dtype: str, texts: list[Any]) -> Any:
    import pandas as pd

    if dtype.startswith("period"):
        result = pd.Series(texts, dtype=dtype)
        kept = [str(period) == text for period, text in zip(result, texts)]
    else:
        if dtype.startswith("datetime64"):
            parsed = pd.Series(pd.to_datetime(texts, format="ISO8601", utc="," in dtype))
        else:
            parsed = pd.Series(pd.to_timedelta(texts))
        result = parsed.astype(dtype)
        kept = (result.array == parsed.array).tolist()
    for text, is_kept in zip(texts, kept):
        if text is not None and not is_kept:
            raise ConversionError(
                f"has dtype {dtype}, which cannot represent {text!r} exactly. Convert the column to {dtype}"
            )
    return result


def _kind(plain: Any) -> type:
    return float if type(plain) is int else type(plain)


def _key(plain: Any) -> Any:
    """Return a hashable key for a category. 1.0 and 1 are the same category, but True is a different one."""
    return (repr(plain),) if isinstance(plain, (list, dict, bool)) else plain
