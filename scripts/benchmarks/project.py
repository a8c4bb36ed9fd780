"""Measures `tritonbuild build` on a project in which nothing has changed."""

import os
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measure import Result, seconds
from benchmarks.models import build_row_maximum

_MODELS = 20
_INPUT_BYTES = 2_000_000_000


def run(scratch: Path) -> Iterator[Result]:
    source = build_row_maximum(scratch).path / "model/1/model.onnx"
    project = scratch / "project"
    project.mkdir()
    with (project / "checkpoint").open("wb") as file:
        file.truncate(_INPUT_BYTES)
    os.utime(project / "checkpoint", (0, 0))
    tables = "".join(f'[models.m{number}]\nsource = "{source}"\n' for number in range(_MODELS))
    (project / "tritonbuild.toml").write_text(f'load_check = false\ndepends_on = ["checkpoint"]\n{tables}')

    def build() -> str:
        command = [sys.executable, "-m", "tritonbuild", "build"]
        return subprocess.run(command, cwd=project, capture_output=True, text=True, check=True).stdout

    full = seconds(build)
    assert build().count("up to date") == _MODELS
    unchanged = statistics.median(seconds(build) for _ in range(5))
    detail = f"{unchanged / full:.1%} of the {full:.0f} s of the first build"
    yield Result(
        f"project: {_MODELS} models and a 2 GB input, nothing changed", unchanged, "s", detail, at_most=2
    )
    (project / "checkpoint").touch()
    os.utime(project / "checkpoint", (1, 1))
    yield Result("project: the same, after a fresh checkout of the input", seconds(build), "s")
