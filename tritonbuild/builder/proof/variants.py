"""Further rows for a BYTES input, made from its examples, so that a batch can hold different ones."""

import json
from typing import Any

from tritonbuild._backends.python import kinds
from tritonbuild._backends.python.arrays import object_array


def variants(items: list[bytes], kind: str | None) -> list[bytes]:
    """Bytes of unknown form cannot be varied, and one of two different JSON rows need not be."""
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


def _shifted(value: Any, step: int) -> Any:
    if isinstance(value, dict):
        return {key: _shifted(item, step) for key, item in value.items()}
    if isinstance(value, list):
        return [_shifted(item, step) for item in value]
    if isinstance(value, bool) or not isinstance(value, int | float):
        return value
    return value + step if isinstance(value, int) else value * (1 - step / 4)
