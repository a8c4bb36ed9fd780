"""Measures how time and memory grow when the model, the batch or the repository is ten times its usual size."""

import multiprocessing
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import tritonbuild as tb
from benchmarks.measure import Result, seconds

_WIDTH = 1024  # At this width, each layer has 4 MB of weights.


def run(scratch: Path) -> Iterator[Result]:
    for layers in (1, 20, 200):
        _save(scratch / f"{layers}.onnx", layers)
    for what, job, usual in (("model", _model, 20), ("batch", _batch, 3200), ("repository", _repository, 5)):
        figures = []
        for size in (usual, 10 * usual):
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                figures.append((pool.submit(job, scratch, size).result(), pool.submit(_peak).result()))
        for measure, unit, (small, large) in zip(
            ("time", "memory"), ("s", "MB"), zip(*figures, strict=True), strict=True
        ):
            detail = f"{large:.2f} {unit} vs. {small:.2f} {unit}"
            yield Result(f"{measure} at 10x the {what} size vs. 1x", large / small, "x", detail, at_most=11)


def _model(scratch: Path, layers: int) -> float:
    return seconds(partial(tb.build, scratch / f"{layers}.onnx", scratch / f"model-{layers}"))


def _batch(scratch: Path, rows: int) -> float:
    with tb.serve(tb.build(scratch / "1.onnx", scratch / f"batch-{rows}", load_check=False)) as server:
        call = partial(server.client().predict, np.ones((rows, _WIDTH), np.float32))
        return min(seconds(call) for _ in range(3))


def _repository(scratch: Path, models: int) -> float:
    def work() -> None:
        for number in range(models):
            built = tb.build(
                scratch / "1.onnx", scratch / f"many-{models}", name=f"m{number}", load_check=False
            )
        tb.serve(built).stop(0)

    return seconds(work)


def _peak() -> float:
    """Return this process's peak memory in MB. ru_maxrss is not used, because it starts at the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1000


def _save(path: Path, layers: int) -> None:
    """Save a chain of matrix products. Each only permutes its input, so values stay in range at any depth."""
    rng = np.random.default_rng(0)
    weights = [
        numpy_helper.from_array(rng.permutation(np.eye(_WIDTH, dtype="f4")), f"w{n}") for n in range(layers)
    ]
    nodes = [helper.make_node("MatMul", [f"x{n}", f"w{n}"], [f"x{n + 1}"]) for n in range(layers)]
    first, last = (
        helper.make_tensor_value_info(f"x{n}", TensorProto.FLOAT, ["n", _WIDTH]) for n in (0, layers)
    )
    graph = helper.make_graph(nodes, "layers", [first], [last], weights)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
