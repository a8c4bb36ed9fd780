"""A spec against the least that one could write by hand, and what stacking requests gains."""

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
    class Double:  # Local, so that it is pickled by value and this module stays out of the server.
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
        own, baseline = median_latencies([calls["spec"], calls["by_hand"]], rounds=40, each=50)
        detail = f"{own * 1e3:.3f} ms against {baseline * 1e3:.3f} ms"
        yield Result("a spec's latency over a minimal model.py's", own / baseline, "x", detail, at_most=1.15)

        rates = [(rate(calls["batched"], 16, 100), rate(calls["unbatched"], 16, 12)) for _ in range(3)]
        own, baseline = (statistics.median(column) for column in zip(*rates, strict=True))
        detail = f"{own:.0f} against {baseline:.0f} requests a second"
        yield Result("batching over none, 10 ms a call, 16 clients", own / baseline, "x", detail, at_least=6)
