"""Choosing the next token from logits, by the rules that transformers has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .parameters import Decoding


def choose(
    logits: Any, history: list[int], barred: Sequence[int], decoding: Decoding, rng: Any
) -> tuple[int, float]:
    """The token, and its log-probability before any temperature or cut-off."""
    scores = logits.astype(np.float64)
    seen, penalty = list(set(history)), decoding.repetition_penalty
    scores[seen] = np.where(scores[seen] < 0, scores[seen] * penalty, scores[seen] / penalty)
    size = decoding.no_repeat_ngram_size
    grams = [history[start : start + size] for start in range(len(history) - size + 1)] if size else []
    for *lead, last in (*decoding.bad_words_ids, *grams, *([token] for token in barred)):
        if not lead or history[-len(lead) :] == lead:
            scores[last] = -np.inf
    scores -= scores.max()
    token = _sample(scores, decoding, rng) if decoding.do_sample else int(scores.argmax())
    return token, float(scores[token] - np.log(np.exp(scores).sum()))


def _sample(scores: Any, decoding: Decoding, rng: Any) -> int:
    order = np.argsort(-scores, kind="stable")[: decoding.top_k or None]
    shares = np.exp(scores[order] / decoding.temperature)
    totals = np.cumsum(shares) / shares.sum()
    totals = totals[: np.searchsorted(totals, decoding.top_p) + 1]
    return int(order[np.searchsorted(totals, rng.random() * totals[-1])])
