"""Encodes text, bytes, JSON, images and DataFrames as BYTES tensors. Both the client and the server use this.

A tensor has one element per row. If the whole request is a single JSON value or image, the tensor has no axes.
"""

from __future__ import annotations

import io
import json
from typing import Any

import numpy as np

from . import frames
from .arrays import ConversionError, check_keys, checked_array, is_series, listed, object_array, show
from .cells import SCALARS

_PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
_ENCODINGS: dict[str | None, str] = {
    "text": "UTF-8 text",
    "json": "a JSON document",
    "image": "the bytes of a complete PNG, JPEG, TIFF, WEBP, BMP or GIF file",
}


def encode(value: Any, kind: str | None, rank: int, schema: str | None = None) -> Any:
    """Encode a value as an object array of `bytes`. If `value` is a single row, the array has no batch axis."""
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
    """The inverse of `encode`. Rows of text or bytes become an object array, and JSON or image rows become a list."""
    if kind == "frame":
        return frames.decode(array, schema)
    try:
        items = [_DECODERS[kind](item) for item in array.flat] if kind in _DECODERS else list(array.flat)
    except (ValueError, OSError) as error:
        raise ConversionError(
            f"cannot be decoded as {kind} ({error}). Each element must be {_ENCODINGS[kind]}"
        ) from error
    if array.ndim == 0:
        return items[0]
    return items if kind in ("json", "image") else object_array(items, array.shape)


def plain_json(value: Any) -> Any:
    """Convert `value` to JSON types. Tuples and arrays become lists, and values that JSON would alter are rejected."""
    try:
        return _plain(value)
    except RecursionError:
        raise ConversionError(
            "requires JSON values, but got a value that contains itself or is nested too deeply"
        ) from None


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
        raise ConversionError(f"requires text that is valid UTF-8: {error}") from error
    raise ConversionError(f"requires {kind or 'text or bytes'}, but got {show(item)}")


def _json_bytes(item: Any) -> bytes:
    try:
        return json.dumps(plain_json(item), separators=(",", ":")).encode()
    except ConversionError:
        raise
    except ValueError as error:
        raise ConversionError(
            f"requires JSON values, but got a value that cannot be written as JSON: {error}"
        ) from error


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, (list, tuple)):
        return value if SCALARS.issuperset(map(type, value)) else list(map(_plain, value))
    if isinstance(value, dict):
        check_keys(value)
        return {key: _plain(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy and torch arrays and scalars.
        return _plain(listed(value))
    raise ConversionError(
        f"requires JSON values, but got {show(value)}. Convert it to a string, a number or None"
    )


def _image_bytes(item: Any) -> bytes:
    # Already an image file, which is smaller than it would be after re-encoding.
    if isinstance(item, (bytes, bytearray)):
        return bytes(item)
    if not is_image(item):
        raise ConversionError(f"requires PIL images or the bytes of image files, but got {show(item)}")
    stream = io.BytesIO()
    if item.mode in _PNG_MODES:
        item.save(stream, "PNG", compress_level=1)
    else:
        item.copy().save(stream, "TIFF")
    return stream.getvalue()


def _open_image(data: bytes) -> Any:
    from PIL import Image

    # Only these formats are allowed, because Pillow runs external programs to open some of the others.
    image = Image.open(io.BytesIO(data), formats=("PNG", "JPEG", "TIFF", "WEBP", "BMP", "GIF"))
    image.load()
    return image


_DECODERS: dict[str | None, Any] = {"text": bytes.decode, "json": json.loads, "image": _open_image}
