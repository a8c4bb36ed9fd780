"""Compares an embedding model built with `precision="auto"` to its FP32 build and to Infinity."""

import contextlib
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any

import numpy as np
from sentence_transformers import SentenceTransformer

import tritonbuild as tb
from benchmarks.gateway import KEY, Caller
from benchmarks.measure import Result
from benchmarks.rivals import infinity, perf_analyzer
from benchmarks.tasks import CLIENTS, in_turns, rival_rate, time_for
from tritonbuild.builder.sources.huggingface.hub import fetch
from tritonbuild.host.processor import processor_name

_TEXTS = 512


def compare(model: str, scratch: Path, timed: int) -> Iterator[Result]:
    """Measure quality on all the texts, and speed on the first `timed` of them."""
    name, corpus = model.partition("/")[2], sentences(_TEXTS)
    rows = corpus[:timed]
    for precision in ("fp32", "auto"):
        built = tb.build(
            f"hf:{model}", scratch / "ours", name=precision, precision=precision, load_check=False
        )
    print(built.report().speed, flush=True)
    expected = SentenceTransformer(model, device="cpu").encode(corpus, normalize_embeddings=True)

    with contextlib.ExitStack() as stack:
        rivals = infinity.start(fetch(f"hf:{model}").folder, scratch / "infinity", stack, CLIENTS)
        server = stack.enter_context(tb.serve(scratch / "ours", api_key=KEY))
        ours: dict[str, Callable[[str], Any]] = {}
        for own in ("fp32", "auto"):
            ours[own] = server.client(own).predict
            ours[f"{own}, OpenAI route"] = partial(Caller(server.gateway_url).embed, model=own)
        cosine, neighbors = _quality(ours["auto, OpenAI route"], corpus, expected)
        yield Result(f"{name}: mean cosine of auto", cosine, "", f"{cosine:.5f}", at_least=0.999)
        yield Result(f"{name}: top ten neighbors kept by auto", 100 * neighbors, "%", at_least=97)
        cosines = {}
        for setting, rival in rivals.items():
            with rival.turn():
                cosines[setting] = _quality(rival.call, rows, expected[:timed])[0]

        measures = {own: partial(_rate, call, rows) for own, call in ours.items()}
        measures.update({setting: partial(rival_rate, rival, rows) for setting, rival in rivals.items()})
        rates = in_turns(measures)
        confirmed = perf_analyzer.throughput(server.url, "auto", rows, CLIENTS, scratch)

    def ratio(about: str, own: str, other: float, detail: str = "", **target: Any) -> Result:
        figures = f"{rates[own]:.1f} vs. {other:.1f} requests per second{detail}"
        return Result(f"{name}: {about}", rates[own] / other, "x", figures, **target)

    yield ratio(
        "auto vs. FP32", "auto", rates["fp32"], at_least=1.8 if "with VNNI" in processor_name() else None
    )
    for setting in sorted(rivals, key=rates.__getitem__, reverse=True):
        is_best = rates[setting] == max(rates[own] for own in rivals)
        detail = f"; cosine {cosine:.5f} vs. {cosines[setting]:.5f}"
        about = f"auto vs. Infinity ({setting})"
        yield ratio(about, "auto, OpenAI route", rates[setting], detail, at_least=2 if is_best else None)
    best_exact = max(rates[setting] for setting in rivals if "FP32" in setting)
    yield ratio("FP32 vs. Infinity's best FP32", "fp32, OpenAI route", best_exact)
    yield ratio("auto, our figure vs. perf-analyzer's", "auto", confirmed, at_least=0.85, at_most=1.15)


def sentences(count: int) -> list[str]:
    """Return sentences from Python's language reference. No build sees them, and many of them are close neighbors."""
    found = re.split(r"(?<=[a-z]\.)\s+|\n\n", "\n\n".join(topics.values()))
    prose = sorted({" ".join(own.split()) for own in found if re.fullmatch(r"[A-Z][^|=>]{10,600}\.", own)})
    return [prose[number] for number in np.random.default_rng(0).permutation(len(prose))[:count]]


def _rate(call: Callable[[str], Any], rows: list[str]) -> float:
    return len(rows) / time_for(call, rows, CLIENTS)


def _quality(call: Callable[[str], Any], texts: list[str], expected: Any) -> tuple[float, float]:
    """Return the mean cosine to `expected`, and the fraction of each text's ten nearest neighbors that are kept."""
    actual = np.stack([call(text) for text in texts])
    actual /= np.linalg.norm(actual, axis=1, keepdims=True)
    wanted, found = (np.argsort(-own @ own.T)[:, 1:11] for own in (expected, actual))
    kept = [len(set(one) & set(other)) / 10 for one, other in zip(wanted, found, strict=True)]
    return float((actual * expected).sum(1).mean()), float(np.mean(kept))
