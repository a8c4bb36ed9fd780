"""Compares a Hugging Face model built with the default settings to the servers that users would set up by hand."""

import contextlib
import io
import os
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from PIL import Image
from sklearn.datasets import load_sample_images

import tritonbuild as tb
from benchmarks.measure import Result, seconds
from benchmarks.rivals import library, servers
from benchmarks.rivals.processes import Rival
from tritonbuild.builder.sources.huggingface.tasks.samples import TEXTS
from tritonbuild.host.quiet import quiet_logging

Call = Callable[[Any], Any]

CLIENTS, ROUNDS = 8, 5
CORES = len(os.sched_getaffinity(0))


def compare(model: str, scratch: Path, count: int, targets: bool) -> Iterator[Result]:
    """Run every comparison for one model, with `count` inputs per round. Targets apply only if `targets` is true."""
    rows = images(count) if model == "resnet" else texts(count)

    def result(name: str, value: float, detail: str, **target: float) -> Result:
        return Result(f"{model}: {name}", value, "x", detail, **(target if targets else {}))

    repository = tb.build(f"hf:{library.MODELS[model]}", scratch / "ours", load_check=False)
    with quiet_logging():
        export = servers.write_triton_rivals(model, rows[:2], scratch / "rivals")
    with contextlib.ExitStack() as stack:
        rivals, server = (stack.enter_context(tb.serve(path)) for path in (scratch / "rivals", repository))
        client = server.client()
        contenders = {name: _one_row(rivals.client(name)) for name in ("plain", "handmade")}
        contenders["ours"] = _one_row(client)
        litserves = _litserves(model, stack)
        expected = np.stack([contenders["plain"](row) for row in rows])
        cosines = {name: _minimum_cosine(call, rows, expected) for name, call in contenders.items()}
        for setting, litserve in litserves.items():
            with litserve.turn():
                cosines[setting] = _minimum_cosine(litserve.call, rows[:32], expected[:32])
        assert min(cosines.values()) > 0.9999, cosines
        yield result(
            "minimum cosine similarity to the library's outputs", cosines["ours"], f"{cosines['ours']:.7f}"
        )

        prepare = library.preprocessor(model, "np")
        feeds = [prepare([row]) for row in rows]
        loads = {name: (call, rows, CLIENTS) for name, call in contenders.items()}
        for name, graph in (
            ("export", export),
            ("own", repository.path / "model_network" / "1" / "model.onnx"),
        ):
            loads.update({(name, n): (_session(graph, n), feeds, CORES // n) for n in {1, CORES}})
        measures = {name: lambda load=load: len(rows) / time_for(*load) for name, load in loads.items()}
        measures.update({name: partial(rival_rate, each, rows) for name, each in litserves.items()})
        rates = in_turns(measures)
        setting = max(litserves, key=rates.__getitem__)
        best = {name: max(rates[name, n] for n in {1, CORES}) for name in ("export", "own")}
        for rival, about, minimum in (
            (rates["plain"], "the library in the Python backend", 3),
            (rates[setting], f"LitServe ({setting})", 3),
            (rates["handmade"], "the handwritten ensemble", 1.3),
            (best["export"], "a plain export, in-process", 0.9),
            (best["own"], "tritonbuild's graph, in-process", 0.9),
        ):
            detail = f"{rates['ours']:.1f} vs. {rival:.1f} requests per second"
            yield result(f"throughput vs. {about}", rates["ours"] / rival, detail, at_least=minimum)

        many = rows[: client.signature.max_batch_size]
        times = in_turns(
            {
                "one": lambda: seconds(lambda: client.predict(many)),
                "singly": lambda: time_for(contenders["ours"], many, 1),
            }
        )
        detail = f"{times['one']:.2f} s vs. {times['singly']:.2f} s"
        yield result(
            f"time for {len(many)} rows in one request vs. one by one",
            times["one"] / times["singly"],
            detail,
            at_most=1,
        )

        server.stop()
        tuning = tb.tune(repository, objective="latency", inputs=[[row] for row in rows], budget=90)
        tuned = {
            "ours": _one_row(stack.enter_context(tb.serve(repository)).client()),
            "plain": contenders["plain"],
        }
        medians = in_turns({name: lambda call=call: _median(call, rows[:96]) for name, call in tuned.items()})
        detail = f"{medians['ours'] * 1e3:.1f} ms vs. {medians['plain'] * 1e3:.1f} ms. {tuning.verdict}"
        yield result(
            "tuned latency vs. the Python backend",
            medians["ours"] / medians["plain"],
            detail,
            at_most=0.45,
        )


def texts(count: int) -> list[bytes]:
    """Return texts with log-normally distributed lengths: 26 tokens on average, from about 5 to over 100."""
    rng, words = np.random.default_rng(0), " ".join(TEXTS * 8).split()
    lengths = np.clip(rng.lognormal(2.65, 0.8, count), 2, 200).astype(int)
    return [
        " ".join(words[start : start + n]).encode()
        for start, n in zip(rng.integers(100, size=count), lengths, strict=True)
    ]


def images(count: int) -> list[bytes]:
    """Return JPEG files of 500 x 375 pixels, cropped from two photographs."""
    rng, photographs = np.random.default_rng(0), load_sample_images().images
    files = []
    for number, (top, left) in enumerate(rng.integers((50, 140), size=(count, 2))):
        Image.fromarray(photographs[number % 2][top : top + 375, left : left + 500]).save(
            file := io.BytesIO(), "JPEG"
        )
        files.append(file.getvalue())
    return files


def _one_row(client: tb.Client) -> Call:
    def call(row: bytes) -> Any:
        output = client.predict([row])
        return (output["logits"] if isinstance(output, dict) else output)[0]

    return call


def _litserves(model: str, stack: contextlib.ExitStack) -> dict[str, Rival]:
    """Start one LitServe server for each combination of worker count and batch size.

    All of them are measured in every round, because a short trial may not find the fastest one.
    """
    found = {}
    for workers in sorted({1, CORES}):
        for batch in (1, max(2, CLIENTS // workers)):
            server = stack.enter_context(servers.litserve(model, workers, batch))
            found[f"{workers} workers, batch {batch}"] = server
    return found


def rival_rate(server: Rival, rows: list[bytes]) -> float:
    with server.turn():
        return len(rows) / time_for(server.call, rows, CLIENTS)


def _session(graph: Path, threads: int) -> Call:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(graph, options)
    names = [value.name for value in session.get_inputs()]
    return lambda feed: session.run(None, {name: feed[name] for name in names})


def time_for(call: Call, rows: list[Any], callers: int) -> float:
    with ThreadPoolExecutor(callers) as pool:
        return seconds(lambda: list(pool.map(call, rows)))


def _median(call: Call, rows: list[bytes]) -> float:
    return statistics.median(seconds(lambda row=row: call(row)) for row in rows)


def in_turns(measures: dict[Any, Callable[[], float]]) -> dict[Any, float]:
    found: dict[Any, list[float]] = {name: [] for name in measures}
    for _ in range(ROUNDS):
        for name, measure in measures.items():
            time.sleep(0.3)  # Let the previous server's threads stop spinning.
            found[name].append(measure())
    return {name: statistics.median(values) for name, values in found.items()}


def _minimum_cosine(call: Call, rows: list[bytes], expected: Any) -> float:
    actual = np.stack([call(row) for row in rows])
    return float(
        ((actual * expected).sum(1) / np.linalg.norm(actual, axis=1) / np.linalg.norm(expected, axis=1)).min()
    )
