"""Measures how long it takes to import tritonbuild, to print --help, and to start, stop and recover a server."""

import contextlib
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies, seconds
from benchmarks.models import build_row_maximum


def run(scratch: Path) -> Iterator[Result]:
    commands = (["-c", "pass"], ["-c", "import tritonbuild"], ["-m", "tritonbuild", "--help"])
    calls = [partial(subprocess.run, [sys.executable, *c], check=True, capture_output=True) for c in commands]
    bare, imported, help_shown = median_latencies(calls, rounds=7, each=1)
    for name, took in (("import tritonbuild", imported), ("tritonbuild --help", help_shown)):
        yield Result(name, took, "s", f"{took / bare:.1f}x the startup time of Python alone", at_most=0.5)

    repository = build_row_maximum(scratch)
    starts, stops = [], []
    for _ in range(5):
        start = time.perf_counter()
        server = tb.serve(repository)
        starts.append(time.perf_counter() - start)
        stops.append(seconds(server.stop))
    yield Result(
        "start a server for a small model, with a warm cache", statistics.median(starts), "s", at_most=5
    )
    yield Result("stop the server", statistics.median(stops), "s", at_most=2)
    recovery = statistics.median(_seconds_to_recover(repository) for _ in range(5))
    yield Result("answer again after the model's process is killed", recovery, "s", at_most=15)


def _seconds_to_recover(repository: tb.Repository) -> float:
    with tb.serve(repository) as server, server.client() as client:
        for process in psutil.Process().children(recursive=True):
            if process.name().startswith("triton_python_b"):
                process.kill()
        start = time.perf_counter()
        while True:
            with contextlib.suppress(tb.InferenceError):
                client.predict([[1.0]])
                return time.perf_counter() - start
            time.sleep(0.05)
