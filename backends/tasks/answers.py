"""Extractive question answering: splits a long context into overlapping windows, and picks the best span."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE, reject_unknown, texts_of
from .labels import softmax
from .text import Tokenize

MAX_WINDOWS = 256
MAX_ANSWER_TOKENS = 15


class Windows:
    """Tokenizes each question with its context, split into overlapping windows.

    The settings are those of `Tokenize`, plus `stride` (the overlap between windows) and `max_question` (the maximum
    question length), both in tokens.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._tokenize = Tokenize(settings, folder)
        self._tokenize.tokenizer.enable_truncation(
            settings["max_length"], stride=settings["stride"], strategy="only_second"
        )
        self._untruncated = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._untruncated.no_truncation()
        self._untruncated.no_padding()

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        reject_unknown(parameters, self._settings["parameters"])
        windows = [window for pair_windows in self.encode(tensors) for window in pair_windows]
        if len(windows) > MAX_WINDOWS:
            raise BadRequest(
                f"Input 'context' fills {len(windows)} windows of {self._settings['max_length']} tokens, but the "
                f"maximum for one request is {MAX_WINDOWS} windows. Send fewer or shorter contexts"
            )
        padded = self._tokenize.pad(windows)
        return {name: padded[name] for name in self._settings["outputs"]}

    def encode(self, tensors: dict[str, Any]) -> list[list[Any]]:
        """Return the list of windows for each question and context."""
        questions, contexts = texts_of(tensors, "question"), texts_of(tensors, "context")
        if not questions or len(questions) != len(contexts):
            raise BadRequest(
                "Inputs 'question' and 'context' must contain the same number of texts, and at least one, but "
                f"they contain {len(questions)} and {len(contexts)}"
            )
        firsts = [self._tokenize.tokenizer.encode(self._truncate(q), c) for q, c in zip(questions, contexts)]
        return [[first, *first.overflowing] for first in firsts]

    def _truncate(self, question: str) -> str:
        """Truncate a long question, which could otherwise fill the window and leave no room for the context."""
        offsets = self._untruncated.encode(question, add_special_tokens=False).offsets
        limit = self._settings["max_question"]
        return question if len(offsets) <= limit else question[: offsets[limit - 1][1]]


class Answers:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._windows = Windows(settings, folder)
        self._no_answer = settings["no_answer_id"]

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        longest = parameters.get("max_answer_len", MAX_ANSWER_TOKENS)
        if type(longest) is not int or longest < 1:
            raise BadRequest(
                f"The parameter 'max_answer_len' must be an integer of 1 or more, but it is {longest!r}"
            )
        logits = iter(zip(tensors["start_logits"], tensors["end_logits"]))
        best = [
            max(
                (self._best(window, *next(logits), longest) for window in pair_windows),
                key=lambda span: span[0],
            )
            for pair_windows in self._windows.encode(tensors)
        ]
        scores, starts, ends = zip(*best)
        texts = [
            context[start:end].encode()
            for context, start, end in zip(texts_of(tensors, "context"), starts, ends)
        ]
        return {
            "answer": np.array(texts, object),
            "score": np.array(scores, np.float32),
            "start": np.array(starts, np.int64),
            "end": np.array(ends, np.int64),
        }

    def _best(self, window: Any, starts: Any, ends: Any, longest: int) -> tuple[float, int, int]:
        """Return the probability and character offsets of a window's most likely span, extended to whole words."""
        inside = [place for place, sequence in enumerate(window.sequence_ids) if sequence == 1]
        if not inside:
            return 0.0, 0, 0
        # The "no answer" token is included in the softmax, so that it keeps its share of the probability.
        candidates = [
            *inside,
            *(place for place, number in enumerate(window.ids) if number == self._no_answer),
        ]
        first, last = (
            softmax(logits[list(dict.fromkeys(candidates))])[: len(inside)] for logits in (starts, ends)
        )
        spans = np.tril(np.triu(np.outer(first, last)), longest - 1)
        start, end = (inside[index] for index in np.unravel_index(spans.argmax(), spans.shape))
        left, right = (window.word_to_chars(window.word_ids[token], 1) for token in (start, end))
        return float(spans.max()), left[0], right[1]
