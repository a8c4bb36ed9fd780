"""A fitted model together with the rows that it takes, which is what the probes and the export work on."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from tritonbuild._backends.python import frames, kinds
from tritonbuild._backends.python.interface import encode
from tritonbuild._backends.python.predictor import Predictor
from tritonbuild.builder.engines.python.describe import describe_inputs, describe_outputs
from tritonbuild.client.casting import cast
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case, Origin
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH, TensorSpec

INPUT = "input"


@dataclass(frozen=True)
class Table:
    """The source model and its tensors. Rows are always a DataFrame here, even if the model takes an array.

    Attributes:
        examples: All rows of each example.
    """

    predictor: Predictor
    examples: list[pd.DataFrame]
    input: TensorSpec
    outputs: tuple[TensorSpec, ...]

    @classmethod
    def of(cls, predictor: Predictor, examples: Sequence[Any]) -> "Table":
        [spec] = describe_inputs([own[:1] for own in examples]).side.specs
        if spec.kind:
            spec = replace(spec, schema=_schema(examples), labels=(BATCH,))
        else:
            spec = replace(spec, shape=(-1, examples[0].shape[1]), labels=(BATCH, None))
        result = predictor.invoke(examples[0][:2])
        outputs = [
            replace(own, shape=(-1, *result[own.name].shape[1:]), labels=(BATCH, *own.labels[1:]))
            for own in describe_outputs([result], len(examples[0][:2])).specs
        ]
        return cls(predictor, list(map(pd.DataFrame, examples)), spec, tuple(outputs))

    @property
    def first(self) -> pd.DataFrame:
        return self.examples[0]

    @cached_property
    def dtypes(self) -> list[str]:
        """The type of each column, as the model's signature declares it."""
        if self.input.schema is None:
            return list(map(str, self.first.dtypes))
        return [entry[1] for entry in json.loads(self.input.schema)]

    def native(self, rows: pd.DataFrame) -> Any:
        """Return the rows in the form that a caller sends."""
        return rows if self.input.kind else rows.to_numpy(self.dtypes[0])

    def answers(self, value: Any) -> Tensors:
        """Run the source model on a DataFrame or an array."""
        with quiet_logging():
            result = self.predictor.invoke(value)
        return {spec.name: encode(result[spec.name], vars(spec)) for spec in self.outputs}

    def run(self, inputs: Tensors) -> Tensors:
        value = inputs[INPUT]
        return self.answers(kinds.decode(value, "frame", self.input.schema) if self.input.kind else value)

    def case(self, about: str, rows: pd.DataFrame, origin: Origin = Origin.RESAMPLED) -> Case:
        """Record the source model's outputs for the rows themselves, before they are encoded as a request."""
        value = self.native(rows.reset_index(drop=True))
        return Case(about, {INPUT: cast(value, self.input)}, self.answers(value), origin)

    def with_columns(self, columns: Sequence[Sequence[Any]]) -> pd.DataFrame:
        """Return rows with these values, and with the examples' types wherever those can store the values."""
        typed = [_like(self.first.iloc[:, index], values) for index, values in enumerate(columns)]
        return pd.concat(typed, axis=1).set_axis(self.first.columns, axis=1)

    def with_values(self, column: int, values: Sequence[Any]) -> pd.DataFrame:
        """Return one copy of the first row for each of these values of a column."""
        rows = self.first.iloc[[0] * len(values)].reset_index(drop=True)
        rows.isetitem(column, _like(self.first.iloc[:, column], values))
        return rows


def _like(example: pd.Series, values: Sequence[Any]) -> pd.Series:
    series, dtype = pd.Series(values, dtype=object), example.dtype
    if any(value is None for value in values):
        return series
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = pd.CategoricalDtype(list(dict.fromkeys([*dtype.categories, *series.dropna()])), dtype.ordered)
    elif isinstance(dtype, np.dtype) and dtype.kind in "biu" and series.hasnans:
        dtype = object if dtype.kind == "b" else np.float64
    return series.astype(dtype)


def _schema(examples: Sequence[pd.DataFrame]) -> str:
    """Describe the columns. Text in a column of objects is declared as text, so that JSON's null becomes NaN.

    scikit-learn's imputers do not fill in None, so it stays a value of its own only if the examples have it.
    """
    entries = json.loads(frames.schema_of(examples[0]))
    for index, entry in enumerate(entries):
        if entry[1] == "object":
            cells = [cell for rows in examples for cell in rows.iloc[:, index]]
            present = [cell for cell in cells if not (isinstance(cell, float) and np.isnan(cell))]
            entry[1] = "str" if present and all(isinstance(cell, str) for cell in present) else "object"
    return json.dumps(entries)
