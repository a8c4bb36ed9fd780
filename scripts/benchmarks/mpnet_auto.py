"""Runs the comparison in auto.py for all-mpnet-base-v2 from the Hugging Face Hub."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks.auto import compare
from benchmarks.measure import Result


def run(scratch: Path) -> Iterator[Result]:
    return compare("sentence-transformers/all-mpnet-base-v2", scratch, timed=128)
