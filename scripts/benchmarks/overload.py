"""Offers a model five times the requests that it can run, at a fixed rate that does not wait for its responses."""

import asyncio
import collections
import itertools
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import psutil

import tritonbuild as tb
from benchmarks.measure import Result

_WORK_SECONDS, _TIMEOUT_SECONDS = 0.04, 2
_LOAD, _LOAD_SECONDS = 5, 30
_INPUT = np.ones((1, 25_000), np.float32)  # 100 KB, so that requests that pile up show in the memory.
_SHORT_QUEUE = {"dynamic_batching": {"default_queue_policy": {"max_queue_size": 25}}}


def run(scratch: Path) -> Iterator[Result]:
    def slow(x: np.ndarray) -> np.ndarray:
        time.sleep(_WORK_SECONDS)
        return x[:, :1]

    tb.build(slow, scratch, name="default", examples=[_INPUT])
    repository = tb.build(slow, scratch, name="short", examples=[_INPUT], config=_SHORT_QUEUE)
    for label, name, protocol in (
        ("HTTP", "default", "url"),
        ("gRPC", "default", "grpc_url"),
        ("queue of 25", "short", "url"),
    ):
        with tb.serve(repository, models=[name]) as server:
            yield from asyncio.run(_measure(f"overload, {label}", getattr(server, protocol), name))


async def _measure(label: str, url: str, name: str) -> list[Result]:
    async with tb.AsyncClient(url, name, timeout=_TIMEOUT_SECONDS) as client:
        latency = float(np.median([await _latency(client) for _ in range(50)]))
        outcomes: collections.Counter[str] = collections.Counter()
        in_time, memory, calls = 0, [], []
        start = time.perf_counter()
        end = start + _LOAD_SECONDS

        async def call() -> None:
            nonlocal in_time
            try:
                await client.predict(_INPUT)
                outcomes["completed"] += 1
                in_time += time.perf_counter() < end
            except (tb.Overloaded, tb.InferenceTimeout) as error:
                outcomes["refused" if isinstance(error, tb.Overloaded) else "timed out"] += 1

        for number in itertools.count():
            if (due := start + number * _WORK_SECONDS / _LOAD) >= end:
                break
            await asyncio.sleep(due - time.perf_counter())
            calls.append(asyncio.create_task(call()))
            if due - start >= len(memory):
                memory.append(_server_memory())
        while await _latency(client) > 2 * latency and time.perf_counter() < end + 60:
            pass
        recovery = time.perf_counter() - end
        await asyncio.gather(*calls)
    early, late = max(memory[:10]), max(memory[10:])
    goodput = 100 * in_time * _WORK_SECONDS / _LOAD_SECONDS
    counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
    sizes = f"{late / 1e6:.0f} MB vs. {early / 1e6:.0f} MB"
    return [
        Result(f"{label}: completed requests vs. capacity", goodput, "%", counts, at_least=80),
        Result(f"{label}: peak memory after vs. within 10 s", late / early, "x", sizes, at_most=1.1),
        Result(f"{label}: time to a normal response afterwards", recovery, "s", at_most=5),
    ]


async def _latency(client: tb.AsyncClient) -> float:
    start = time.perf_counter()
    try:
        await client.predict(_INPUT)
    except (tb.Overloaded, tb.InferenceTimeout):
        return float("inf")
    return time.perf_counter() - start


def _server_memory() -> int:
    return sum(process.memory_info().rss for process in psutil.Process().children(recursive=True))
