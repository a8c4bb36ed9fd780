"""Checks the limits on what a request contains: its rows, its texts and its images."""

import io
from collections.abc import Iterable

from PIL import Image

from tritonbuild._backends.tasks.images import FORMATS
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits
from tritonbuild.repository.signature import TensorSpec


def check_rows(count: int, limits: Limits) -> None:
    if count > limits.rows:
        raise past_limit(f"The request has {count:,} rows", "rows", limits.rows)


def check_items(items: Iterable[tuple[TensorSpec, bytes]], limits: Limits) -> None:
    """Check the elements of a request's BYTES inputs. An image's size is read from its header."""
    pixels = 0
    for spec, item in items:
        if spec.kind == "text" and len(item) > limits.text_bytes:
            what = f"A text in input '{spec.name}' has {len(item):,} bytes"
            raise past_limit(what, "text_bytes", limits.text_bytes)
        # A model that takes bytes may decode them as an image too.
        if spec.kind in ("image", "bytes", None) and (pixels := pixels + _pixels(spec, item)) > limits.pixels:
            raise past_limit(f"The request's images have at least {pixels:,} pixels", "pixels", limits.pixels)


def _pixels(spec: TensorSpec, data: bytes) -> int:
    try:
        with Image.open(io.BytesIO(data), formats=FORMATS) as image:
            return image.width * image.height
    except Image.DecompressionBombError:
        message = f"An image in input '{spec.name}' has too many pixels to decode. Send a smaller image."
        raise Failure(413, message, "limit_exceeded") from None
    except Exception:  # Pillow's readers raise many kinds of error for a damaged header.
        if spec.kind != "image":
            return 0
        raise Failure(
            400,
            f"Input '{spec.name}' contains a file that is not an image. Send a complete file in one of these "
            f"formats: {', '.join(FORMATS)}.",
        ) from None
