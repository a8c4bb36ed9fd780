"""Groups per-token logits into named entities, each with its character offsets in the text."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..common import BadRequest
from ..common.steps import texts_of
from .labels import json_rows, softmax
from .text import Tokenize

_STRATEGIES = ("simple", "first", "average", "max")


class _Span(NamedTuple):
    """One or more tokens, with the probability of each label."""

    tokens: list[str]
    start: int
    end: int
    scores: Any
    continues_word: bool = False


class Entities:
    """The settings are those of `Tokenize`, plus `labels` and `unknown_id` (the ID of the unknown token)."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._settings = settings
        self._tokenize = Tokenize(settings, folder)
        self._marks_subwords = bool(
            getattr(self._tokenize.tokenizer.model, "continuing_subword_prefix", None)
        )

    def __call__(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
        strategy = parameters.get("aggregation_strategy", "simple")
        if strategy not in _STRATEGIES:
            raise BadRequest(
                f"The parameter 'aggregation_strategy' must be one of {', '.join(_STRATEGIES)}, but it is "
                f"{strategy!r}"
            )
        found = []
        texts, encodings = texts_of(tensors, "text"), self._tokenize.encode(tensors)
        for text, encoding, logits in zip(texts, encodings, tensors["logits"]):
            spans = self._tokens(text, encoding, softmax(logits))
            found.append(self._group(spans if strategy == "simple" else _words(spans, strategy)))
        return {"entities": json_rows(found)}

    def _tokens(self, text: str, encoding: Any, scores: Any) -> list[_Span]:
        spans = []
        tokens = zip(encoding.ids, encoding.special_tokens_mask, encoding.offsets, scores)
        for number, special, (start, end), token_scores in tokens:
            if special:
                continue
            if number == self._settings["unknown_id"]:
                spans.append(_Span([text[start:end]], start, end, token_scores))
                continue
            token = self._tokenize.tokenizer.id_to_token(number) or ""
            follows_letter = start and " " not in text[start - 1 : start + 1]
            joined = len(token) != end - start if self._marks_subwords else follows_letter
            spans.append(_Span([token], start, end, token_scores, bool(joined)))
        return spans

    def _group(self, spans: list[_Span]) -> list[dict[str, Any]]:
        """Merge adjacent spans of the same entity type, unless the second has a "B-" (beginning) label."""
        groups: list[tuple[str, list[_Span]]] = []
        previous = None
        for span in spans:
            label = self._settings["labels"][span.scores.argmax()]
            kind = label[2:] if label[:2] in ("B-", "I-") else label
            if kind != previous or label.startswith("B-"):
                groups.append((label.split("-", 1)[-1], []))
            groups[-1][1].append(span)
            previous = kind
        return [
            {
                "entity_group": name,
                "score": float(np.mean([span.scores.max() for span in members])),
                "word": self._join([token for span in members for token in span.tokens]),
                "start": members[0].start,
                "end": members[-1].end,
            }
            for name, members in groups
            if name != "O"
        ]

    def _join(self, tokens: list[str]) -> str:
        decoder = self._tokenize.tokenizer.decoder
        return decoder.decode(tokens) if decoder is not None else " ".join(tokens)


def _words(tokens: list[_Span], strategy: str) -> list[_Span]:
    """Merge subword tokens into words. `strategy` decides how each word's scores are chosen."""
    words: list[list[_Span]] = []
    for token in tokens:
        if not words or not token.continues_word:
            words.append([])
        words[-1].append(token)
    merged = []
    for subwords in words:
        scores = np.stack([subword.scores for subword in subwords])
        best = scores.max(1).argmax() if strategy == "max" else 0
        chosen = scores.mean(0) if strategy == "average" else scores[best]
        merged.append(
            _Span([subword.tokens[0] for subword in subwords], subwords[0].start, subwords[-1].end, chosen)
        )
    return merged
