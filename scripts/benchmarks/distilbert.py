"""Runs the comparison in tasks.py for DistilBERT from the Hugging Face Hub."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result
from benchmarks.tasks import compare


def run(scratch: Path) -> Iterator[Result]:
    return compare("distilbert", scratch, count=64, targets=False)
