"""Runs a CTC model such as wav2vec2, whose network scores every character for each moment of the audio."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from ..common.steps import reject_unknown
from .recognizer import Recognizer

NETWORK_INPUT, NETWORK_OUTPUT = "input_values", "logits"


class Ctc(Recognizer):
    """Transcribes overlapping windows, because the network's memory grows with the square of the length.

    `network` maps samples [1, samples] to logits [1, frames, tokens]. The settings:
        tokens: The text of each token. It is empty for the blank.
        normalize: Whether the network expects samples with a mean of 0 and a variance of 1.
        window: The samples in a window.
        margin: The samples at each inner edge of a window that only serve as context.
        hop: The samples from one frame to the next.
        shortest: The fewest samples that the network accepts.
    """

    def __init__(self, settings: dict[str, Any], network: Callable[[Any], Any]) -> None:
        super().__init__(settings)
        self._network = network

    def options(self, parameters: dict[str, Any]) -> None:
        reject_unknown(parameters, [])

    def transcribe(self, samples: Any, options: None, proceed: Callable[[], None]) -> str:
        settings = self._settings
        window, margin = settings["window"], settings["margin"]
        if len(samples) < settings["shortest"]:
            return ""
        best = []
        for start in range(0, max(1, len(samples) - 2 * margin), window - 2 * margin):
            proceed()
            part = samples[start : start + window]
            tokens = self._network(self._normalized(part)[None])[0].argmax(-1).tolist()
            frames = round(len(part) / settings["hop"])
            edge = round(margin / len(part) * frames)
            is_last = start + window >= len(samples)
            best += tokens[edge if start else 0 : None if is_last else frames - edge]
        return "".join(settings["tokens"][token] for token, _ in itertools.groupby(best))

    def _normalized(self, samples: Any) -> Any:
        if not self._settings["normalize"]:
            return samples
        precise = samples.astype(np.float64)
        return ((precise - precise.mean()) / np.sqrt(precise.var() + 1e-7)).astype(np.float32)
