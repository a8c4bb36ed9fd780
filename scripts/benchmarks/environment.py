"""Compares the time of a rebuild with unchanged requirements to the time of the first build."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import tritonbuild as tb
from benchmarks.measure import Result, seconds
from benchmarks.models import build_row_maximum


def run(scratch: Path) -> Iterator[Result]:
    def normalize_rows(x: np.ndarray) -> Any:
        from sklearn.preprocessing import normalize

        return normalize(x)

    def build() -> None:
        tb.build(normalize_rows, scratch / "specs", examples=np.float32([[3, 4]]), env=["scikit-learn"])

    with mock.patch.dict(os.environ, TRITONBUILD_CACHE=str(scratch / "cache")):
        # Download the server in advance, so that the first timed build downloads only its environment.
        build_row_maximum(scratch)
        normalize_rows(np.ones((1, 2)))
        first, again = seconds(build), seconds(build)
    detail = f"{again:.1f} s vs. {first:.1f} s"
    yield Result("rebuild time vs. first build, with scikit-learn", again / first, "x", detail, at_most=0.1)
