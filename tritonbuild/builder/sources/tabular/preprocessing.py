"""Writes a pipeline's preprocessing steps as ONNX nodes that compute in FP64, as scikit-learn does.

skl2onnx converts the steps that take and return numbers. It has no FP64 form of imputers and encoders, and none for
missing text, so those are written here. An encoder becomes a table of its own outputs for each category.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
import pandas as pd

from tritonbuild.builder.sources.tabular.dataset import Table
from tritonbuild.builder.sources.tabular.estimators import (
    NotExportable,
    branches_of,
    is_a,
    is_encoder,
    known_values,
)
from tritonbuild.builder.sources.tabular.nodes import Nodes
from tritonbuild.repository.dtypes import Array

SLOTS = "slots"
_MAX_TABLE_CELLS = 4_000_000


@dataclass(frozen=True)
class Slot:
    """One column of the graph's input. See backends/tasks/slots.py."""

    column: int
    categories: tuple[Any, ...] | None = None

    @property
    def is_text(self) -> bool:
        return any(isinstance(value, str) for value in self.categories or ())

    @property
    def unknown(self) -> Any:
        """A value that is not among the categories."""
        known: Any = self.categories or ()
        return max(known, key=len) + "?" if self.is_text else max(known, default=0) + 1


@dataclass(frozen=True)
class Matrix:
    """A tensor of FP64 rows in the graph."""

    name: str
    width: int


@dataclass
class Preprocessing:
    """Adds nodes that read the tensor `SLOTS`, and collects the slots that they need."""

    table: Table
    nodes: Nodes
    slots: list[Slot] = field(default_factory=list)

    def features(self, steps: list[Any], data: Matrix | list[int]) -> Matrix:
        """Apply the steps to a tensor, or to the caller's columns at these positions."""
        encoder = next((index for index, step in enumerate(steps) if not is_a(step, "SimpleImputer")), 0)
        if isinstance(data, list) and steps and is_encoder(steps[encoder]):
            return self.features(steps[encoder + 1 :], self._encoded(steps[: encoder + 1], data))
        if not steps:
            return data if isinstance(data, Matrix) else self._numbers(data)
        step, *rest = steps
        if is_a(step, "ColumnTransformer") and not step.transformer_weights:
            parts = [self.features(own, self._selected(data, at)) for own, at in branches_of(step)]
            return self.features(rest, self._joined(parts))
        matrix = self.features([], data)
        if is_a(step, "SimpleImputer"):
            return self.features(rest, self._imputed(step, matrix))
        [*_, result] = self.nodes.converted(step, matrix.name, matrix.width)
        width = dense(step.transform(_named(step, np.ones((1, matrix.width))))).shape[1]
        return self.features(rest, Matrix(result, width))

    def _slot(self, slot: Slot) -> int:
        if slot not in self.slots:
            self.slots.append(slot)
        return self.slots.index(slot)

    def _numbers(self, columns: list[int]) -> Matrix:
        for column in columns:
            name, dtype = self.table.first.columns[column], self.table.first.iloc[:, column].dtype
            if not pd.api.types.is_numeric_dtype(dtype):
                raise NotExportable(
                    f"it reads the column {name!r}, whose type is {dtype}, without an encoder"
                )
        return self._gathered(SLOTS, [self._slot(Slot(column)) for column in columns])

    def _gathered(self, name: str, positions: Any) -> Matrix:
        return Matrix(self.nodes.add("Gather", name, np.int64(positions), axis=1), len(positions))

    def _selected(self, data: Matrix | list[int], positions: list[int]) -> Matrix | list[int]:
        return (
            [data[at] for at in positions] if isinstance(data, list) else self._gathered(data.name, positions)
        )

    def _joined(self, parts: list[Matrix]) -> Matrix:
        name = self.nodes.add("Concat", *(part.name for part in parts), axis=1)
        return Matrix(name, sum(part.width for part in parts))

    def _imputed(self, imputer: Any, matrix: Matrix) -> Matrix:
        if not pd.isna(imputer.missing_values):
            raise NotExportable(f"its imputer reads the number {imputer.missing_values} as a missing value")
        fills = imputer.statistics_.astype(np.float64)
        is_present = self.nodes.add("Equal", matrix.name, matrix.name)
        filled = self.nodes.add("Where", is_present, matrix.name, fills)
        # An empty column was dropped in training.
        kept = self._gathered(filled, np.flatnonzero(~np.isnan(fills)))
        if not imputer.add_indicator or not len(imputer.indicator_.features_):
            return kept
        flags = self.nodes.add("Cast", self.nodes.add("Not", is_present), to=onnx.TensorProto.DOUBLE)
        return self._joined([kept, self._gathered(flags, imputer.indicator_.features_)])

    def _encoded(self, steps: list[Any], columns: list[int]) -> Matrix:
        """Look up each column's outputs in a table. The steps are an encoder and any imputers before it."""
        *imputers, encoder = steps
        if len(encoder.categories_) != len(columns):
            raise NotExportable("an imputer changes the number of columns before an encoder")

        def transform(rows: pd.DataFrame) -> Array:
            value = _named(steps[0], rows.iloc[:, columns])
            for step in steps:
                value = step.transform(value)
            return dense(value)

        [usual] = transform(self.table.first[:1])
        markers = [imputer.missing_values for imputer in imputers]
        parts, owned = [], np.zeros(len(usual), bool)
        order: list[int] = []
        for column, categories in zip(columns, encoder.categories_, strict=True):
            slot = self._encoder_slot(column, known_values([*categories, *markers]), len(usual))
            outputs = _outputs(self.table, slot, transform, usual)
            varies = ((outputs != usual) & ~(np.isnan(outputs) & np.isnan(usual))).any(axis=0)
            own = np.flatnonzero(~owned if column == columns[-1] else varies)
            owned[own] = True
            order += own.tolist()
            codes = self.nodes.add("Gather", SLOTS, np.int64(self._slot(slot)), axis=1)
            codes = self.nodes.add("Cast", codes, to=onnx.TensorProto.INT64)
            parts.append(Matrix(self.nodes.add("Gather", outputs[:, own], codes, axis=0), len(own)))
        return self._gathered(self._joined([part for part in parts if part.width]).name, np.argsort(order))

    def _encoder_slot(self, column: int, categories: tuple[Any, ...], width: int) -> Slot:
        name, kinds = self.table.first.columns[column], set(map(type, categories))
        if not (kinds == {str} or kinds <= {int, float, bool}):
            raise NotExportable(f"the categories of the column {name!r} are neither all text nor all numbers")
        if len(categories) * width > _MAX_TABLE_CELLS:
            raise NotExportable(f"the column {name!r} has too many categories ({len(categories):,})")
        return Slot(column, tuple(dict.fromkeys(categories)))


def dense(matrix: Any) -> Array:
    return np.asarray(matrix.toarray() if hasattr(matrix, "toarray") else matrix, np.float64)


def _named(step: Any, rows: Any) -> Any:
    """Return the rows with column names only if the step was trained with them."""
    names = getattr(step, "feature_names_in_", None)
    return np.asarray(rows) if names is None else pd.DataFrame(rows).set_axis(names, axis=1)


def _outputs(table: Table, slot: Slot, transform: Any, usual: Array) -> Array:
    """Return the steps' outputs for each code of a slot. A value that they reject never reaches the graph."""
    found = []
    for values in ([*(slot.categories or ())], [np.nan], [None if slot.is_text else np.nan], [slot.unknown]):
        try:
            found.append(transform(table.with_values(slot.column, values)))
        except (ValueError, TypeError):
            found.append(np.tile(usual, (len(values), 1)))
    return np.concatenate(found)
