"""Turns the user's examples into rows with the model's columns, in the model's order."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tritonbuild._backends.python.arrays import ConversionError, as_array
from tritonbuild.builder.examples import split_examples
from tritonbuild.builder.sources.tabular.estimators import (
    ColumnUse,
    column_count,
    column_names,
    column_uses,
    library_of,
    steps_of,
)
from tritonbuild.client.tables import is_table_file, read_table
from tritonbuild.errors import ExampleError

_GENERATED_ROWS = 16


def example_rows(model: Any, examples: Any) -> list[Any]:
    """Return each example as a DataFrame or a matrix of floats. Anything else, such as text, is left as it is."""
    calls = split_examples(examples)
    if (
        calls
        and all(isinstance(call, Mapping) or np.ndim(call) == 1 for call in calls)
        and column_count(model)
    ):
        calls = [calls]  # Each item is one row.
    return [_rows(model, call, number) for number, call in enumerate(calls, 1)]


def generated_rows(model: Any) -> Any:
    """Return made-up rows for a model that says enough about its columns, or else None."""
    if (uses := column_uses(model)) is None:
        return None
    random = np.random.default_rng(0)
    columns = {}
    for index, use in sorted(uses.items()):
        known = use.categories or (("some text", "other words") if use.is_text else ())
        values = [known[row % len(known)] for row in range(_GENERATED_ROWS)] if known else None
        columns[index] = _as_used(pd.Series(values or random.random(_GENERATED_ROWS).round(2)), use)
    frame, names = pd.DataFrame(columns), column_names(model)
    is_numeric = all(use.dtype == "float64" for use in uses.values())
    return frame.set_axis(names, axis=1) if names else frame.to_numpy() if is_numeric else frame


def is_table(rows: Any) -> bool:
    return isinstance(rows, pd.DataFrame) or (isinstance(rows, np.ndarray) and rows.dtype.kind == "f")


def _rows(model: Any, call: Any, number: int) -> Any:
    count = column_count(model)
    if is_table_file(call) and (count or isinstance(call, os.PathLike)):
        return _from_file(model, Path(call), number)
    if isinstance(call, list) and all(isinstance(row, Mapping) for row in call):
        return _typed(model, _by_name(model, pd.DataFrame(call), number))
    if isinstance(call, pd.DataFrame):
        return _by_name(model, call, number)
    if hasattr(call, "toarray"):
        raise ExampleError(
            f"Example {number} is a sparse matrix, which Triton cannot receive. Convert it with `toarray()`, or "
            "build a pipeline that includes the step that makes the matrix."
        )
    try:
        array = as_array(call)
    except (ConversionError, ValueError, TypeError):
        return call
    if array.dtype.kind not in "biuf" or not count:
        return call
    if array.ndim != 2 or array.shape[1] != count:
        raise ExampleError(
            f"Example {number} has shape {list(array.shape)}, but the model was trained on {count} columns. Pass "
            f"a DataFrame, or an array of shape [rows, {count}]."
        )
    return array if array.dtype == np.float32 else array.astype(np.float64)


def _from_file(model: Any, path: Path, number: int) -> pd.DataFrame:
    names, uses = column_names(model), column_uses(model)
    text = [names[index] for index, use in uses.items() if use.is_text] if names and uses else None
    frame = _by_name(model, read_table(path, text, None if _renames_columns(model) else names), number)
    return frame if path.suffix.lower() == ".parquet" else _typed(model, frame)


def _typed(model: Any, frame: pd.DataFrame) -> pd.DataFrame:
    """Give the model's types to columns that came without types of their own."""
    uses = column_uses(model) or {}
    columns = [_as_used(column, uses.get(index)) for index, (_, column) in enumerate(frame.items())]
    return pd.concat(columns, axis=1)


def _as_used(column: pd.Series, use: ColumnUse | None) -> pd.Series:
    if use and use.dtype == "category":
        return column.astype(pd.CategoricalDtype(list(dict.fromkeys([*use.categories, *column.dropna()]))))
    if use and use.dtype == "object":
        return column.astype(object)
    # A column whose examples happen to be whole numbers must still accept fractions.
    return column.astype("float64") if column.dtype.kind in "iu" else column


def _by_name(model: Any, frame: pd.DataFrame, number: int) -> pd.DataFrame:
    """Select the model's columns, leaving out any others, such as the target."""
    names, count = column_names(model), column_count(model)
    frame = frame.reset_index(drop=True)
    if names is None:
        if count not in (None, frame.shape[1]):
            raise ExampleError(
                f"Example {number} has {frame.shape[1]} columns, but the model was trained on {count}. It does not "
                "know their names, so pass exactly those columns, in the same order."
            )
        return frame
    given = {str(name): name for name in frame.columns}
    if _renames_columns(model):
        given = {**{text.replace(" ", "_"): name for text, name in given.items()}, **given}
    if missing := [name for name in names if name not in given]:
        raise ExampleError(
            f"Example {number} does not have the columns {missing}, which the model was trained on. Its columns are "
            f"{list(map(str, frame.columns))}. Add or rename them. Letter case matters."
        )
    return frame[[given[name] for name in names]]


def _renames_columns(model: Any) -> bool:
    """Whether the model stores the column name "a b" as "a_b", which LightGBM does."""
    return library_of(next(iter(steps_of(model)), model)) == "lightgbm"
