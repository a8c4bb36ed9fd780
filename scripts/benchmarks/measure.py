"""Timing helpers. The compared implementations run in alternation, so that machine noise affects them equally."""

import importlib
import logging
import os
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Result:
    name: str
    value: float
    unit: str
    detail: str = ""
    at_least: float | None = None
    at_most: float | None = None

    @property
    def met(self) -> bool:
        return (self.at_least or 0) <= self.value <= (self.at_most or float("inf"))

    def __str__(self) -> str:
        goal = ""
        if self.at_least or self.at_most:
            bounds = ((">=", self.at_least), ("<=", self.at_most))
            bound = ", ".join(f"{sign} {limit:g}" for sign, limit in bounds if limit)
            goal = f"{bound} {'met' if self.met else 'MISSED'}"
        return f"{self.name:<64} {self.value:7.2f} {self.unit:<3} {goal:<15} {self.detail}"


def run_one(name: str) -> bool:
    """Run one benchmark and print its results. Return whether all of them met their targets."""
    logging.getLogger("tritonbuild").setLevel(logging.ERROR)
    met = True
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["TRITONBUILD_KEY_FILE"] = f"{scratch}/signing.key"
        for result in importlib.import_module(f"benchmarks.{name}").run(Path(scratch)):
            print(result, flush=True)
            met &= result.met
    return met


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_latencies(
    calls: Sequence[Callable[[], object]], rounds: int, each: int, rest: float = 0
) -> list[float]:
    """Return the median latency of each call in seconds.

    The calls alternate for `rounds` rounds, and each one is repeated `each` times per round. An additional first
    round is a warm-up and is not counted.

    `rest` is a pause in seconds before each turn, which lets the previous call's threads stop spinning.
    """
    samples: list[list[float]] = [[] for _ in calls]
    for turn in range(rounds + 1):
        for call_samples, call in zip(samples, calls, strict=True):
            time.sleep(rest)
            times = [seconds(call) for _ in range(each)]
            call_samples += times if turn else []
    return [statistics.median(call_samples) for call_samples in samples]


def rate(call: Callable[[], object], clients: int, each: int) -> float:
    """Return the calls per second that `clients` threads achieve when each makes `each` consecutive calls."""

    def client(_: int) -> None:
        for _ in range(each):
            call()

    with ThreadPoolExecutor(clients) as pool:
        return clients * each / seconds(lambda: list(pool.map(client, range(clients))))
