"""Runs the benchmarks that are named on the command line, or all of them by default.

docs/reference/benchmarks.md describes the method.
"""

import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.measure import run_one

BENCHMARKS = (
    "startup",
    "client",
    "network",
    "minilm",
    "distilbert",
    "resnet",
    "generation",
    "tabular",
    "gateway",
    "check",
    "spec",
    "environment",
    "invocations",
    "upload",
    "soak",
    "overload",
    "scaling",
)


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        print(
            f"Unknown benchmark: {', '.join(unknown)}. Choose from: {', '.join(BENCHMARKS)}.", file=sys.stderr
        )
        return 2
    print(f"{_processor()}, {os.cpu_count()} cores, Python {platform.python_version()}\n", flush=True)
    met = True
    for name in names or BENCHMARKS:
        # Each benchmark runs in a new process, so that it does not inherit another benchmark's heap or threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            met &= pool.submit(run_one, name).result()
    return 0 if met else 1


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
