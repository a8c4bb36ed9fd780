"""A rebuild with unchanged requirements, against the first build."""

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
    def normalise(x: np.ndarray) -> Any:
        from sklearn.preprocessing import normalize

        return normalize(x)

    def build() -> None:
        tb.build(normalise, scratch / "specs", examples=np.float32([[3, 4]]), env=["scikit-learn"])

    with mock.patch.dict(os.environ, TRITONBUILD_CACHE=str(scratch / "cache")):
        # Fetches the server, so that the first build pays only for its environment.
        build_row_maximum(scratch)
        normalise(np.ones((1, 2)))
        first, again = seconds(build), seconds(build)
    detail = f"{again:.1f} s against {first:.1f} s"
    yield Result("a rebuild with scikit-learn over the first build", again / first, "x", detail, at_most=0.1)
