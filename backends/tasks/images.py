"""From image files to a network's pixel values."""

from __future__ import annotations

import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from ..common import BadRequest
from ..common.steps import refuse_unknown

# Not every format that Pillow knows: some of them start other programs.
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
_MAX_PIXELS = 80_000_000


class Pixels:
    """Settings: `resize` as [height, width] or as the shorter side, `resample`, and `crop` as [height, width] or None.

    A channel's value is then `pixel * scale + shift`.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._scale, self._shift = (
            np.array(settings[key], np.float32)[:, None, None] for key in ("scale", "shift")
        )

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        refuse_unknown(parameters, [])
        images = [np.asarray(self._fit(data, row)) for row, data in enumerate(tensors["image"].flat)]
        pixels = np.stack(images).transpose(0, 3, 1, 2).astype(np.float32, order="C")
        pixels *= self._scale
        pixels += self._shift
        return {"pixel_values": pixels}

    def _fit(self, data: bytes, row: int) -> Any:
        try:
            image: Any = Image.open(io.BytesIO(data), formats=FORMATS)
            size = self._resized(*image.size)
            if max(image.width * image.height, size[0] * size[1]) > _MAX_PIXELS:
                raise BadRequest(
                    f"image {row} is {image.width} by {image.height} pixels, too large or too narrow"
                )
            image = ImageOps.exif_transpose(image).convert("RGB")
        except (OSError, SyntaxError, Image.DecompressionBombError) as error:
            raise BadRequest(f"image {row} is not a whole {', '.join(FORMATS)} file: {error}") from None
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
        if width <= height:
            return wanted, int(wanted * height / width)
        return int(wanted * width / height), wanted
