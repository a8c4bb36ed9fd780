"""Compares DistilBERT served by Triton with the same ONNX file running in ONNX Runtime in this process."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import sentiment

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies, rate


def run(scratch: Path) -> Iterator[Result]:
    tokenizer, model = sentiment.load()
    repository = sentiment.build(tokenizer, model, scratch / "models")
    text = " ".join(sentiment.SENTENCES)
    inputs = dict(tokenizer(text, truncation=True, max_length=16, return_tensors="np"))
    session = onnxruntime.InferenceSession(repository.path / "sentiment" / "1" / "model.onnx")
    local = partial(session.run, None, inputs)
    with tb.serve(repository) as server, server.client() as client:
        served = partial(client.predict, inputs)
        np.testing.assert_allclose(served(), local()[0], atol=1e-4)
        measured, baseline = median_latencies([served, local], rounds=20, each=30, rest=0.2)
        detail = f"{measured * 1e3:.1f} ms vs. {baseline * 1e3:.1f} ms"
        yield Result(
            "DistilBERT throughput vs. in-process, 1 client", baseline / measured, "x", detail, at_least=0.9
        )

        rates = []
        for _ in range(5):
            time.sleep(0.2)
            rates.append((rate(served, clients=8, each=20), rate(local, clients=1, each=80)))
        measured, baseline = (statistics.median(column) for column in zip(*rates, strict=True))
        detail = f"{measured:.0f} vs. {baseline:.0f} requests per second"
        yield Result(
            "DistilBERT throughput vs. in-process, 8 clients", measured / baseline, "x", detail, at_least=0.9
        )
