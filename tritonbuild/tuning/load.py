"""Generates load, either from a fixed number of callers (closed loop) or at a fixed rate (open loop)."""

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
    """The results of one run at one level of load, as found in `Benchmark.runs` and `Trial.result`.

    The throughput and the latencies count only successful requests. The queue and compute times come from
    Triton's statistics. They include any other traffic to the model, and count the whole time of a batch for
    each request in it.

    Attributes:
        concurrency: The number of concurrent callers, or None for a run at a fixed rate.
        rate: The requested number of requests per second, or None for a run at a fixed concurrency.
        requests: The number of successful requests.
        errors: The number of failed requests.
        throughput: The number of successful requests per second.
        p50_ms: The median latency in milliseconds.
        p95_ms: The 95th percentile of the latency in milliseconds.
        p99_ms: The 99th percentile of the latency in milliseconds.
        queue_ms: The mean time that a request waited in Triton's queues, in milliseconds, summed over all steps
            of an ensemble. None if the server does not report statistics, as on SageMaker.
        compute_ms: The mean time that Triton spent computing a request, in milliseconds, summed over all steps
            of an ensemble. None if the server does not report statistics.
        steps: The queue and compute times of each step of an ensemble, or of the model itself if it is not an
            ensemble. Empty if the server does not report statistics.
        first_error: The error message of the first failed request, or None if no request failed.

    Examples:
        >>> [run] = tb.bench(server, concurrency=2, duration=0.1).runs
        >>> run.concurrency, run.errors
        (2, 0)
        >>> run.p50_ms <= run.p99_ms
        True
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
    """Measure one run. Every run sends the requests in the same order.

    Raises `InferenceError` if every request fails.
    """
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
        pool.shutdown(
            cancel_futures=True
        )  # Drop the requests that could not be started before the run ended.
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
    """Submit requests at a fixed rate.

    Latency is measured from the scheduled time of each request, so it includes the delay if the server falls behind.
    """
    for number in range(max(1, int(seconds * rate))):
        due = start + number / rate
        time.sleep(max(0.0, due - time.perf_counter()))
        submit(number, due)
        if time.perf_counter() > start + seconds:
            break
    time.sleep(max(0.01, start + seconds - time.perf_counter()))
