"""Python values in BYTES tensors: text, bytes, JSON, images and frames. Client and server use this alike.

A tensor has one element for each row, or has no axes where it holds the call's one JSON value or image.
"""

from __future__ import annotations

import io
import json
from typing import Any

import numpy as np

from . import frames
from .arrays import Unfit, check_keys, checked_array, is_series, listed, object_array, show
from .cells import SCALARS

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")


def encode(value: Any, kind: str | None, rank: int, schema: str | None = None) -> Any:
    """An object array of `bytes`. It lacks the batch axis where `value` is one row."""
    if kind == "frame":
        return frames.encode(value, schema)
    if kind in ("json", "image"):
        value = value.tolist() if rank > 0 and is_series(value) else value
        rows = rank > 0 and isinstance(value, (list, tuple, np.ndarray)) and getattr(value, "ndim", 1) > 0
        convert = _json_bytes if kind == "json" else _image_bytes
        return object_array([convert(item) for item in (value if rows else [value])], -1 if rows else ())
    array = checked_array(value)
    return object_array([_string_bytes(item, kind) for item in array.flat], array.shape)


def decode(array: Any, kind: str | None, schema: str | None = None) -> Any:
    """The inverse of `encode`. Rows of text and bytes are an object array, and other rows are a list."""
    if kind == "frame":
        return frames.decode(array, schema)
    try:
        items = [_DECODERS[kind](item) for item in array.flat] if kind in _DECODERS else list(array.flat)
    except (ValueError, OSError) as error:
        raise Unfit(f"does not hold {kind}: {error}") from error
    if array.ndim == 0:
        return items[0]
    return items if kind in ("json", "image") else object_array(items, array.shape)


def plain_json(value: Any) -> Any:
    """`value` in JSON's types. Tuples and arrays become lists, and what JSON would change is refused."""
    try:
        return _plain(value)
    except RecursionError:
        raise Unfit("takes JSON values, but got one that holds itself or is nested too deeply") from None


def is_image(value: Any) -> bool:
    return any(kind.__module__ == "PIL.Image" and kind.__name__ == "Image" for kind in type(value).__mro__)


def _string_bytes(item: Any, kind: str | None) -> bytes:
    try:
        if isinstance(item, str) and kind != "bytes":
            return item.encode()
        if isinstance(item, (bytes, bytearray)):
            if kind == "text":
                item.decode()
            return bytes(item)
    except UnicodeError as error:
        raise Unfit(f"takes text that is valid UTF-8: {error}") from error
    raise Unfit(f"takes {kind or 'text or bytes'}, but got {show(item)}")


def _json_bytes(item: Any) -> bytes:
    try:
        return json.dumps(plain_json(item), separators=(",", ":")).encode()
    except Unfit:
        raise
    except ValueError as error:
        raise Unfit(f"takes JSON values: {error}") from error


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return value if SCALARS.issuperset(map(type, value)) else list(map(_plain, value))
    if isinstance(value, dict):
        check_keys(value)
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's and torch's arrays and numbers.
        return _plain(listed(value))
    raise Unfit(f"takes JSON values, but got {show(value)}. Convert it to text, a number or None")


def _image_bytes(item: Any) -> bytes:
    if isinstance(item, (bytes, bytearray)):  # An image file, which is smaller as it is.
        return bytes(item)
    if not is_image(item):
        raise Unfit(f"takes PIL images or the bytes of image files, but got {show(item)}")
    stream = io.BytesIO()
    if item.mode in _PNG_MODES:
        item.save(stream, "PNG", compress_level=1)
    else:
        item.copy().save(stream, "TIFF")
    return stream.getvalue()


def _open_image(data: bytes) -> Any:
    from PIL import Image

    # Not every format that Pillow knows: some of them start other programs.
    image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF"))
    image.load()
    return image


_DECODERS: dict[str | None, Any] = {"text": bytes.decode, "json": json.loads, "image": _open_image}
