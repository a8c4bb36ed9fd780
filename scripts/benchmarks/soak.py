"""Sends 100,000 requests from 32 clients and checks every response. One request in ten is invalid on purpose."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

import tritonbuild as tb
from benchmarks.measure import Result

_CLIENTS, _ROUNDS, _EACH = 32, 25, 125


def run(scratch: Path) -> Iterator[Result]:
    def double(x: np.ndarray) -> np.ndarray:
        if np.isnan(x).any():
            raise ValueError(f"request {x[0, 0]:.0f} is bad")
        return 2 * x

    with tb.serve(tb.build(double, scratch, examples=[np.ones((1, 2)), np.ones((1, 3))])) as server:
        clients = [server.client(protocol="grpc" if number % 2 else "http") for number in range(_CLIENTS)]
        wrong, memory = 0, []
        with ThreadPoolExecutor(_CLIENTS) as pool:
            for turn in range(_ROUNDS):
                starts = range(turn * _CLIENTS * _EACH, (turn + 1) * _CLIENTS * _EACH, _EACH)
                wrong += sum(pool.map(_count_wrong_responses, clients, starts))
                this_process = psutil.Process()
                memory.append(
                    sum(
                        process.memory_info().rss
                        for process in (this_process, *this_process.children(recursive=True))
                    )
                )
    yield Result(
        "soak: correct outputs and errors in 100,000 requests", 100 - wrong / 1000, "%", at_least=100
    )
    detail = f"{memory[-1] / 1e6:.0f} MB vs. {memory[4] / 1e6:.0f} MB"
    yield Result(
        "soak: memory at the end vs. after 20,000 requests", memory[-1] / memory[4], "x", detail, at_most=1.05
    )


def _count_wrong_responses(client: tb.Client, start: int) -> int:
    return sum(not correct for correct in map(partial(_is_correct, client), range(start, start + _EACH)))


def _is_correct(client: tb.Client, number: int) -> bool:
    is_bad = number % 10 == 0
    x = np.full((1 + number % 3, 2 + number % 2), float(number))
    x[-1, -1] = np.nan if is_bad else 0
    try:
        return np.array_equal(client.predict(x), 2 * x) and not is_bad
    except tb.InferenceError as error:
        return is_bad and f"request {number} is bad" in str(error)
