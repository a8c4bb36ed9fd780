"""Reads CSV, TSV and Parquet files.

The cells of a CSV or TSV file have no types. They stay text until the caller says what the model takes.
"""

import csv
import io
import logging
import os
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.client import table_cells as cells
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import MAX_TEXT_BYTES, read_text_file
from tritonbuild.host.imports import require

logger = logging.getLogger(__name__)

SEPARATORS = {".csv": ",", ".tsv": "\t"}
SUFFIXES = (*SEPARATORS, ".parquet")
_SEPARATOR_NAMES = {";": "semicolons", "\t": "tabs", "|": "vertical bars", ",": "commas"}
_HEADER_RULE = "The first line must name the columns, so remove any title or comment above it."


def is_table_file(value: Any) -> bool:
    """Whether `value` is a path with the suffix of a table file, in any letter case. The file need not exist."""
    return isinstance(value, str | os.PathLike) and Path(value).suffix.lower() in SUFFIXES


def read_table(
    path: str | os.PathLike[str], text: Collection[str] | None = None, columns: Sequence[Any] | None = None
) -> Any:
    """Read a table file as a DataFrame. A Parquet file keeps its own types, and an empty cell is a missing value.

    Args:
        path: A .csv, .tsv or .parquet file.
        text: The columns that the model takes as text. Any other column becomes numbers, booleans or times if all its
            cells are. None means that the model does not say. Times then stay text, as do codes such as 01234.
        columns: The model's columns. If given, the result has exactly these, in this order and with this spelling.
    """
    table = open_table(Path(path))
    found = {}
    for name in table.names() if columns is None else columns:
        own_name = next((own for own in text or () if _key(own) == _key(name)), None)
        if own_name is not None:
            spelled = own_name if columns is None else name
            found[spelled] = table.column(spelled, cells.text)
        else:
            found[name] = table.inferred_column(name, may_be_text=text is None)
    return require("pandas", "tabular").DataFrame(found)


@dataclass(frozen=True)
class Table:
    """The contents of a table file, with at least one row.

    Attributes:
        header: The column names as the file has them.
        contents: The cells of each column: strings for a CSV or TSV file, and a pandas Series for a Parquet file.
        lines: The line on which each row starts, or None for a Parquet file.
    """

    path: Path
    header: list[Any]
    contents: list[Any]
    lines: list[int] | None

    def names(self) -> list[Any]:
        """Return the names of all columns, except for the unnamed index that pandas and R write first."""
        if self.lines is None:
            return self.header
        names = [name.strip() for name in self.header]
        has_index = not names[0] and len(names) > 1
        if "" in names[has_index:]:
            raise TritonBuildError(
                f"Column {names.index('', has_index) + 1} of {self.path} has no name. {_HEADER_RULE}"
            )
        if len(names) == 1 and (advice := self._separator_advice()):
            raise TritonBuildError(f"{self.path} has only one column, named {names[0]!r}. {advice}")
        if cells.looks_like_numbers(names[has_index:]) and not all(map(str.isdigit, names[has_index:])):
            raise self.no_header()
        return names[has_index:]

    def no_header(self) -> TritonBuildError:
        return TritonBuildError(
            f"The first line of {self.path} contains only numbers, so the file seems to have no header. Add a first "
            "line with a name for each column, such as x1, x2 and so on."
        )

    def has(self, name: Any) -> bool:
        return _key(name) in map(_key, self.header)

    def column(self, name: Any, parse: Callable[[Sequence[str]], Any]) -> Any:
        """Return a column as a pandas Series. `parse` converts the cells of a CSV or TSV file."""
        place = self._place(name)
        if self.lines is None:
            return self.contents[place]
        texts, header = self.contents[place], self.header[place]
        if header != str(name) and header != header.strip():  # The file pads this column with spaces.
            texts = [text.strip() for text in texts]
        try:
            return parse(texts)
        except cells.CellError as error:
            raise TritonBuildError(
                f"On {self.where(error.row)}, the column {str(name)!r} contains {texts[error.row][:80]!r}, {error}"
            ) from None

    def inferred_column(self, name: Any, may_be_text: bool) -> Any:
        series = self.column(name, lambda texts: cells.inferred(texts, may_be_text))
        if self.lines and (row := cells.stray_text(series)) is not None:
            message = "The column %r is read as text although it has mostly numbers, because %s has %r."
            logger.warning(message, name, self.where(row), series[row][:80])
        return series

    def where(self, row: int) -> str:
        return (
            f"row {row + 1} of {self.path}"
            if self.lines is None
            else f"line {self.lines[row]} of {self.path}"
        )

    def _place(self, name: Any) -> int:
        """Find a column by its exact name, or else ignoring letter case and surrounding spaces."""
        places = [place for place, own in enumerate(self.header) if str(own) == str(name)]
        places = places or [place for place, own in enumerate(self.header) if _key(own) == _key(name)]
        if len(places) > 1:
            raise TritonBuildError(
                f"{self.path} has {len(places)} columns named {str(name)!r}. Rename or remove all but one of them."
            )
        if not places:
            advice = self._separator_advice() or "Add that column, or correct its name."
            if self.lines is not None and not self._separator_advice():
                advice += f" {_HEADER_RULE}"
            raise TritonBuildError(
                f"{self.path} has no column named {str(name)!r}, which the model requires. Its columns are "
                f"{listed(self.header)}. {advice}"
            )
        return places[0]

    def _separator_advice(self) -> str:
        return "" if self.lines is None else _separator_advice(self.path, self.header)


def open_table(path: Path) -> Table:
    require("pandas", "tabular")
    if not path.is_file():
        raise TritonBuildError(f"There is no file named {path}. Check the path.")
    table = _open_text(path) if path.suffix.lower() in SEPARATORS else _open_parquet(path)
    if not table.contents or not len(table.contents[0]):
        raise TritonBuildError(f"{path} has no rows of data. It needs a header and at least one row.")
    return table


def listed(names: Sequence[Any]) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name in names[:20])
    return f"{shown} and {len(names) - 20} more" if names[20:] else shown


def _open_parquet(path: Path) -> Table:
    arrow, parquet = require("pyarrow", "tabular"), require("pyarrow.parquet", "tabular")
    try:
        with parquet.ParquetFile(path) as file:
            frame = file.read().to_pandas().reset_index(drop=True)
    except (arrow.ArrowException, OSError, ValueError) as error:
        raise TritonBuildError(
            f"Cannot read {path} as a Parquet file: {str(error).rstrip('.')}. Check that the file is complete and "
            "readable, and that its suffix matches its format."
        ) from error
    return Table(path, frame.columns.tolist(), [column for _, column in frame.items()], None)


def _open_text(path: Path) -> Table:
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise TritonBuildError(
            f"Cannot read {path}, because it is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for a CSV or TSV "
            "file. Split it into smaller files, or save it as Parquet."
        )
    rows = _numbered_rows(path)
    filled = [line for line, row in rows.items() if row == [""] or any(map(str.strip, row))]
    if not filled:
        return Table(path, [], [], [])
    header = rows[filled[0]]
    for line in filled[1:]:
        if len(rows[line]) != len(header):
            advice = _separator_advice(path, header) or (
                f"{_HEADER_RULE} Give every row one value for each column, put double quotes around text that "
                "contains the separator, and write numbers with a decimal point."
            )
            raise TritonBuildError(
                f"Cannot read {path}, because its lines have different numbers of values: {len(header)} on line "
                f"{filled[0]}, and {len(rows[line])} on line {line}. {advice}"
            )
    if empty := [line for line in sorted(rows.keys() - filled) if filled[0] < line < filled[-1]]:
        logger.warning(
            "Empty rows of %s are skipped: %d in all, the first on line %d.", path, len(empty), empty[0]
        )
    columns = zip(*(rows[line] for line in filled), strict=True)
    used = [column for column in columns if any(column)]  # Spreadsheets add empty columns at the edges.
    return Table(path, [column[0] for column in used], [column[1:] for column in used], filled[1:])


def _numbered_rows(path: Path) -> dict[int, list[str]]:
    """Return each row by the line on which it starts.

    pandas would fill a short row with missing values, and does not say which line a row came from.
    """
    text = io.StringIO(read_text_file(path))
    reader = csv.reader(text, delimiter=SEPARATORS[path.suffix.lower()], strict=True)
    rows: dict[int, list[str]] = {}
    line = 1
    try:
        for row in reader:
            rows[line], line = row, reader.line_num + 1
    except csv.Error as error:
        first_line = text.getvalue().partition("\n")[0]
        advice = _separator_advice(path, first_line.split(reader.dialect.delimiter)) or (
            "Put double quotes around a value that contains a quote, and write that quote twice. A value can have "
            f"at most {csv.field_size_limit():,} characters."
        )
        raise TritonBuildError(f"Cannot read line {line} of {path}: {error}. {advice}") from error
    return rows


def _separator_advice(path: Path, header: Sequence[str]) -> str:
    """Explain a header that was not split, if it contains a separator other than the one for this suffix."""
    own = SEPARATORS[path.suffix.lower()]
    other = re.search(f"[{''.join(_SEPARATOR_NAMES).replace(own, '')}]", header[0])
    if other is None:
        return ""
    return (
        f"Its first line contains {_SEPARATOR_NAMES[other[0]]}, but the columns of a {path.suffix.lower()} file "
        f"must be separated by {_SEPARATOR_NAMES[own]}. Save it with commas as .csv or with tabs as .tsv, and with "
        "decimal points in numbers."
    )


def _key(name: Any) -> str:
    return str(name).strip().casefold()
