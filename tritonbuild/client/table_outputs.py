"""Converts a model's outputs to a CSV, TSV or Parquet file with one row for each input row."""

import base64
import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds
from tritonbuild.client.tables import SEPARATORS
from tritonbuild.client.writing import to_json
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.dtypes import dtype_name
from tritonbuild.repository.signature import TensorSpec

_FORMULA = re.compile(r"[\t\r\n]|\s*[-+=@\uff0d\uff0b\uff1d\uff20]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_OTHER_FORMATS = "Write the outputs to a .json or .npz file instead."


def encode_table(
    outputs: dict[str, Any], specs: Sequence[TensorSpec], rows: int | None, suffix: str
) -> bytes:
    """Return the contents of a file with this suffix. `rows` is the number of input rows, if it is known."""
    import pandas as pd

    ranks = {spec.name: len(spec.shape) for spec in specs}
    found: list[tuple[str, Any]] = []
    for name, value in outputs.items():
        own = list(_columns(name, _with_rows(value, ranks.get(name)), is_only=len(outputs) == 1))
        count = len(own[0][1]) if own else 0
        rows = count if rows is None else rows
        if count != rows:
            raise TritonBuildError(
                f"A table needs one row of every output for each input row, but the number of rows is {count} in "
                f"output '{name}' and should be {rows}. {_OTHER_FORMATS}"
            )
        found += own
    for name, count in Counter(name for name, _ in found).items():
        if count > 1:
            raise TritonBuildError(
                f"Two outputs would both be written to the column {name!r}. {_OTHER_FORMATS}"
            )
    frame = pd.DataFrame(dict(found))
    return _text(frame, SEPARATORS[suffix]) if suffix in SEPARATORS else _parquet(frame)


def _with_rows(value: Any, rank: int | None) -> Any:
    """Return an array or a DataFrame, with the batch axis restored if the request had none."""
    if frames.is_frame(value):
        return value
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        return array[None] if array.ndim < (rank or 1) else array
    items = value if isinstance(value, list) and rank != 0 else [value]
    return np.fromiter(items, object, len(items))


def _columns(name: str, value: Any, is_only: bool) -> Iterator[tuple[str, Any]]:
    """Yield each column's name and values. Output `scores` with two values in a row gives scores_0 and scores_1."""
    import pandas as pd

    if frames.is_frame(value):
        has_labels = frames.has_own_index(value)
        for label, series in value.reset_index(drop=not has_labels, allow_duplicates=True).items():
            yield str(label) if is_only else f"{name}_{label}", _storable(series)
        return
    if value.ndim > 2:
        raise TritonBuildError(
            f"Output '{name}' has the shape {list(value.shape)}, but a table can store at most two axes. "
            f"{_OTHER_FORMATS}"
        )
    array = value.astype(np.float32) if dtype_name(value.dtype) in ("FP16", "BF16") else value
    array = array[:, None] if array.ndim == 1 else array
    for place, column in enumerate(array.T):
        yield name if array.shape[1] == 1 else f"{name}_{place}", _storable(pd.Series(column))


def _storable(series: Any) -> Any:
    """Write nested values, such as the entities found in a text, as JSON."""

    def flat(cell: Any) -> Any:
        if kinds.is_image(cell):
            return kinds.encode(cell, "image", 0).item()
        is_nested = isinstance(cell, dict | list | tuple | np.ndarray)
        return json.dumps(to_json(cell), ensure_ascii=False, default=str) if is_nested else cell

    return _mapped(series, flat) if series.dtype == object else series


def _mapped(series: Any, function: Any) -> Any:
    """Like `Series.map`, which would round integers next to a missing value."""
    import pandas as pd

    return pd.Series([function(cell) for cell in series], dtype=object)


def _text(frame: Any, separator: str) -> bytes:
    import pandas as pd

    safe = pd.DataFrame(
        {name: own if own.dtype.kind in "biufM" else _mapped(own, _safe_cell) for name, own in frame.items()}
    )
    # With quotes, text also stays in one cell if a spreadsheet splits lines at another separator, such as ";".
    needs_quotes = any(re.search("[;,\t\r]", cell) for cell in _strings(safe))
    text = safe.to_csv(
        sep=separator,
        index=False,
        header=list(map(_safe_cell, safe.columns)),
        lineterminator="\n",
        quoting=csv.QUOTE_NONNUMERIC if needs_quotes else csv.QUOTE_MINIMAL,
    )
    return text.encode(errors="backslashreplace")


def _strings(frame: Any) -> Iterator[str]:
    yield from frame.columns
    for _, series in frame.select_dtypes(object).items():
        yield from (cell for cell in series if isinstance(cell, str))


def _safe_cell(cell: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(cell, bytes):
        cell = base64.b64encode(cell).decode()
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NEGATIVE_NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def _parquet(frame: Any) -> bytes:
    import pyarrow

    try:
        return frame.to_parquet(index=False)
    except (pyarrow.ArrowException, OverflowError, UnicodeError) as error:
        raise TritonBuildError(
            f"The outputs cannot be stored as Parquet, where each column has one type: {error}. Write them to a .csv "
            "or .json file instead."
        ) from error
