"""Extractive question answering: a long context in overlapping windows, and the best span among them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import Tokenizer

from ..common import BadRequest
from ..common.steps import TOKENIZER_FILE, refuse_unknown
from .labels import softmax
from .text import Tokenize, texts_of

MAX_WINDOWS = 256
MAX_ANSWER_TOKENS = 15


class Windows:
    """Settings: those of `Tokenize`, with the windows' overlap as `stride`, and `max_question` in tokens."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._tokenize = Tokenize(settings, folder)
        self._tokenize.tokenizer.enable_truncation(
            settings["max_length"], stride=settings["stride"], strategy="only_second"
        )
        self._whole = Tokenizer.from_file(str(folder / TOKENIZER_FILE))
        self._whole.no_truncation()
        self._whole.no_padding()

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        refuse_unknown(parameters, self._settings["parameters"])
        windows = [window for own in self.encode(tensors) for window in own]
        if len(windows) > MAX_WINDOWS:
            raise BadRequest(
                f"the contexts fill {len(windows)} windows of {self._settings['max_length']} tokens, and a request "
                f"may have {MAX_WINDOWS}. Send fewer or shorter ones"
            )
        padded = self._tokenize.pad(windows)
        return {name: padded[name] for name in self._settings["outputs"]}

    def encode(self, tensors: dict[str, Any]) -> list[list[Any]]:
        """Each pair's windows."""
        questions, contexts = texts_of(tensors, "question"), texts_of(tensors, "context")
        if not questions or len(questions) != len(contexts):
            raise BadRequest("question and context need as many texts each, at least one")
        firsts = [self._tokenize.tokenizer.encode(self._cut(q), c) for q, c in zip(questions, contexts)]
        return [[first, *first.overflowing] for first in firsts]

    def _cut(self, question: str) -> str:
        """A question that filled the window would leave no room for the context."""
        offsets = self._whole.encode(question, add_special_tokens=False).offsets
        limit = self._settings["max_question"]
        return question if len(offsets) <= limit else question[: offsets[limit - 1][1]]


class Answers:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._windows = Windows(settings, folder)
        self._no_answer = settings["no_answer_id"]

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        longest = parameters.get("max_answer_len", MAX_ANSWER_TOKENS)
        if type(longest) is not int or longest < 1:
            raise BadRequest(f"max_answer_len must be a whole number, 1 or more, not {longest!r}")
        logits = iter(zip(tensors["start_logits"], tensors["end_logits"]))
        best = [
            max((self._best(window, *next(logits), longest) for window in own), key=lambda span: span[0])
            for own in self._windows.encode(tensors)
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
        """A window's likeliest span, widened to whole words: its probability and its characters."""
        inside = [place for place, sequence in enumerate(window.sequence_ids) if sequence == 1]
        if not inside:
            return 0.0, 0, 0
        # The token that stands for "no answer here" keeps its share of the probability.
        rivals = [*inside, *(place for place, number in enumerate(window.ids) if number == self._no_answer)]
        first, last = (
            softmax(logits[list(dict.fromkeys(rivals))])[: len(inside)] for logits in (starts, ends)
        )
        spans = np.tril(np.triu(np.outer(first, last)), longest - 1)
        start, end = (inside[index] for index in np.unravel_index(spans.argmax(), spans.shape))
        left, right = (window.word_to_chars(window.word_ids[token], 1) for token in (start, end))
        return float(spans.max()), left[0], right[1]
