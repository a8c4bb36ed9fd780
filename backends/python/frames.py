"""Encodes a pandas DataFrame as one JSON object per row, so that it can be split and batched like any tensor.

The column names and types are stored in a schema, which is also JSON: a list of [name, type] entries. A categorical
column's entry continues with its categories and whether they are ordered. Any entry may end with a dict of details.

Cells are plain JSON. Information that JSON cannot express goes into the row's notes: the tags of its cells, and any
column type that differs from the schema's. Earlier versions of tritonbuild ignore notes, so rows may only have notes
if the schema has details.
"""

from __future__ import annotations

import functools
import itertools
import json
from typing import Any

from . import cells, columns, fitting
from .arrays import ConversionError, object_array, show
from .columns import Column
from .fitting import Written, in_column

INDEX = "__index__"
NOTES = "__notes__"
_MAX_TYPE_BYTES = 2**26
_ROW_FORMAT = "Each element must be a JSON object that maps column names to values"
_dumps = json.JSONEncoder(separators=(",", ":")).encode


def is_frame(value: Any) -> bool:
    return any(k.__name__ == "DataFrame" and k.__module__.startswith("pandas") for k in type(value).__mro__)


def schema_of(frame: Any) -> str:
    entries = []
    for name, (_, source) in zip(_names(frame), frame.items()):
        if name in (INDEX, NOTES):
            raise ConversionError(f"has a column named {name!r}, which is a reserved name. Rename the column")
        with in_column(name):
            column = columns.column_of(source)
            if column.dtype == "object":
                kinds = {type(cell).__name__ for cell in source if not cells.missing_kind(cell)}
                column = column._replace(holds=next((k for k in cells.FROM_TEXT if kinds == {k}), None))
        entries.append([name, *columns.to_json(column)])
    if entries and not _has_details(entries):
        # Use the shortest entry, because an earlier client ignores the details of a plain column but fails on those
        # of a categorical column in a response.
        min(entries, key=len).append({"notes": True})
    return json.dumps(entries)


def without_notes(schema: str) -> str:
    """Remove the {"notes": true} marker. If that was the only detail, the result is what earlier versions wrote."""
    return json.dumps([[part for part in entry if part != {"notes": True}] for entry in json.loads(schema)])


def has_own_index(frame: Any) -> bool:
    import pandas as pd

    return frame.index.name is not None or not frame.index.equals(pd.RangeIndex(len(frame)))


def encode(value: Any, schema: str | None) -> Any:
    """Encode a DataFrame or a list of records. An index other than 0, 1, 2, … is stored in each row."""
    declared, has_notes = _parse(schema)
    sources = _sources(value, declared)
    rows: list[dict[str, Any]] = [{} for _ in range(1 if isinstance(value, dict) else len(value))]
    for name, column in declared.items():
        with in_column(name):
            _put(rows, str(name), fitting.write(sources[str(name)], column, has_notes))
    if is_frame(value) and has_own_index(value):
        with in_column(INDEX):
            _put_index(rows, value.index)
    return object_array([_dumps(row).encode() for row in rows], -1)


def decode(array: Any, schema: str | None) -> Any:
    import pandas as pd

    rows, found = _rows(array), {}
    for name, column in _parse(schema)[0].items():
        _require(rows, str(name))
        with in_column(name):
            found[name] = _joined([part.read(column) for part in _take(rows, str(name))])
    frame = pd.DataFrame(found) if found else pd.DataFrame(index=range(len(rows)))
    if rows and INDEX not in found and all(INDEX in row for row in rows):
        with in_column(INDEX):
            frame.index = _index(rows)
    return frame


def types_of(array: Any, schema: str | None) -> str:
    """Return the column types that `decode` would produce, as a string to compare. Much cheaper than decoding."""
    try:
        rows = _rows(array)
        return repr([[p.arriving(c) for p in _take(rows, str(n))] for n, c in _parse(schema)[0].items()])
    except Exception:  # `decode` will report the error.
        return ""


def records(frame: Any) -> list[dict[str, Any]]:
    """Return the rows as plain JSON, without notes."""
    named = [*frame.items(), *([(INDEX, frame.index)] if has_own_index(frame) else [])]
    plain = {
        str(name): [None if cells.missing_kind(cell) else cells.write(cell)[0] for cell in source.tolist()]
        for name, source in named
    }
    return [dict(zip(plain, row)) for row in zip(*plain.values())]


@functools.lru_cache(maxsize=256)
def _parse(schema: str | None) -> tuple[dict[Any, Column], bool]:
    """Return the columns keyed by name, and whether rows may have notes."""
    entries = json.loads(schema or "[]")
    return {entry[0]: columns.from_json(entry[1:]) for entry in entries}, _has_details(entries)


def _has_details(entries: list[Any]) -> bool:
    return any(isinstance(entry[-1], dict) for entry in entries)


def _names(frame: Any) -> list[Any]:
    names, seen = frame.columns.tolist(), set()
    for name in names:
        if not isinstance(name, (str, int)):
            raise ConversionError(
                f"has a column whose name is {show(name)}. Use a string or an integer as the name of each column"
            )
        if str(name) in seen:
            raise ConversionError(
                f"has duplicate columns named {str(name)!r}. Give each column a unique name"
            )
        seen.add(str(name))
    return names


def _sources(value: Any, declared: dict[Any, Column]) -> dict[str, Any]:
    """Return each column of a DataFrame or a list of records, keyed by its name as a string."""
    known = list(map(str, declared))
    if is_frame(value):
        sources = {str(name): source for name, (_, source) in zip(_names(value), value.items())}
        rows, given = [sources], set(sources)
    else:
        rows = [value] if isinstance(value, dict) else value
        if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
            raise ConversionError(
                f"requires a pandas DataFrame or a list of records (dicts), but got {show(value)}"
            )
        by_text = [{str(key): cell for key, cell in row.items()} for row in rows]
        if list(map(len, by_text)) != list(map(len, rows)):
            raise ConversionError(
                "has duplicate columns whose names are equal as strings, such as 1 and '1'. Keep only one of them"
            )
        rows, given = by_text, {key for row in by_text for key in row} - {INDEX}
        sources = {name: [row.get(name) for row in rows] for name in known}
    for name in known:
        _require(rows, name)
    for name in sorted(given.difference(known)):
        raise ConversionError(
            f"has an unknown column {name!r}. Remove it, so that only these columns remain: {', '.join(known)}"
        )
    return sources


def _require(rows: list[dict[str, Any]], name: str) -> None:
    if not all(name in row for row in rows):
        raise ConversionError(f"is missing the column {name!r}. Include that column in every row")


def _rows(array: Any) -> list[dict[str, Any]]:
    try:
        rows = [json.loads(item) for item in array.flat]
    except (ValueError, TypeError) as error:
        raise ConversionError(f"cannot be decoded as DataFrame rows ({error}). {_ROW_FORMAT}") from error
    if not all(isinstance(row, dict) for row in rows):
        raise ConversionError(f"cannot be decoded as DataFrame rows. {_ROW_FORMAT}")
    return rows


def _put(rows: list[dict[str, Any]], name: str, written: Written) -> None:
    for row, cell in zip(rows, written.plain):
        row[name] = cell
    for row, tag in zip(rows, written.tags or ()):
        if tag:
            _note(row, name)["tag"] = tag
    if written.own:
        own = columns.to_json(written.own)
        # The type is repeated in every row, because a request may be split.
        if len(_dumps(own)) * len(rows) > _MAX_TYPE_BYTES:
            raise ConversionError(
                "has different categories than the model's examples, and too many of them to send with every "
                "row. Convert the column to strings"
            )
        for row in rows:
            _note(row, name)["type"] = own


def _note(row: dict[str, Any], name: str) -> dict[str, Any]:
    return row.setdefault(NOTES, {}).setdefault(name, {})


def _take(rows: list[dict[str, Any]], name: str) -> list[Written]:
    """Return a column as runs of cells with the same type. Rows from several DataFrames can give several runs."""
    if not any(NOTES in row for row in rows):
        return [Written([row[name] for row in rows])]
    parts = []
    noted = [(row[name], row.get(NOTES, {}).get(name, {})) for row in rows]
    for own, run in itertools.groupby(noted, lambda pair: pair[1].get("type")):
        plain, notes = zip(*run)
        parts.append(
            Written(list(plain), [note.get("tag") for note in notes], own and columns.from_json(own))
        )
    return parts


def _joined(parts: list[Any]) -> Any:
    import pandas as pd

    if len(parts) == 1:
        return parts[0]
    values = [cell for part in parts for cell in part.tolist()]
    joined = pd.concat(parts, ignore_index=True)
    if not all(map(cells.same, values, joined.tolist())):
        return pd.Series(object_array(values, -1), dtype=object)
    return joined.astype("category") if all(str(part.dtype) == "category" for part in parts) else joined


def _put_index(rows: list[dict[str, Any]], index: Any) -> None:
    _put(rows, INDEX, fitting.write(index.tolist(), Column("object"), has_notes=True))
    names = cells.write(list(index.names))
    if any(name is not None for name in index.names):
        for row in rows:
            _note(row, INDEX)["names"] = names


def _index(rows: list[dict[str, Any]]) -> Any:
    import pandas as pd

    notes = [row.get(NOTES, {}).get(INDEX, {}) for row in rows]
    labels = [cells.read(row[INDEX], note.get("tag")) for row, note in zip(rows, notes)]
    index = pd.Index([tuple(label) if isinstance(label, list) else label for label in labels])
    names = cells.read(*notes[0].get("names", ([], None)))
    return index.set_names(names) if len(names) == index.nlevels else index
