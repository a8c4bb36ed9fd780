"""Generates the rows that an export is checked on, and finds the values that the source model rejects."""

from collections.abc import Iterator, Sequence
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
        rows = {
            slot: table.with_values(slot.column, value)
            for slot in slots
            if (value := _special(table, slot, kind))
        }
        accepted = list(_accepted(table, rows, list(rows)))
        for slot in rows.keys() - set(accepted):
            refused[slot].append(kind)
        if accepted:
            cases.append(
                table.case(f"rows with {about}", _stacked(table, [rows[s] for s in accepted]), Origin.RANDOM)
            )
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
    dtype = table.first.dtypes.iloc[slot.column]
    if kind == MISSING:
        return [np.nan]
    if kind == NONE:
        return [None] if slot.is_text and table.dtypes[slot.column] != "category" else []
    if kind == UNKNOWN:
        is_closed = dtype.kind == "b" or getattr(dtype, "ordered", False)
        return [slot.unknown] if slot.categories is not None and not is_closed else []
    return [np.inf] if slot.categories is None and dtype.kind == "f" else []


def _accepted(table: Table, rows: dict[Slot, pd.DataFrame], slots: list[Slot]) -> Iterator[Slot]:
    """Yield the slots whose row the source model accepts. Trying many rows at once keeps a wide table fast."""
    try:
        if slots:
            table.answers(table.native(_stacked(table, [rows[slot] for slot in slots])))
    except Exception:
        if len(slots) > 1:
            yield from _accepted(table, rows, slots[: len(slots) // 2])
            yield from _accepted(table, rows, slots[len(slots) // 2 :])
    else:
        yield from slots


def _stacked(table: Table, rows: list[pd.DataFrame]) -> pd.DataFrame:
    return table.with_columns(np.concatenate([own.to_numpy(object) for own in rows]).T.tolist())
