"""Chooses the next token from the logits, following the same rules as transformers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .parameters import Decoding


def choose(
    logits: Any, history: list[int], suppressed: Sequence[int], decoding: Decoding, rng: Any
) -> tuple[int, float]:
    """Return the next token, and its log probability before temperature, top-k and top-p are applied."""
    scores = logits.astype(np.float64)
    seen, penalty = list(set(history)), decoding.repetition_penalty
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    size = decoding.no_repeat_ngram_size
    grams = [history[start : start + size] for start in range(len(history) - size + 1)] if size else []
    for *prefix, last in (*decoding.bad_words_ids, *grams, *([token] for token in suppressed)):
        if not prefix or history[-len(prefix) :] == prefix:
            scores[last] = -np.inf
    scores -= scores.max()
    token = _sample(scores, decoding, rng) if decoding.do_sample else int(scores.argmax())
    return token, float(scores[token] - np.log(np.exp(scores).sum()))


def _sample(scores: Any, decoding: Decoding, rng: Any) -> int:
    order = np.argsort(-scores, kind="stable")[: decoding.top_k or None]
    weights = np.exp(scores[order] / decoding.temperature)
    totals = np.cumsum(weights) / weights.sum()
    totals = totals[: np.searchsorted(totals, decoding.top_p) + 1]
    return int(order[np.searchsorted(totals, rng.random() * totals[-1])])
