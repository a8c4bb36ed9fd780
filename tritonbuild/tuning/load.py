"""Putting a model under load: a number of callers who each wait for their answer, or requests at a fixed rate."""

import itertools
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from tritonbuild.client.sync import Client
from tritonbuild.errors import InferenceError
from tritonbuild.tuning.statistics import Step, read_totals, steps_between
from tritonbuild.tuning.workload import Workload

MAX_CALLERS = 1024
_CALLERS_AT_A_RATE = 256


@dataclass(frozen=True)
class Measurement:
    """One run at one load. Latencies are those of the requests that were answered.

    Attributes:
        concurrency: The number of callers, or None at a set rate.
        rate: The requests a second that were asked for, or None at a set concurrency.
        throughput: The requests a second that were answered.
        queue_ms: Triton's own mean time in queues, over all of an ensemble's steps. None where it does not tell.
        compute_ms: The same for computing.
        first_error: What the first request that failed was told.
    """

    concurrency: int | None
    rate: float | None
    requests: int
    errors: int
    throughput: float
    p50_ms: float
    p95_ms: float
    p99_ms: float
    queue_ms: float | None
    compute_ms: float | None
    steps: tuple[Step, ...]
    first_error: str | None


def measure(
    client: Client,
    workload: Workload,
    seconds: float,
    concurrency: int | None = None,
    rate: float | None = None,
) -> Measurement:
    """Every run sends the calls in the same order. Raises `InferenceError` if none is answered."""
    latencies: list[float] = []
    errors: list[InferenceError] = []
    stop = threading.Event()
    numbers = itertools.count()

    def timed(number: int, since: float) -> None:
        try:
            workload.send(client, number)
            latencies.append(time.perf_counter() - since)
        except InferenceError as error:
            errors.append(error)

    def closed_loop() -> None:
        while True:
            timed(next(numbers), time.perf_counter())
            if stop.is_set() or time.perf_counter() >= start + seconds:
                return

    before = read_totals(client)
    pool = ThreadPoolExecutor(concurrency or _CALLERS_AT_A_RATE)
    start = time.perf_counter()
    try:
        if rate is None:
            for caller in [pool.submit(closed_loop) for _ in range(concurrency or 1)]:
                caller.result()
        else:
            _open_loop(lambda number, due: pool.submit(timed, number, due), start, seconds, rate)
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)  # What a server could not even begin in time is not sent.
    elapsed = max(time.perf_counter() - start, seconds)
    if not latencies:
        raise errors[0]
    steps = steps_between(before, read_totals(client), len(latencies))
    p50, p95, p99 = (1000 * np.percentile(latencies, [50, 95, 99])).tolist()
    return Measurement(
        concurrency,
        rate,
        len(latencies),
        len(errors),
        len(latencies) / elapsed,
        p50,
        p95,
        p99,
        sum(step.queue_ms for step in steps) if steps else None,
        sum(step.compute_ms for step in steps) if steps else None,
        steps,
        str(errors[0]) if errors else None,
    )


def _open_loop(submit: Callable[[int, float], object], start: float, seconds: float, rate: float) -> None:
    """A latency counts from when its request was due, so that a server which falls behind cannot hide it."""
    for number in range(max(1, int(seconds * rate))):
        due = start + number / rate
        time.sleep(max(0.0, due - time.perf_counter()))
        submit(number, due)
        if time.perf_counter() > start + seconds:
            break
    time.sleep(max(0.01, start + seconds - time.perf_counter()))
