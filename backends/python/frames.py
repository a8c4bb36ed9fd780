"""pandas frames as one JSON object a row, so that they can be split and stacked like any batch.

The columns' names and types are in a schema, which is JSON too: a list of [name, type], with a
categorical column's categories and order after those.
"""

from __future__ import annotations

import json
import re
from typing import Any

import numpy as np

from .arrays import Unfit, cast_numbers, object_array, show

INDEX = "__index__"


def is_frame(value: Any) -> bool:
    return type(value).__module__.split(".")[0] == "pandas" and hasattr(value, "columns")


def schema_of(frame: Any) -> str:
    if frame.columns.has_duplicates or not all(
        isinstance(name, (str, int)) for name in frame.columns.tolist()
    ):
        raise Unfit("needs columns with distinct names that are text or whole numbers")
    columns = []
    for name, dtype in zip(frame.columns.tolist(), frame.dtypes):
        extra = [_cells(dtype.categories), bool(dtype.ordered)] if str(dtype) == "category" else []
        columns.append([name, str(dtype), *extra])
    return json.dumps(columns)


def has_own_index(frame: Any) -> bool:
    return frame.index.tolist() != list(range(len(frame)))


def encode(value: Any, schema: str | None) -> Any:
    """A frame, or a list of records. An index other than 0, 1, 2, … travels in each row."""
    columns = json.loads(schema or "[]")
    if is_frame(value):
        cells = {str(name): _cells(value[name]) for name in value.columns}
        if has_own_index(value):
            cells[INDEX] = _cells(value.index)
        records = [dict(zip(cells, row)) for row in zip(*cells.values())]
    else:
        records = [value] if isinstance(value, dict) else value
        if not isinstance(records, list):
            raise Unfit(f"takes a pandas frame or a list of records, but got {show(value)}")
    for column in columns:
        _column(records, column)
    unknown = {key for record in records for key in record} - {INDEX, *(str(column[0]) for column in columns)}
    if unknown:
        known = ", ".join(str(column[0]) for column in columns)
        raise Unfit(f"has the unknown column {min(map(str, unknown))!r}. Its columns are {known}")
    try:
        return object_array([json.dumps(record, separators=(",", ":")).encode() for record in records], -1)
    except TypeError as error:
        raise Unfit(f"takes cells that are numbers, text, times or JSON: {error}") from error


def decode(array: Any, schema: str | None) -> Any:
    import pandas as pd

    try:
        records = [json.loads(item) for item in array.flat]
        frame = pd.DataFrame({c[0]: _series(_column(records, c), *c[1:]) for c in json.loads(schema or "[]")})
    except Unfit:
        raise
    except (ValueError, TypeError) as error:
        raise Unfit(f"does not hold the frame's rows: {error}") from error
    if records and all(INDEX in record for record in records):
        frame.index = pd.Index([tuple(r[INDEX]) if isinstance(r[INDEX], list) else r[INDEX] for r in records])
    return frame


def _cells(series: Any) -> list[Any]:
    import pandas as pd

    def plain(cell: Any) -> Any:
        if cell is pd.NA or cell is pd.NaT or (isinstance(cell, float) and cell != cell):
            return None
        if isinstance(cell, (np.generic, np.ndarray)):
            return cell.tolist()
        return cell.isoformat() if hasattr(cell, "isoformat") else cell

    return [plain(cell) for cell in series.tolist()]


def _column(records: list[Any], column: list[Any]) -> list[Any]:
    """One column's cells, if its type holds them without loss."""
    name, dtype = str(column[0]), column[1]
    if not all(isinstance(record, dict) and name in record for record in records):
        raise Unfit(f"lacks the column {name!r}")
    cells = [record[name] for record in records]
    if dtype == "category":
        for cell in cells:
            if cell is not None and cell not in column[2]:
                raise Unfit(f"has {cell!r} in column {name!r}, whose categories are {column[2]}")
    elif dtype.lower().startswith(("int", "uint", "float", "bool")) and not dtype.startswith("interval"):
        nullable = not re.fullmatch(r"bool|u?int\d+", dtype)
        base = "bool" if dtype == "boolean" else dtype.lower().split("[")[0]
        present = [cell for cell in cells if cell is not None or not nullable]
        try:
            cast_numbers(object_array(present, -1), dtype, np.dtype(base))
        except Unfit as error:
            raise Unfit(f"has a column {name!r} that {error}") from error
    return cells


def _series(cells: list[Any], dtype: str, categories: Any = None, ordered: bool = False) -> Any:
    import pandas as pd

    if dtype == "category":
        return pd.Series(pd.Categorical(cells, categories, ordered))
    if dtype.startswith("datetime64"):
        return pd.Series(pd.to_datetime(cells, format="ISO8601", utc="," in dtype)).astype(dtype)
    if dtype.startswith("timedelta64"):
        return pd.Series(pd.to_timedelta(cells)).astype(dtype)
    if dtype == "str" and pd.__version__ < "3":  # There it would spell out a missing cell as "None".
        dtype = "object"
    return pd.Series(cells, dtype=dtype)
