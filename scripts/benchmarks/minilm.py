"""Runs the comparison in tasks.py for all-MiniLM-L6-v2 from the Hugging Face Hub."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result
from benchmarks.tasks import compare


def run(scratch: Path) -> Iterator[Result]:
    return compare("minilm", scratch, count=256, targets=True)
