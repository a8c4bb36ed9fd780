"""Runs the benchmarks named on the command line, or all. docs/benchmarks.md gives the method."""

import importlib
import logging
import os
import platform
import sys
import tempfile
from pathlib import Path

BENCHMARKS = ("startup", "client", "network", "spec", "environment", "invocations", "upload")


def main(names: list[str]) -> int:
    if unknown := set(names) - set(BENCHMARKS):
        print(f"Unknown: {', '.join(unknown)}. There are: {', '.join(BENCHMARKS)}.", file=sys.stderr)
        return 2
    print(f"{_processor()}, {os.cpu_count()} cores, Python {platform.python_version()}\n")
    logging.getLogger("tritonbuild").setLevel(logging.ERROR)
    missed = 0
    for name in names or BENCHMARKS:
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["TRITONBUILD_KEY_FILE"] = f"{scratch}/signing.key"
            for result in importlib.import_module(f"benchmarks.{name}").run(Path(scratch)):
                print(result, flush=True)
                missed += not result.met
    return 1 if missed else 0


def _processor() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.split(":")[1].strip() for line in lines if "model name" in line), platform.machine())


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
