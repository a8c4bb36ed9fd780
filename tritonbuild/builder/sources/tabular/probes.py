"""Generates the rows that an export is checked on, and finds the values that the source model rejects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from tritonbuild._backends.tasks.slots import INFINITE, MISSING, NONE, UNKNOWN
from tritonbuild.builder.sources.tabular.dataset import Table
from tritonbuild.builder.sources.tabular.preprocessing import Slot
from tritonbuild.parity.cases import Case, Origin

_RANDOM_ROWS = 500
_ABOUT = {
    MISSING: "missing values",
    NONE: "None in place of text",
    UNKNOWN: "unknown categories",
    INFINITE: "infinite values",
}


def special_values(table: Table, slots: Sequence[Slot]) -> tuple[dict[Slot, list[str]], list[Case]]:
    """Try each special value in each slot. Return the kinds that a slot must refuse, and cases with the others."""
    refused: dict[Slot, list[str]] = {slot: [] for slot in slots}
    cases = []
    for kind, about in _ABOUT.items():
        values = {slot: value[0] for slot in slots if (value := _special(table, slot, kind))}
        # Most models accept all of them, and trying them together keeps a wide table fast.
        if values and not _accepts(table, _one_each(table, values)):
            for slot, value in list(values.items()):
                if not _accepts(table, table.with_values(slot.column, [value])):
                    refused[slot].append(kind)
                    del values[slot]
        if values:
            cases.append(table.case(f"rows with {about}", _one_each(table, values), Origin.RANDOM))
    return refused, cases


def random_rows(table: Table, slots: Sequence[Slot], refused: dict[Slot, list[str]]) -> pd.DataFrame:
    """Return rows that mix the examples' values with every known category, rescaled numbers and missing values."""
    random = np.random.default_rng(0)
    by_column = {slot.column: slot for slot in sorted(slots, key=lambda slot: slot.categories is not None)}
    size = max([_RANDOM_ROWS, *(len(slot.categories or ()) for slot in slots)])
    columns = []
    for index, (_, example) in enumerate(table.first.items()):
        values = example.iloc[random.integers(len(example), size=size)].to_numpy(object, copy=True)
        if slot := by_column.get(index):
            if slot.categories:
                values[:] = [slot.categories[at % len(slot.categories)] for at in random.permutation(size)]
            elif example.dtype.kind == "f":
                scaled = (
                    example.dropna().abs().max() * 10 ** random.uniform(-3, 1, size) if example.any() else 1.0
                )
                values = np.where(
                    random.random(size) < 0.3, (scaled * random.normal(size=size)).astype(object), values
                )
            if MISSING not in refused[slot]:
                values[_RANDOM_ROWS // 2 :][random.random(size - _RANDOM_ROWS // 2) < 0.1] = np.nan
        columns.append(values.tolist())
    return table.with_columns(columns)


def _special(table: Table, slot: Slot, kind: str) -> list[Any]:
    """Return a list with the slot's value of this kind, which is empty if a request cannot contain one."""
    dtype = table.first.iloc[:, slot.column].dtype
    if kind == MISSING:
        return [np.nan]
    if kind == NONE:
        return [None] if slot.is_text and table.dtypes[slot.column] != "category" else []
    if kind == UNKNOWN:
        is_closed = dtype.kind == "b" or getattr(dtype, "ordered", False)
        return [slot.unknown] if slot.categories is not None and not is_closed else []
    return [np.inf] if slot.categories is None and dtype.kind == "f" else []


def _accepts(table: Table, rows: pd.DataFrame) -> bool:
    try:
        table.answers(table.native(rows))
    except Exception:
        return False
    return True


def _one_each(table: Table, values: dict[Slot, Any]) -> pd.DataFrame:
    """Return one copy of the first row for each slot, with that slot's value in it."""
    cells = np.repeat(table.first[:1].to_numpy(object), len(values), axis=0)
    for row, (slot, value) in enumerate(values.items()):
        cells[row, slot.column] = value
    return table.with_columns(cells.T.tolist())
