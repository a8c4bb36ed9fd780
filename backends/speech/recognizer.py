"""What all speech models do with a request."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .audio import AudioFile

INPUT, OUTPUT = "audio", "text"


class Recognizer:
    """Transcribes each file of a request on its own. The setting `rate` is the model's sample rate."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._settings = settings

    def __call__(
        self, tensors: dict[str, Any], parameters: dict[str, Any], proceed: Callable[[], None] = lambda: None
    ) -> dict[str, Any]:
        """`proceed` is called before each window of audio, and raises an exception to end the work."""
        options = self.options(parameters)
        files = [AudioFile(data, index) for index, data in enumerate(tensors[INPUT].flat)]
        texts = [self.transcribe(file.samples(self._settings["rate"]), options, proceed) for file in files]
        return {OUTPUT: np.array([text.strip().encode() for text in texts], object)}

    def options(self, parameters: dict[str, Any]) -> Any:
        """Check a request's parameters, and return what `transcribe` needs from them."""
        raise NotImplementedError

    def transcribe(self, samples: Any, options: Any, proceed: Callable[[], None]) -> str:
        raise NotImplementedError
