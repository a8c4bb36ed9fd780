"""Measures the time and memory of `tritonbuild check` on a repository with many models, one of them very large."""

import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result
from benchmarks.models import build_row_maximum

_WEIGHT_BYTES = 2_000_000_000


def run(scratch: Path) -> Iterator[Result]:
    source = build_row_maximum(scratch).path / "model"
    figures = {}
    for count in (100, 1000):
        root = scratch / str(count)
        for number in range(count):
            folder = shutil.copytree(
                source, root / f"m{number}", ignore=shutil.ignore_patterns("tritonbuild.json")
            )
            config = folder / "config.pbtxt"
            config.write_text(config.read_text().replace('name: "model"', f'name: "m{number}"'))
        _add_weights(root / "m0" / "1" / "model.onnx")
        runs = [_check(root) for _ in range(3)]
        figures[count] = statistics.median(seconds for seconds, _ in runs), max(memory for _, memory in runs)
    yield Result("check: 100 models, one of 2 GB", figures[100][0], "s", at_most=2)
    yield Result("check: peak memory for 100 models", figures[100][1], "MB", at_most=200)
    detail = f"{figures[1000][0]:.2f} s and {figures[1000][1]:.0f} MB"
    yield Result(
        "check: time for 1,000 models vs. 100", figures[1000][0] / figures[100][0], "x", detail, at_most=10
    )


def _add_weights(path: Path) -> None:
    """Add a 2 GB weight of zeros to an ONNX file. The file is sparse, so the weight uses no disk space.

    The weight is appended in a second `graph` field, which protobuf merges into the first one.
    """

    def head(number: int, size: int) -> bytes:
        return bytes([number << 3 | 2, *(size >> shift & 127 | 128 for shift in range(0, 28, 7)), size >> 28])

    with path.open("ab") as file:
        file.write(head(7, _WEIGHT_BYTES + 12) + head(5, _WEIGHT_BYTES + 6) + head(9, _WEIGHT_BYTES))
        file.truncate(file.tell() + _WEIGHT_BYTES)


def _check(root: Path) -> tuple[float, float]:
    """Run the command in a new process, and return its total time in seconds and its peak memory in megabytes."""
    start = time.perf_counter()
    arguments = ["check", str(root), "--target", "25.09"]
    program = f"from tritonbuild.cli import app; app({arguments}, standalone_mode=False)"
    peak = "print(next(line for line in open('/proc/self/status') if 'VmHWM' in line))"
    printed = subprocess.run(
        [sys.executable, "-c", f"{program}; {peak}"], capture_output=True, text=True
    ).stdout
    assert printed.startswith("0 errors, 0 warnings"), printed
    return time.perf_counter() - start, int(printed.split()[-2]) / 1000
