"""How to send a column so that it arrives unchanged. What is in doubt is decoded again and compared."""

from __future__ import annotations

import contextlib
import importlib.util
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from . import cells, columns
from .arrays import Unfit, show
from .columns import Column

# The types that a row may name in place of the schema's. Others, such as "U999999999", could fill the memory.
_OWN_TYPES = re.compile(
    r"(?i)(u?int|float)\d+|bool(ean)?|object|str(ing)?|category"
    r"|(datetime64|timedelta64|period|interval)\[(?!.*dateutil)[][\w ,+:/-]+\]"
)
_REBUILD = "The model was built by an earlier tritonbuild: build it again, or convert the column"


class Written(NamedTuple):
    """A column's cells as JSON, and their tags. `own` is its type, where the schema's would change it."""

    plain: list[Any]
    tags: list[Any] | None = None
    own: Column | None = None

    def arriving(self, declared: Column) -> Column:
        """The type that it has once it is read."""
        if self.own is None:
            return columns.widened(declared, self.plain, self.tags)
        if not _OWN_TYPES.fullmatch(self.own.dtype):
            raise Unfit(f"is {declared.dtype}, but got {self.own.dtype}. Convert the column")
        if self.own.dtype != "category" or declared.dtype != "category":
            # Its own type is no way around the model's kind.
            columns.widened(declared, self.plain, self.tags)
        return columns.widened(self.own, self.plain, self.tags)

    def read(self, declared: Column) -> Any:
        return columns.series(self.arriving(declared), self.plain, self.tags)


def write(source: Any, declared: Column, has_notes: bool) -> Written:
    """`source` is a frame's column, or a list of the cells of records.

    Without `has_notes`, the reader knows no tags and no type but the declared one.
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
    # Every row then names the type, so that it stays the same when a long call is split.
    if has_notes and own and own.is_number and declared.is_number and arriving != declared:
        return _in_own_type(values, own, declared, False)
    if not has_notes:
        _check_for_earlier_model(declared, arriving, own)
    if is_records and cells.SCALARS.issuperset(map(type, values)):
        # Plain records need no pandas in the client. Without it, the server alone parses their times.
        is_plain = declared.is_number or declared.dtype in (*columns.TEXT, "object", "category")
        if (is_plain and not declared.holds and not declared.tags) or not importlib.util.find_spec("pandas"):
            return written
    is_lenient = is_records or declared.is_time or (not has_notes and declared.dtype not in columns.TEXT)
    change = _change(written, values, declared, is_lenient)
    if change is None:
        return written
    if not has_notes:
        raise Unfit(f"{change}. {_REBUILD}")
    if own is None:
        import pandas as pd

        own = columns.column_of(pd.Series(values)) if declared.is_time else Column("object")
    return _in_own_type(values, own, declared, is_records)


@contextlib.contextmanager
def in_column(name: Any) -> Iterator[None]:
    """Names the column in any failure to write or read its cells."""
    try:
        yield
    except Unfit as error:
        raise Unfit(f"has a column {str(name)!r} that {error}") from error
    except (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError) as error:
        cause = str(error).split("\n")[0].split(". You might")[0]
        raise Unfit(
            f"has a column {str(name)!r} that cannot be read as its type ({cause}). Convert it to the type "
            "that `tritonbuild inspect` shows, or build with a column of numbers, text or pandas times"
        ) from error


def _written(values: list[Any], column: Column, is_records: bool, has_notes: bool) -> Written:
    plain, tags = cells.write_all(values)
    is_object = column.dtype == "object"
    if is_object and not has_notes:  # Python's JSON has a NaN, which an earlier server reads as it is.
        return Written(plain)
    tags = tags or [None] * len(plain)
    for row, cell in enumerate(plain):
        if isinstance(cell, float) and cell != cell:
            plain[row], tags[row] = None, ["NaN"] if is_object else None
        elif column.is_number and tags[row] and cell is not None:
            raise Unfit(f"takes {column.dtype} numbers, but got {show(values[row])}. Convert the column")
        elif column.holds and tags[row] == [column.holds]:
            tags[row] = None
        elif column.holds and isinstance(cell, str) and not tags[row] and not is_records:
            tags[row] = ["text"]
    says_all = column.is_number or column.is_time or column.dtype in columns.TEXT
    return Written(plain, tags if has_notes and not says_all and any(tags) else None)


def _keeps_own_type(own: Column, declared: Column) -> bool:
    """Whether equal cells in the declared type would still be another column to the code that gets it."""
    if declared.dtype == "object":
        return own.dtype not in ("object", "str") and bool(_OWN_TYPES.fullmatch(own.dtype))
    return own.dtype == declared.dtype == "category" and own != declared


def _check_for_earlier_model(declared: Column, arriving: Column, own: Column | None) -> None:
    if arriving.categories != declared.categories:
        new = arriving.categories[len(declared.categories)]
        raise Unfit(f"has the categories {declared.categories!s:.200}, but got {new!r}. {_REBUILD}")
    if arriving != declared:
        raise Unfit(f"is {declared.dtype}, which cannot hold a gap or all the digits of a cell. {_REBUILD}")
    if own and own.ordered and declared.dtype == "category":
        shared = [category for category in declared.categories if category in own.categories]
        if not declared.ordered or shared != [c for c in own.categories if c in shared]:
            raise Unfit(f"would lose the order of its categories. {_REBUILD}")


def _in_own_type(values: list[Any], own: Column, declared: Column, is_lenient: bool) -> Written:
    written = _written(values, own, is_records=False, has_notes=True)._replace(own=own)
    change = _change(written, values, declared, is_lenient)
    if change is not None:
        raise Unfit(f"{change}. Convert the column, such as to text or to pandas times in a named zone")
    return written


def _change(written: Written, values: list[Any], declared: Column, is_lenient: bool) -> str | None:
    """The first cell that would not arrive as it is, in words.

    With `is_lenient`, any missing value may become the one that a typed column has.
    """
    column = written.arriving(declared)
    arrived = columns.series(column, written.plain, written.tags).tolist()
    any_gap = is_lenient and column.dtype != "object"
    is_float = column.is_number and "float" in column.dtype.lower()
    for sent, got in zip(values, arrived):
        if sent is got or cells.same(sent, got):
            continue
        if cells.gap_name(sent):
            is_converted = any_gap and cells.gap_name(got) is not None
        elif isinstance(sent, str):
            is_converted = bool(column.is_time or column.holds or column.tags)
        else:
            is_converted = is_float and isinstance(sent, (float, np.floating))  # Rounded, as in any tensor.
        if not is_converted:
            return f"would turn {show(sent)} into {show(got)}"
    return None
