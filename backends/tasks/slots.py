"""The step that turns a table's rows into the matrix of numbers that a tabular model's ONNX graph reads.

Each column of the matrix is a *slot*. It holds either one column's numbers, or the position of one column's value in
a list of categories. The step also rejects the values that the model's own library rejects.
"""

from __future__ import annotations

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from ..common import BadRequest
from ..common.steps import reject_unknown

# The special values. In a slot with categories, the first three take the positions after the last category.
# scikit-learn treats None in a column of objects as a value of its own, which is different from NaN.
MISSING, NONE, UNKNOWN, INFINITE = "missing", "none", "unknown", "infinite"
SPECIAL_CODES = (MISSING, NONE, UNKNOWN)
_NOTES = "__notes__"  # See backends/python/frames.py for the format of a row.
_NO_IMPUTER = "Fill in a value, or train the model with an imputer"
_REFUSALS = {
    MISSING: f"a missing value, which the model does not accept there. {_NO_IMPUTER}",
    NONE: f"None, which the model does not accept there. {_NO_IMPUTER}",
    UNKNOWN: "the value {!r}, which the model was not trained on. Use a known category, or train the model's encoder "
    "to handle unknown ones",
    INFINITE: "the value {!r}, which the model does not accept. Use a finite number",
}


class _Slot:
    def __init__(self, column: Any, dtype: str, refuses: list[str], categories: list[Any] | None) -> None:
        self.column, self._dtype, self._refuses = column, dtype, refuses
        self._codes = None if categories is None else {value: code for code, value in enumerate(categories)}
        self._is_text = any(isinstance(value, str) for value in categories or ())
        self._is_float32 = dtype.lower() == "float32"

    def read(self, cell: Any, notes: dict[str, Any] | None) -> float:
        if cell is None or cell != cell:
            note = (notes or {}).get(self.column, {})
            is_object = note.get("type", [self._dtype])[0] == "object"
            return self._special(
                NONE if self._is_text and is_object and not note.get("tag") else MISSING, cell
            )
        if not isinstance(cell, str if self._is_text else (int, float)):
            wanted = "text" if self._is_text else "a number"
            raise BadRequest(f"Column {self.column!r} has the value {cell!r:.80}. Send {wanted} instead")
        if self._codes is not None:
            return self._codes[cell] if cell in self._codes else self._special(UNKNOWN, cell)
        number = float(np.float32(cell)) if self._is_float32 else float(cell)
        return self._special(INFINITE, number) if math.isinf(number) else number

    def _special(self, kind: str, cell: Any) -> float:
        if kind in self._refuses:
            raise BadRequest(f"Column {self.column!r} has {_REFUSALS[kind].format(cell)}")
        if self._codes is not None:
            return len(self._codes) + SPECIAL_CODES.index(kind)
        return math.nan if kind == MISSING else cell


class Slots:
    """Reads the input "input", which has either one JSON object per row or a matrix of numbers."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._slots = [_Slot(**slot) for slot in settings["slots"]]
        self._is_plain = all(slot["categories"] is None for slot in settings["slots"])

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        reject_unknown(parameters, [])
        given = tensors["input"]
        if given.dtype.kind == "O":
            found = [self._record(item) for item in given.flat]
        elif self._is_plain and np.isfinite(given).all():
            return {"slots": given[:, [slot.column for slot in self._slots]].astype(np.float64, order="C")}
        else:
            found = [[slot.read(row[slot.column], None) for slot in self._slots] for row in given.tolist()]
        return {"slots": np.array(found, np.float64).reshape(len(found), len(self._slots))}

    def _record(self, item: bytes) -> list[float]:
        try:
            row = json.loads(item)
            notes = row.get(_NOTES)
            return [slot.read(row[slot.column], notes) for slot in self._slots]
        except BadRequest:
            raise
        except KeyError as error:
            raise BadRequest(
                f"A row is missing the column {error}. Include that column in every row"
            ) from None
        except (ValueError, TypeError, AttributeError, OverflowError) as error:
            raise BadRequest(
                f"Input 'input' cannot be decoded as DataFrame rows ({error}). Each element must be a JSON object "
                "that maps column names to values"
            ) from None
