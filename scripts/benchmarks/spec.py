"""Compares an inference spec with a minimal handwritten model.py, and measures the gain from dynamic batching."""

import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tritonbuild as tb
from benchmarks.measure import Result, median_latencies, rate

_CONFIG = """backend: "python" max_batch_size: 32 dynamic_batching {} instance_group { kind: KIND_CPU }
input { name: "input" data_type: TYPE_FP32 dims: [4] }
output { name: "output" data_type: TYPE_FP32 dims: [4] }"""
_MODEL = """import triton_python_backend_utils as pb

class TritonPythonModel:
    def execute(self, requests):
        return [pb.InferenceResponse([pb.Tensor("output", r.inputs()[0].as_numpy() * 2)]) for r in requests]
"""


def run(scratch: Path) -> Iterator[Result]:
    class Double:  # A local class is pickled by value, so the server does not need to import this module.
        def __init__(self, seconds: float) -> None:
            self.seconds = seconds

        def invoke(self, x: np.ndarray, model: Any) -> np.ndarray:
            if self.seconds:
                time.sleep(self.seconds)
            return x * 2

    x = np.float32([[1, 2, 3, 4]])
    build = partial(tb.build, path=scratch, examples=x, load_check=False)
    build(Double(0), name="spec")
    build(Double(0.01), name="batched", max_batch_size=32)
    build(Double(0.01), name="unbatched", max_batch_size=0)
    (scratch / "by_hand" / "1").mkdir(parents=True)
    (scratch / "by_hand" / "config.pbtxt").write_text(_CONFIG)
    (scratch / "by_hand" / "1" / "model.py").write_text(_MODEL)
    with tb.serve(scratch) as server:
        calls = {name: partial(server.client(name).predict, x) for name in server.models}
        assert all(np.array_equal(call(), x * 2) for call in calls.values())
        measured, baseline = median_latencies([calls["spec"], calls["by_hand"]], rounds=40, each=50)
        detail = f"{measured * 1e3:.3f} ms vs. {baseline * 1e3:.3f} ms"
        yield Result("spec latency vs. a minimal model.py", measured / baseline, "x", detail, at_most=1.15)

        rates = [(rate(calls["batched"], 16, 100), rate(calls["unbatched"], 16, 12)) for _ in range(3)]
        measured, baseline = (statistics.median(column) for column in zip(*rates, strict=True))
        detail = f"{measured:.0f} vs. {baseline:.0f} requests per second"
        yield Result(
            "throughput with batching vs. without, 10 ms model, 16 clients",
            measured / baseline,
            "x",
            detail,
            at_least=6,
        )
