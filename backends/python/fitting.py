"""Chooses how to encode a DataFrame column so that it is received unchanged.

If an encoding might change a value, the column is decoded again and compared with the original.
"""

from __future__ import annotations

import contextlib
import importlib.util
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import cells, columns
from .arrays import ConversionError, show
from .columns import Column

# The dtypes that a row may specify instead of the schema's dtype. Others, such as "U999999999", could exhaust the
# server's memory.
_OWN_TYPES = re.compile(
    r"(?i)(u?int|float)\d+|bool(ean)?|object|str(ing)?|category"
    r"|(datetime64|timedelta64|period|interval)\[(?!.*dateutil)[][\w ,+:/-]+\]"
)
_REBUILD = (
    "The model was built by an earlier version of tritonbuild, which cannot receive such a column. Build the "
    "model again, or convert the column to match the model's examples"
)


class Written(NamedTuple):
    """A column's cells as JSON, and their tags. `own` is the column's own type, if the schema's would change it."""

    plain: list[Any]
    tags: list[Any] | None = None
    own: Column | None = None

    def arriving(self, declared: Column) -> Column:
        """Return the type that the column has after decoding."""
        if self.own is None:
            return columns.widened(declared, self.plain, self.tags)
        if not _OWN_TYPES.fullmatch(self.own.dtype):
            raise ConversionError(
                f"requires dtype {declared.dtype}, but got {self.own.dtype}. Convert the column to "
                f"{declared.dtype}"
            )
        if self.own.dtype != "category" or declared.dtype != "category":
            # The cells must still be valid for the declared type, even if the rows specify their own.
            columns.widened(declared, self.plain, self.tags)
        return columns.widened(self.own, self.plain, self.tags)

    def read(self, declared: Column) -> Any:
        return columns.series(self.arriving(declared), self.plain, self.tags)


def write(source: Any, declared: Column, has_notes: bool) -> Written:
    """Encode `source`, which is a DataFrame column or a list of the values from a list of records.

    If `has_notes` is false, the receiver is an earlier version that supports neither tags nor any type other than the
    declared one.
    """
    is_records = isinstance(source, list)
    values = source if is_records else source.tolist()
    own = None if is_records else columns.column_of(source)
    if own == declared and (own.dtype == "str" or (isinstance(source.dtype, np.dtype) and own.is_number)):
        return Written([None if cell != cell else cell for cell in values])
    written = _written(values, declared, is_records, has_notes)
    if has_notes and own and _keeps_own_type(own, declared):
        return _in_own_type(values, own, declared, False)
    arriving = written.arriving(declared)
    # Store the type in every row, so that it stays the same when a large request is split.
    if has_notes and own and own.is_number and declared.is_number and arriving != declared:
        return _in_own_type(values, own, declared, False)
    if not has_notes:
        _check_for_earlier_model(declared, arriving, own)
    if is_records and cells.SCALARS.issuperset(map(type, values)):
        # The client does not need pandas for plain records. Without pandas, only the server parses their times.
        is_plain = declared.is_number or declared.dtype in (*columns.TEXT, "object", "category")
        if (is_plain and not declared.holds and not declared.tags) or not importlib.util.find_spec("pandas"):
            return written
    is_lenient = is_records or declared.is_time or (not has_notes and declared.dtype not in columns.TEXT)
    change = _change(written, values, declared, is_lenient)
    if change is None:
        return written
    if not has_notes:
        raise ConversionError(f"{change}. {_REBUILD}")
    if own is None:
        import pandas as pd

        own = columns.column_of(pd.Series(values)) if declared.is_time else Column("object")
    return _in_own_type(values, own, declared, is_records)


@contextlib.contextmanager
def in_column(name: Any) -> Iterator[None]:
    """Add the column's name to any error that is raised while its cells are encoded or decoded."""
    try:
        yield
    except ConversionError as error:
        raise ConversionError(f"has a column {str(name)!r} that {error}") from error
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError) as error:
        cause = str(error).split("\n")[0].split(". You might")[0]
        raise ConversionError(
            f"has a column {str(name)!r} that cannot be read as its declared type ({cause}). Convert the column "
            "to the type that `tritonbuild inspect` shows, or build the model from examples where this column "
            "contains numbers, strings or pandas times"
        ) from error


def _written(values: list[Any], column: Column, is_records: bool, has_notes: bool) -> Written:
    plain, tags = cells.write_all(values)
    is_object = column.dtype == "object"
    # Python's json module supports NaN, so an earlier server reads it unchanged.
    if is_object and not has_notes:
        return Written(plain)
    tags = tags or [None] * len(plain)
    for row, cell in enumerate(plain):
        if isinstance(cell, float) and cell != cell:
            plain[row], tags[row] = None, ["NaN"] if is_object else None
        elif column.is_number and tags[row] and cell is not None:
            raise ConversionError(
                f"requires {column.dtype} numbers, but got {show(values[row])}. Convert the column to "
                f"{column.dtype}"
            )
        elif column.holds and tags[row] == [column.holds]:
            tags[row] = None
        elif column.holds and isinstance(cell, str) and not tags[row] and not is_records:
            tags[row] = ["text"]
    needs_no_tags = column.is_number or column.is_time or column.dtype in columns.TEXT
    return Written(plain, tags if has_notes and not needs_no_tags and any(tags) else None)


def _keeps_own_type(own: Column, declared: Column) -> bool:
    """Return whether converting to the declared type would change the column's dtype in a way that code can see.

    This can be the case even if every cell stays equal.
    """
    if declared.dtype == "object":
        return own.dtype not in ("object", "str") and bool(_OWN_TYPES.fullmatch(own.dtype))
    return own.dtype == declared.dtype == "category" and own != declared


def _check_for_earlier_model(declared: Column, arriving: Column, own: Column | None) -> None:
    if arriving.categories != declared.categories:
        new = arriving.categories[len(declared.categories)]
        raise ConversionError(f"has the categories {declared.categories!s:.200}, but got {new!r}. {_REBUILD}")
    if arriving != declared:
        raise ConversionError(
            f"has dtype {declared.dtype}, which cannot store a missing value or the full precision of one of the "
            f"cells. {_REBUILD}"
        )
    if own and own.ordered and declared.dtype == "category":
        shared = [category for category in declared.categories if category in own.categories]
        if not declared.ordered or shared != [c for c in own.categories if c in shared]:
            raise ConversionError(f"would lose the order of its categories. {_REBUILD}")


def _in_own_type(values: list[Any], own: Column, declared: Column, is_lenient: bool) -> Written:
    written = _written(values, own, is_records=False, has_notes=True)._replace(own=own)
    change = _change(written, values, declared, is_lenient)
    if change is not None:
        raise ConversionError(
            f"{change}. Convert the column, for example to strings or to pandas times with a named time zone"
        )
    return written


def _change(written: Written, values: list[Any], declared: Column, is_lenient: bool) -> str | None:
    """Describe the first cell that encoding would change, or return None if no cell changes.

    If `is_lenient` is true, any kind of missing value may become the kind that the column's dtype uses.
    """
    column = written.arriving(declared)
    arrived = columns.series(column, written.plain, written.tags).tolist()
    allows_any_missing = is_lenient and column.dtype != "object"
    is_float = column.is_number and "float" in column.dtype.lower()
    for sent, got in zip(values, arrived):
        if sent is got or cells.same(sent, got):
            continue
        if cells.missing_kind(sent):
            is_converted = allows_any_missing and cells.missing_kind(got) is not None
        elif isinstance(sent, str):
            is_converted = bool(column.is_time or column.holds or column.tags)
        else:
            # Floats may be rounded, as in any tensor.
            is_converted = is_float and isinstance(sent, (float, np.floating))
        if not is_converted:
            return f"would change {show(sent)} to {show(got)} when it is sent"
    return None
