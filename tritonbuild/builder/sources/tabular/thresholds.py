"""Generates rows that reach each split of a tree model and lie right next to its threshold, on both sides.

A threshold applies to a preprocessed feature. The caller's values on its two sides are found by bisection through
the library's own preprocessing, so they are neighbors in the column's type, and any rounding in an export moves one
of them to the wrong branch.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from tritonbuild._backends.tasks.slots import MISSING
from tritonbuild.builder.sources.tabular.dataset import Table
from tritonbuild.builder.sources.tabular.estimators import NotExportable
from tritonbuild.builder.sources.tabular.preprocessing import Slot, dense
from tritonbuild.builder.sources.tabular.trees import Forest, Tree
from tritonbuild.repository.dtypes import Array

# The limit on the probes' size. It keeps the check of a large forest to a few seconds.
_MAX_CELLS = 2_000_000
_MAX_DENSE_CELLS = 20_000_000
_FAR = 1e15


@dataclass(frozen=True)
class _Source:
    """The caller's column that a feature depends on, some values of that column, and the feature for each value."""

    column: int
    values: list[Any]
    features: Array
    is_continuous: bool


class SplitProbes:
    """Walks down the trees with rows that reach each node.

    Attributes:
        total: The number of splits in all trees.
        probed: The number of splits that `rows` cover.
    """

    def __init__(
        self, table: Table, steps: Sequence[Any], forest: Forest, refused: dict[Slot, list[str]]
    ) -> None:
        """`steps` are the preprocessing steps, and `refused` has the special values that each slot refuses."""
        self._table, self._steps, self._forest = table, steps, forest
        self._optional = {slot.column for slot, kinds in refused.items() if MISSING not in kinds}
        self._usual = self._features(table.first[:1])[0]
        self._sources = self._find_sources(list(refused))
        self.total = sum(int(np.sum(tree.left >= 0)) for tree in forest.trees)
        self.probed = 0
        self._limit = _MAX_CELLS // (3 * table.first.shape[1])
        # A large forest gets whole trees that are spread over it.
        trees = forest.trees[:: -(-self.total // self._limit) or 1]
        self._neighbors = dict(self._find_neighbors(trees))
        starts = table.first[: len(trees)].to_numpy(object).tolist()
        found = [
            row for number, tree in enumerate(trees) for row in self._walk(tree, starts[number % len(starts)])
        ]
        self.rows = table.with_columns(list(zip(*found, strict=True))) if found else table.first[:1]

    def _features(self, rows: pd.DataFrame) -> Array:
        value = self._table.predictor.features(self._table.native(rows))
        for step in self._steps:
            value = step.transform(value)
        features = dense(
            value.to_numpy(np.float64, na_value=np.nan) if isinstance(value, pd.DataFrame) else value
        )
        return features.astype(np.float32).astype(np.float64) if self._forest.reads_float32 else features

    def _find_sources(self, slots: list[Slot]) -> dict[int, _Source]:
        categories = {
            slot.column: slot.categories for slot in sorted(slots, key=lambda s: s.categories is not None)
        }
        sources: dict[int, _Source] = {}
        for column, known in categories.items():
            dtype = self._table.first.iloc[:, column].dtype
            is_continuous = known is None and dtype.kind != "b"
            values = list(known or (_extremes(dtype) if is_continuous else (False, True)))
            values += [np.nan] if column in self._optional else []
            features = self._features(self._table.with_values(column, values))
            same = (features == self._usual) | (np.isnan(features) & np.isnan(self._usual))
            for feature in np.flatnonzero(~same.all(axis=0)).tolist():
                if feature in sources:
                    raise NotExportable(
                        "its trees split on mixtures of columns, whose thresholds cannot be probed"
                    )
                sources[feature] = _Source(column, values, features[:, feature], is_continuous)
        return sources

    def _find_neighbors(self, trees: list[Tree]) -> Iterator[tuple[tuple[int, float], tuple[Any, Any]]]:
        """For each feature and threshold, yield the closest values of its column that go left and right."""
        features, thresholds = (
            np.concatenate([getattr(tree, name)[tree.left >= 0] for tree in trees])
            for name in ("feature", "threshold")
        )
        wanted = []
        for feature, source in self._sources.items():
            for threshold in (
                np.unique(thresholds[features == feature]).tolist() if source.is_continuous else ()
            ):
                goes_left = source.features[:3] <= threshold
                if goes_left.any() and not goes_left.all():
                    left, right = source.values[goes_left.argmax()], source.values[goes_left.argmin()]
                    wanted.append((source.column, feature, threshold, left, right))
        size = _MAX_DENSE_CELLS // max(len(self._usual), self._table.first.shape[1])
        for start in range(0, len(wanted), size):
            chunk = wanted[start : start + size]
            found = self._bisected(*map(np.array, zip(*chunk, strict=True)))
            yield from zip([own[1:3] for own in chunk], found, strict=True)

    def _bisected(
        self, columns: Array, features: Array, thresholds: Array, left: Array, right: Array
    ) -> Iterator[tuple[Any, Any]]:
        first = self._table.first
        data = {index: own.array.take([0] * len(columns)) for index, (_, own) in enumerate(first.items())}
        places = {column: np.flatnonzero(columns == column) for column in np.unique(columns).tolist()}
        for column in places:
            data[column] = np.zeros(len(columns), _numpy_type(first.iloc[:, column].dtype))

        def place(keys: Array) -> Array:
            """Put one value in each row, and return the values as their columns store them."""
            values, stored = _from_ordered(keys), np.empty(len(keys), object)
            for column, own in places.items():
                data[column][own] = values[own] if data[column].dtype.kind == "f" else np.floor(values[own])
                stored[own] = data[column][own].tolist()
            return stored

        left, right = _ordered(left), _ordered(right)
        for _ in range(64):
            middle = (left >> 1) + (right >> 1) + (left & right & 1)
            place(middle)
            rows = pd.DataFrame(data).set_axis(first.columns, axis=1)
            goes_left = self._features(rows)[np.arange(len(rows)), features] <= thresholds
            left, right = np.where(goes_left, middle, left), np.where(goes_left, right, middle)
        return zip(place(left), place(right), strict=True)

    def _walk(self, tree: Tree, start: list[Any]) -> Iterator[list[Any]]:
        """Yield the rows for a tree's splits. `allowed` marks the values of a column that reach a node."""
        pending: list[tuple[int, list[Any], dict[int, Array]]] = [(0, start, {})]
        for node, row, allowed in pending:
            source = self._sources.get(int(tree.feature[node])) if tree.left[node] >= 0 else None
            if source is None or self.probed >= self._limit:
                continue
            self.probed += 1
            column, threshold = source.column, float(tree.threshold[node])
            neighbors = self._neighbors.get((int(tree.feature[node]), threshold))
            goes_left = np.where(
                np.isnan(source.features), bool(tree.missing_goes_left[node]), source.features <= threshold
            )
            for side, child in enumerate((tree.left[node], tree.right[node])):
                fitting = allowed.get(column, True) & (goes_left != bool(side))
                if neighbors:
                    own, narrowed = _with(row, column, neighbors[side]), allowed
                else:
                    own, narrowed = (
                        _with(row, column, source.values[fitting.argmax()]),
                        {**allowed, column: fitting},
                    )
                yield own
                pending.append((int(child), own, narrowed))
            if column in self._optional:
                yield _with(row, column, np.nan)


def _with(row: list[Any], column: int, value: Any) -> list[Any]:
    return [*row[:column], value, *row[column + 1 :]]


def _numpy_type(dtype: Any) -> Any:
    return getattr(dtype, "numpy_dtype", dtype)


def _extremes(dtype: Any) -> tuple[float, float, float]:
    """Return a very low value, zero and a very high value that the column can store."""
    if dtype.kind == "f":
        return -_FAR, 0.0, _FAR
    limits = np.iinfo(_numpy_type(dtype))
    return max(limits.min, -int(_FAR)), 0, min(limits.max, int(_FAR))


def _ordered(values: Array) -> Array:
    """Number the floats in their order, so that halving a range of numbers ends at two neighboring floats."""
    magnitudes = np.abs(values.astype(np.float64)).view(np.int64)
    return np.where(values < 0, -magnitudes, magnitudes)


def _from_ordered(keys: Array) -> Array:
    return np.copysign(np.abs(keys).view(np.float64), keys)
