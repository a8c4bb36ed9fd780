"""ResNet-50 from the Hub. See tasks.py."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result
from benchmarks.tasks import compare


def run(scratch: Path) -> Iterator[Result]:
    return compare("resnet", scratch, count=24, targets=False)
