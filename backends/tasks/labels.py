"""Converts a classifier's logits to labels and scores."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import numpy as np

_THRESHOLD = 0.5


def softmax(logits: Any) -> Any:
    raised = np.exp(logits - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def sigmoid(logits: Any) -> Any:
    return np.exp(-np.logaddexp(0, -logits))


def json_rows(rows: list[Any]) -> Any:
    return np.array([json.dumps(row, ensure_ascii=False).encode() for row in rows], object)


class Classify:
    """The settings are `labels` (in class order), `function` (which turns logits into scores) and `multi_label`."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._labels = np.array([label.encode() for label in settings["labels"]], object)

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        scores = tensors["logits"]
        if self._settings["function"] == "softmax":
            scores = softmax(scores)
        elif self._settings["function"] == "sigmoid":
            scores = sigmoid(scores)
        outputs = {"label": self._labels[scores.argmax(-1)], "score": scores.max(-1)}
        if self._settings["multi_label"]:
            outputs["labels"] = json_rows([self._likely(row) for row in scores])
        return outputs

    def _likely(self, scores: Any) -> list[dict[str, Any]]:
        order = np.argsort(-scores, kind="stable")
        names = self._settings["labels"]
        return [{"label": names[i], "score": float(scores[i])} for i in order if scores[i] >= _THRESHOLD]
