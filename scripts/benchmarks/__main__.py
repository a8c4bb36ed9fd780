"""Runs the benchmarks that are named on the command line, or all of them by default.

docs/reference/benchmarks.md describes the method.
"""

import multiprocessing
import os
import platform
import sys
from concurrent.futures import ProcessPoolExecutor

from benchmarks.measure import run_one
from tritonbuild.host.processor import processor_name

BENCHMARKS = (
    "startup",
    "client",
    "network",
    "minilm",
    "minilm_auto",
    "mpnet_auto",
    "distilbert",
    "resnet",
    "generation",
    "tabular",
    "gateway",
    "check",
    "project",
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
    print(f"{processor_name()}, {os.cpu_count()} cores, Python {platform.python_version()}\n", flush=True)
    met = True
    for name in names or BENCHMARKS:
        # Each benchmark runs in a new process, so that it does not inherit another benchmark's heap or threads.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            met &= pool.submit(run_one, name).result()
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
