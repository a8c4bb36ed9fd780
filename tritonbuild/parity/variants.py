"""Generates additional rows for a BYTES input from its examples."""

import json
from typing import Any

import numpy as np

from tritonbuild._backends.python import frames, kinds, nesting
from tritonbuild._backends.python.arrays import object_array
from tritonbuild.repository.dtypes import Array

_MAX_MISSING_FIELDS = 24
_ODD_WORDS = ("42", "Déjà", "STOP!")


def variants(items: list[bytes], kind: str | None) -> list[bytes]:
    """Return variations of the first item.

    Returns none for bytes of an unknown kind, which cannot be varied, or for JSON and images if the items already
    differ from each other.
    """
    first = items[0]
    if kind == "text":
        text = first.decode()
        words = text.split()
        made = [
            f"{text} {text}",
            " ".join(words[: len(words) // 2]) or text[: len(text) // 2],
            " ".join(words[::-1]),
        ]
        return [variant.encode() for variant in made if variant]
    if len(set(items)) > 1:
        return []
    if kind in ("json", "frame"):
        return [json.dumps(_shifted(json.loads(first), step)).encode() for step in (1, 2)]
    if kind == "image":
        image = kinds.decode(object_array([first], ()), kind)
        return [kinds.encode(other, kind, 0).item() for other in (image.rotate(180), image.rotate(30))]
    return []


def remixed(items: list[bytes], kind: str | None, count: int, rng: np.random.Generator) -> list[bytes] | None:
    """Return rows that mix the words or JSON fields of `items`, with rescaled numbers. None for other kinds."""
    if kind == "text":
        texts = [item.decode().split() for item in items]
        words = [*(word for text in texts for word in text), *_ODD_WORDS]
        lengths = rng.integers(1, 2 * max(map(len, texts)) + 4, count)
        return [" ".join(words[i] for i in rng.integers(len(words), size=n)).encode() for n in lengths]
    if kind in ("json", "frame"):
        values = [json.loads(item) for item in items]
        return [json.dumps(_remix(values, rng)).encode() for _ in range(count)]
    return None


def _remix(values: list[Any], rng: np.random.Generator) -> Any:
    """Generate a value that resembles the given values of one JSON field."""
    value = values[rng.integers(len(values))]
    alike = [other for other in values if type(other) is type(value)]
    if isinstance(value, dict):
        if frames.NOTES in value:  # The notes describe this row's cells, so the row must stay intact.
            return value
        return {key: _remix([other[key] for other in alike if key in other], rng) for key in value}
    if isinstance(value, list):
        sizes = {len(other) for other in alike}
        is_table_row = len(sizes) == 1 and not any(isinstance(item, dict | str) for item in value)
        if is_table_row:
            return [_remix(list(column), rng) for column in zip(*alike, strict=True)]
        items = [item for other in alike for item in other]
        return [_remix(items, rng) for _ in range(rng.integers(min(sizes), 2 * max(sizes) + 1))]
    if isinstance(value, bool):
        return bool(rng.integers(2))
    if isinstance(value, int):
        low, high = min(0, 2 * min(alike)), 3 * max(0, *alike) + 1
        return low + int((high - low + 1) * rng.random())
    return value * float(rng.lognormal()) if isinstance(value, float) else value


def removable_values(item: bytes, kind: str | None) -> dict[str, "nesting.Path"]:
    """Return the values that could be missing from a row, as a mapping from each one's name to its path."""
    if kind not in ("json", "frame"):
        return {"its text": ()} if kind == "text" else {}
    leaves = nesting.leaves(json.loads(item), lambda _: False)
    paths = [path for path, _ in leaves if path[:1] != (frames.NOTES,)]
    return {".".join(map(str, path)) or "its value": path for path in paths[:_MAX_MISSING_FIELDS]}


def with_missing_value(array: Array, kind: str | None, path: "nesting.Path") -> Array:
    """Return the rows, with the value at `path` missing from the middle row."""
    items, middle = list(array.flat), array.size // 2
    if kind == "text":
        return object_array([*items[:middle], b"", *items[middle + 1 :]], array.shape)
    rows = [json.loads(item) for item in items]
    if kind == "frame" and isinstance(cell := rows[middle].get(path[0]), int):
        for row in rows:  # As in pandas, the whole column changes to a type that allows missing values.
            own = ["object" if isinstance(cell, bool) else "float64"]
            row.setdefault(frames.NOTES, {}).setdefault(path[0], {}).setdefault("type", own)
    rows[middle] = nesting.substitute(rows[middle], {path: None})
    return object_array([json.dumps(row).encode() for row in rows], array.shape)


def _shifted(value: Any, step: int) -> Any:
    if isinstance(value, dict):
        return {key: _shifted(item, step) for key, item in value.items()}
    if isinstance(value, list):
        return [_shifted(item, step) for item in value]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    return value + step if isinstance(value, int) else value * (1 - step / 4)
