"""Converts image files to the pixel values that a network expects."""

from __future__ import annotations

import io
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..common import BadRequest
from ..common.steps import reject_unknown

# Only these formats are allowed, because Pillow runs external programs to open some of the others.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_MAX_PIXELS = 80_000_000
_DECODERS = 2  # The threads for one request's images. Each holds a decoded image, which can take 240 MB.


class Pixels:
    """Decodes, resizes, crops and normalizes images.

    The setting `resize` is [height, width] or the length of the shorter side, `resample` is a Pillow filter, and
    `crop` is [height, width] or None. If `longest` is set, it limits the longer side, and both sides are rounded down
    to a multiple of `multiple`. Each channel is normalized as `pixel * scale + shift`.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._pool = ThreadPoolExecutor(_DECODERS)
        self._scale, self._shift = (
            np.array(settings[key], np.float32)[:, None, None] for key in ("scale", "shift")
        )

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        reject_unknown(parameters, [])
        files = list(tensors["image"].flat)
        each = self._pool.map if len(files) > 1 else map
        return {
            "pixel_values": self.normalize([image for image, _ in each(self.read, files, range(len(files)))])
        }

    def read(self, data: bytes, row: int) -> tuple[Any, tuple[int, int]]:
        """Return the resized and cropped image, and the width and height of the original after its EXIF rotation."""
        image = self._decode(data, row)
        return self._fit(image), image.size

    def normalize(self, images: list[Any]) -> Any:
        pixels = np.stack(list(map(np.asarray, images))).transpose(0, 3, 1, 2).astype(np.float32, order="C")
        pixels *= self._scale
        pixels += self._shift
        return pixels

    def _decode(self, data: bytes, row: int) -> Any:
        try:
            image: Any = Image.open(io.BytesIO(data), formats=FORMATS)
            size = self._resized(*image.size)
            if image.width * image.height > _MAX_PIXELS:
                raise BadRequest(
                    f"The image at index {row} is {image.width} by {image.height} pixels, which exceeds the limit "
                    f"of {_MAX_PIXELS:,} pixels. Send a smaller image"
                )
            if size[0] * size[1] > _MAX_PIXELS:
                raise BadRequest(
                    f"The image at index {row} is {image.width} by {image.height} pixels. Resizing it for the "
                    f"model would exceed the limit of {_MAX_PIXELS:,} pixels. Crop its longer side"
                )
            return ImageOps.exif_transpose(image).convert("RGB")
        except Image.DecompressionBombError as error:
            raise BadRequest(
                f"The image at index {row} is too large to decode ({error}). Send a smaller image"
            ) from None
        except (OSError, SyntaxError) as error:
            raise BadRequest(
                f"The image at index {row} cannot be decoded ({error}). Send the bytes of a complete image file "
                f"in one of these formats: {', '.join(FORMATS)}"
            ) from None

    def _fit(self, image: Any) -> Any:
        image = image.resize(self._resized(*image.size), self._settings["resample"])
        if self._settings["crop"] is None:
            return image
        height, width = self._settings["crop"]
        top, left = (image.height - height) // 2, (image.width - width) // 2
        return image.crop((left, top, left + width, top + height))

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        wanted = self._settings["resize"]
        if isinstance(wanted, list):
            return wanted[1], wanted[0]
        short, long = sorted((width, height))
        if self._settings["longest"] is None:
            sides = [wanted, int(wanted * long / short)]
        else:
            sides = self._limited(short, long)
        return (sides[0], sides[1]) if width <= height else (sides[1], sides[0])

    def _limited(self, short: int, long: int) -> list[int]:
        """Return the new shorter and longer side, with the same rounding as in transformers."""
        wanted, longest, multiple = (self._settings[key] for key in ("resize", "longest", "multiple"))
        if long / short * wanted > longest:
            wanted = longest * short / long
        sides = [short, long] if round(wanted) == short else [round(wanted), int(wanted * long / short)]
        return [max(multiple, side - side % multiple) for side in sides]
