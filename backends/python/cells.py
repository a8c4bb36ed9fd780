"""Encodes one DataFrame cell as plain JSON, plus a tag for any type information that JSON cannot express.

For example, a date is "2024-12-25" with the tag ["date"]. A cell that JSON represents exactly has the tag None.
"""

from __future__ import annotations

import base64
import datetime as dt
import sys
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

from .arrays import ConversionError, check_keys, listed, show

SCALARS = {str, int, float, bool, type(None)}
# The types that can be fully restored from their string form.
FROM_TEXT: dict[str, Any] = {
    "date": dt.date.fromisoformat,
    "time": dt.time.fromisoformat,
    "Decimal": Decimal,
    "UUID": UUID,
}


def missing_kind(cell: Any) -> str | None:
    """Return the kind of missing value ("None", "NaN", "NA" or "NaT"), or None if the cell is not missing."""
    if isinstance(cell, (float, np.floating)):
        return "NaN" if cell != cell else None
    return {"NoneType": "None", "NAType": "NA", "NaTType": "NaT"}.get(type(cell).__name__)


def write(cell: Any) -> tuple[Any, Any]:
    """Return the cell's JSON value and its tag."""
    if cell is None or (isinstance(cell, (str, int, float)) and not isinstance(cell, np.generic)):
        return cell, None
    if isinstance(cell, (np.generic, np.ndarray)):
        plain, tag = write(listed(cell))
        dtype = cell.dtype.name if cell.dtype.kind in "biuf" else "O"
        return plain, ["array", dtype, tag] if cell.ndim else tag
    if isinstance(cell, (list, tuple)):
        items, tags = write_all(cell)
        return items, ["tuple", tags] if isinstance(cell, tuple) else tags and ["list", tags]
    if isinstance(cell, dict):
        check_keys(cell)
        items, tags = write_all(cell.values())
        return dict(zip(cell, items)), tags and ["dict", {key: tag for key, tag in zip(cell, tags) if tag}]
    if missing_kind(cell):
        return None, [missing_kind(cell)]
    if isinstance(cell, bytes):
        return base64.b64encode(cell).decode(), ["bytes"]
    if isinstance(cell, dt.datetime):
        zone = getattr(cell.tzinfo, "key", None) or getattr(cell.tzinfo, "zone", None)
        return cell.isoformat(), ["datetime", getattr(cell, "unit", None), zone, bool(cell.fold)]
    if isinstance(cell, dt.timedelta):
        import pandas as pd

        return pd.Timedelta(cell).isoformat(), ["timedelta", getattr(cell, "unit", None)]
    for kind in (dt.date, dt.time, Decimal, UUID):
        if isinstance(cell, kind):
            return str(cell), [kind.__name__]
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(cell, pandas.Period):
        return str(cell), ["Period", cell.freqstr]
    if pandas and isinstance(cell, pandas.Interval):
        ends, tags = write_all([cell.left, cell.right])
        return ends, ["Interval", tags, cell.closed]
    raise ConversionError(
        f"contains {show(cell)}, which is not supported in a DataFrame cell. Convert it to a number, a string or "
        "a JSON value"
    )


def write_all(cells: Any) -> tuple[list[Any], list[Any] | None]:
    """Return the JSON value and the tag of each cell. The list of tags is None if no cell needs one."""
    if SCALARS.issuperset(map(type, cells)):
        return list(cells), None
    plain, tags = map(list, zip(*map(write, cells)))
    return plain, tags if any(tags) else None


def read(plain: Any, tag: Any) -> Any:
    """The inverse of `write`."""
    if not tag:
        return plain
    import pandas as pd

    name, *details = tag
    if name in FROM_TEXT:
        return FROM_TEXT[name](plain)
    readers: dict[str, Any] = {
        "text": lambda: plain,
        "NaN": lambda: np.nan,
        "NA": lambda: pd.NA,
        "NaT": lambda: pd.NaT,
        "bytes": lambda: base64.b64decode(plain),
        "list": lambda tags: read_all(plain, tags),
        "tuple": lambda tags: tuple(read_all(plain, tags)),
        "dict": lambda tags: {key: read(item, tags.get(key)) for key, item in plain.items()},
        "array": lambda dtype, tag: np.array(
            read(plain, tag), dtype if np.dtype(dtype).kind in "biuf" else "O"
        ),
        "datetime": lambda *details: _datetime(plain, *details),
        "timedelta": lambda unit: (
            pd.Timedelta(plain).as_unit(unit) if unit else pd.Timedelta(plain).to_pytimedelta()
        ),
        "Period": lambda frequency: pd.Period(plain, frequency),
        "Interval": lambda tags, closed: pd.Interval(*read_all(plain, tags), closed),
    }
    return readers[name](*details)


def read_all(plain: list[Any], tags: list[Any] | None) -> list[Any]:
    return list(map(read, plain, tags)) if tags else plain


def same(sent: Any, arrived: Any) -> bool:
    """Return whether a cell is unchanged after being sent. 1 may become 1.0, and a tuple or array may become a list."""
    sent, arrived = (c.tolist() if isinstance(c, (np.generic, np.ndarray)) else c for c in (sent, arrived))
    if missing_kind(sent) or missing_kind(arrived):
        return missing_kind(sent) == missing_kind(arrived)
    if isinstance(sent, (list, tuple)) and isinstance(arrived, (list, tuple)):
        return len(sent) == len(arrived) and all(map(same, sent, arrived))
    if isinstance(sent, dict) and isinstance(arrived, dict):
        return list(sent) == list(arrived) and all(map(same, sent.values(), arrived.values()))
    if isinstance(sent, (dt.datetime, dt.time)) and isinstance(arrived, (dt.datetime, dt.time)):
        # Times in different time zones can compare equal, yet differ in their hour or in the next day's UTC offset.
        return (sent.isoformat(), str(sent.tzinfo)) == (arrived.isoformat(), str(arrived.tzinfo))
    if isinstance(sent, Decimal):
        return isinstance(arrived, Decimal) and str(sent) == str(arrived)
    return bool(sent == arrived)


def _datetime(text: str, unit: str | None, zone: str | None, fold: bool) -> Any:
    """Parse a datetime. The result is a pandas Timestamp if `unit` is given."""
    import pandas as pd

    stamp = pd.Timestamp(text)
    if zone:
        stamp = stamp.tz_convert(zone)
    if unit:
        return stamp.as_unit(unit)
    # pandas 2 returns a pytz time zone, which does not update its UTC offset in date arithmetic.
    if zone and sys.version_info >= (3, 9):
        from zoneinfo import ZoneInfo

        return stamp.to_pydatetime().replace(tzinfo=ZoneInfo(zone), fold=fold)
    return stamp.to_pydatetime().replace(fold=fold)
