"""Converts a table file to a model's inputs. The model's signature determines the type of each column."""

import json
import logging
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.python import columns
from tritonbuild.client import table_cells as cells
from tritonbuild.client.tables import Table, is_table_file, listed, open_table
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.dtypes import FLOATS, Array
from tritonbuild.repository.signature import TensorSpec

logger = logging.getLogger(__name__)


def takes_table(value: Any, specs: Sequence[TensorSpec]) -> bool:
    """Whether `value` names a table file that must be read for a model with these inputs, and not sent as bytes."""
    required = [spec for spec in specs if not spec.optional] or specs
    takes_bytes = [(spec.dtype, spec.kind) for spec in required] in ([("BYTES", "bytes")], [("BYTES", None)])
    return is_table_file(value) and not takes_bytes


def table_inputs(path: Path, specs: Sequence[TensorSpec]) -> dict[str, Any]:
    """Read a table file as the inputs of one call, by name. Columns that the model does not take are ignored."""
    table = open_table(path)
    required = [spec for spec in specs if not spec.optional] or specs[:1]
    if len(required) == 1 and _is_matrix(required[0]) and not _has_own_column(table, required[0]):
        return {required[0].name: _matrix_for(table, required[0])}
    return {
        spec.name: _frame(table, spec) if spec.kind == "frame" else _tensor(table, spec)
        for spec in specs
        if spec in required or table.has(spec.name)
    }


def read_matrix(path: Path) -> Array:
    """Read a table file of numbers as one array with a row for each of its rows."""
    return _matrix(open_table(path))


def _is_matrix(spec: TensorSpec) -> bool:
    return spec.dtype != "BYTES" and len(spec.shape) == 2


def _has_own_column(table: Table, spec: TensorSpec) -> bool:
    """Whether one column holds the whole input: a single value or, in a Parquet file, a list in each row."""
    if not table.has(spec.name):
        return False
    return spec.shape[1] == 1 or isinstance(table.column(spec.name, cells.text)[0], np.ndarray)


def _matrix_for(table: Table, spec: TensorSpec) -> Array:
    names = table.names()
    if spec.shape[1] not in (-1, len(names)):
        raise TritonBuildError(
            f"The model's input is {spec}, but the number of columns in {table.path} is {len(names)}: "
            f"{listed(names)}. The model has no column names to select them by. Save exactly its {spec.shape[1]} "
            "columns, in the order that it was trained with."
        )
    return _matrix(table, spec)


def _matrix(table: Table, spec: TensorSpec | None = None) -> Array:
    names = table.names()
    # pandas names the columns of an array 0, 1, 2 and so on. Any other numbers are more likely a row of data.
    if table.lines and cells.looks_like_numbers(names) and names != list(map(str, range(len(names)))):
        raise table.no_header()
    logger.info("Using the columns of %s by position: %s", table.path, listed(names))
    return np.column_stack([_numbers(table, name, spec) for name in names])


def _numbers(table: Table, name: Any, spec: TensorSpec | None) -> Array:
    series = table.column(name, cells.booleans if spec and spec.dtype == "BOOL" else cells.numbers)
    if table.lines is None and series.dtype.kind not in "biuf":
        raise TritonBuildError(
            f"The column {str(name)!r} of {table.path} has the type {series.dtype}, but the model requires numbers. "
            "Convert the column to numbers."
        )
    if not series.hasnans:
        return series.to_numpy()
    if spec and spec.dtype not in FLOATS:
        raise _missing(table, name, series, spec)
    return series.to_numpy(float, na_value=np.nan)


def _tensor(table: Table, spec: TensorSpec) -> Any:
    """Return the value of an input that has a column of its own."""
    has_one_value = len(spec.shape) > 0 and all(size in (1, -1) for size in spec.shape[1:])
    if table.lines is None and table.has(spec.name):
        series = table.column(spec.name, cells.text)
        if isinstance(series[0], np.ndarray | bytes) and not series.hasnans:
            return [cell.tolist() if isinstance(cell, np.ndarray) else cell for cell in series]
    if spec.kind not in (None, "text") or not has_one_value:
        raise TritonBuildError(
            f"The model's input {spec} cannot be read from the table {table.path}, because it is not one number or "
            "one text for each row. Use a .json or .npz file instead."
        )
    if spec.dtype == "BYTES":
        series = table.column(spec.name, cells.text)
        if series.hasnans and table.lines is None:
            raise _missing(table, spec.name, series, spec)
        array = series.to_numpy(object, na_value="")
    else:
        array = _numbers(table, spec.name, spec)
    return array.reshape(-1, *[1] * (len(spec.shape) - 1))


def _missing(table: Table, name: Any, series: Any, spec: TensorSpec) -> TritonBuildError:
    return TritonBuildError(
        f"On {table.where(series.isna().argmax())}, the column {str(name)!r} has no value, but the model's input "
        f"{spec} cannot have missing values. Fill in that cell, or remove the row."
    )


def _frame(table: Table, spec: TensorSpec) -> Any:
    import pandas as pd

    declared = {entry[0]: columns.from_json(entry[1:]) for entry in json.loads(spec.schema or "[]")}
    return pd.DataFrame({name: table.column(name, _parser(column)) for name, column in declared.items()})


def _parser(column: columns.Column) -> Callable[[Sequence[str]], Any]:
    if column.dtype == "category":
        return _category_parser(column)
    if column.is_number:
        return cells.booleans if column.dtype.startswith("bool") else cells.numbers
    if column.dtype.startswith("datetime64"):
        return partial(cells.times, zone=column.dtype[:-1].partition(", ")[2])
    return partial(cells.objects, kind=column.holds) if column.holds else cells.text


def _category_parser(column: columns.Column) -> Callable[[Sequence[str]], Any]:
    kinds = set(map(type, column.categories))
    if kinds == {bool}:
        return cells.booleans
    if kinds and kinds <= {int, float}:
        return cells.numbers
    return partial(cells.categories, known=column.categories)
