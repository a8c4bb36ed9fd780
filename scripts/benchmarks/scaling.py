"""Measures how time and memory grow when the model, the batch or the repository is ten times its usual size."""

import contextlib
import multiprocessing
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import psutil
from onnx import TensorProto, helper, numpy_helper

import tritonbuild as tb
from benchmarks.measure import Result, seconds

_WIDTH = 1024  # At this width, each layer has 4 MB of weights.
_LAYERS = 200


def run(scratch: Path) -> Iterator[Result]:
    for layers in (1, 20, _LAYERS):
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
    yield from _build_memory("ONNX file", partial(_model, scratch, _LAYERS))
    yield from _build_memory("torch module", partial(_module, scratch))


def _build_memory(source: str, build: Callable[[], object]) -> Iterator[Result]:
    """Run a build in a new process, and compare its peak resident memory with the size of the weights."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        building, total = pool.submit(build), 0
        while not wait([building], timeout=0.05).done:
            with contextlib.suppress(psutil.NoSuchProcess):
                processes = psutil.Process().children(recursive=True)
                total = max(total, sum(process.memory_info().rss for process in processes))
        building.result()
        own = pool.submit(_peak).result()
    size = _LAYERS * _WIDTH**2 * 4 / 1e6
    for which, peak in (("build process", own), ("with Triton", max(own, total / 1e6))):
        detail = f"{peak:.0f} MB for {size:.0f} MB of weights"
        yield Result(f"peak memory vs. model size: {source}, {which}", peak / size, "x", detail, at_most=3)


def _model(scratch: Path, layers: int) -> float:
    return seconds(partial(tb.build, scratch / f"{layers}.onnx", scratch / f"model-{layers}"))


def _module(scratch: Path) -> None:
    """Build a module of the same size. The peak includes the module itself and the torch import."""
    import torch

    layers = [torch.nn.Linear(2 * _WIDTH, 2 * _WIDTH, bias=False) for _ in range(_LAYERS // 4)]
    for layer in layers:
        layer.weight.data = torch.eye(2 * _WIDTH)[torch.randperm(2 * _WIDTH)]
    tb.build(torch.nn.Sequential(*layers), scratch / "module", examples=torch.randn(2, 2 * _WIDTH))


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
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6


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
