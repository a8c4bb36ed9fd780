"""Object detection: finds labeled boxes in images of any size."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from ..common import BadRequest
from ..common.steps import reject_unknown
from .driver import Driver
from .images import Pixels
from .labels import json_rows, sigmoid, softmax

THRESHOLD = 0.5
CORNERS = ("xmin", "ymin", "xmax", "ymax")


class Objects(Driver):
    """Runs each image through the network on its own, because padding images to one size changes what is found.

    The settings are those of `Pixels`, plus `labels` (in class order) and `top_k`. If `top_k` is None, the last class
    means "no object", and each box gets its likeliest other class. Otherwise the classes are scored independently,
    and that many pairs of a box and a class are kept.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        super().__init__(settings)
        self._pixels = Pixels(settings, folder)
        self._labels, self._top_k = settings["labels"], settings["top_k"]

    def split(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        reject_unknown(parameters, ["threshold"])
        _threshold(parameters)
        images = [self._pixels.read(data, row) for row, data in enumerate(tensors["image"].flat)]
        for image, size in images:
            yield {"pixel_values": self._pixels.normalize([image])}, size

    def join(self, results: list[tuple[Any, Any]], parameters: dict[str, Any]) -> dict[str, Any]:
        threshold = _threshold(parameters)
        return {"objects": json_rows([self._found(outputs, size, threshold) for outputs, size in results])}

    def _found(self, outputs: dict[str, Any], size: tuple[int, int], threshold: float) -> list[Any]:
        # The network gives the center and the extent of each box, as fractions of the image's width and height.
        centers, extents = np.split(outputs["pred_boxes"][0], 2, axis=1)
        corners = np.hstack([centers - extents / 2, centers + extents / 2]) * np.array(size * 2, np.float32)
        return [
            {"label": self._labels[label], "score": score, "box": dict(zip(CORNERS, corners[box].tolist()))}
            for box, label, score in zip(*(own.tolist() for own in self._candidates(outputs["logits"][0])))
            if score > threshold
        ]

    def _candidates(self, logits: Any) -> tuple[Any, Any, Any]:
        """Return the box, class and score of each possible object."""
        if self._top_k is None:
            scores = softmax(logits)[:, :-1]
            return np.arange(len(scores)), scores.argmax(-1), scores.max(-1)
        scores = sigmoid(logits).ravel()
        best = np.argsort(-scores, kind="stable")[: self._top_k]
        return best // logits.shape[1], best % logits.shape[1], scores[best]


def _threshold(parameters: dict[str, Any]) -> float:
    threshold = parameters.get("threshold", THRESHOLD)
    if type(threshold) not in (int, float) or not 0 <= threshold <= 1:
        raise BadRequest(
            f"The parameter 'threshold' must be a number from 0 to 1, but it is {threshold!r:.80}"
        )
    return threshold
