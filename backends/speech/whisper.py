"""Runs Whisper with CTranslate2, with the same greedy decoding as `generate` in transformers."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.ctranslate import library
from ..common.steps import TOKENIZER_FILE, reject_unknown
from .recognizer import Recognizer
from .spectrogram import log_mel

WEIGHTS_FOLDER = "weights"
FILTERS_FILE = "mel_filters.npy"
_FRAMES_PER_TIMESTAMP = 2


class Whisper(Recognizer):
    """Transcribes one window of 30 seconds at a time.

    The settings:
        languages: The token of each language, by its code. It is None in a model that only knows English.
        names: The code of each language, by its English name.
        language: The default language, or None to detect it.
        start, transcribe, no_timestamps, end: Special tokens. The timestamps follow `no_timestamps`.
        window, hop: The frames in a window, and the samples in a frame.
        context: The most tokens that the decoder can hold.
        first_timestamp: The latest timestamp at which the text of a window can start.
    """

    def __init__(self, settings: dict[str, Any], folder: Path, device: str = "cpu", threads: int = 0) -> None:
        super().__init__(settings)
        self._library = library()
        kind, _, index = device.partition(":")
        self._model = self._library.Whisper(
            str(folder / WEIGHTS_FOLDER), kind, device_index=int(index or 0), intra_threads=threads
        )
        self._tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._filters = np.load(folder / FILTERS_FILE)

    def options(self, parameters: dict[str, Any]) -> str | None:
        """Return the code of the language, or None to detect it."""
        reject_unknown(parameters, ["language"])
        asked, settings = parameters.get("language"), self._settings
        if asked is None:
            return settings["language"]
        name = str(asked).lower()
        code = settings["names"].get(name, name)
        if code not in settings["languages"]:
            raise BadRequest(
                f"The parameter 'language' is {str(asked)[:40]!r}, which this model does not know. Leave it out, "
                f"or use one of: {', '.join(sorted(settings['languages']))}"
            )
        return code

    def transcribe(self, samples: Any, options: str | None, proceed: Callable[[], None]) -> str:
        settings, language = self._settings, options
        window, hop = settings["window"], settings["hop"]
        features = log_mel(np.pad(samples, (0, max(0, window * hop - len(samples)))), self._filters, hop)
        frames, position, tokens = features.shape[1], 0, []
        while position < frames:
            proceed()
            encoded = self._encode(features[:, position : position + window])
            language = language or self._model.detect_language(encoded)[0][0][0].strip("<|>")
            generated = self._generate(encoded, language, with_timestamps=len(samples) > window * hop)
            finished, covered = self._finished(generated)
            tokens += finished
            position += covered or window
        return self._tokenizer.decode([token for token in tokens if token < settings["end"]])

    def _encode(self, features: Any) -> Any:
        padded = np.zeros((1, len(features), self._settings["window"]), np.float32)
        padded[0, :, : features.shape[1]] = features
        return self._model.encode(self._library.StorageView.from_array(padded))

    def _generate(self, encoded: Any, language: str, with_timestamps: bool) -> list[int]:
        settings = self._settings
        prompt = [settings["start"]]
        if settings["languages"][language] is not None:
            prompt += [settings["languages"][language], settings["transcribe"]]
        if not with_timestamps:
            prompt.append(settings["no_timestamps"])
        [result] = self._model.generate(
            encoded,
            [prompt],
            beam_size=1,
            # CTranslate2 generates at most half of `max_length`, which would cut off languages that need many tokens.
            max_length=2 * (settings["context"] - len(prompt)),
            max_initial_timestamp_index=settings["first_timestamp"],
        )
        return result.sequences_ids[0]

    def _finished(self, tokens: list[int]) -> tuple[list[int], int | None]:
        """Return the tokens to keep and the frames that they cover, or None if they cover the whole window.

        Two timestamps in a row end one phrase and start the next. If the window ends within that phrase, the phrase
        is dropped, and the next window starts with it.
        """
        zero = self._settings["no_timestamps"] + 1
        is_time = [token >= zero for token in tokens]
        ends = [place for place in range(len(tokens) - 1) if is_time[place] and is_time[place + 1]]
        if not ends or is_time[-2:] == [False, True]:
            return tokens, None
        return tokens[: ends[-1]], (tokens[ends[-1]] - zero) * _FRAMES_PER_TIMESTAMP
