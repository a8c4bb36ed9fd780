"""Runs the comparison in tasks.py for ResNet-50 from the Hugging Face Hub."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result
from benchmarks.tasks import compare


def run(scratch: Path) -> Iterator[Result]:
    return compare("resnet", scratch, count=24, targets=False)
