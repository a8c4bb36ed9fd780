"""Measures whether FP16 or INT8 graphs are faster than the FP32 graph on the build machine."""

import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import onnxruntime

from tritonbuild.builder.graph.onnx_graph import MODEL_FILE
from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.host.gpus import find_gpus
from tritonbuild.host.processor import processor_name
from tritonbuild.repository.dtypes import Tensors

_SECONDS = 1.0
_MIN_ROUNDS, _MAX_ROUNDS = 10, 200
_MIN_SPEEDUP = 1.1  # A smaller speedup may be measurement noise.
# Without this, the idle threads of one session would spin on the cores while the other session is being timed.
_NO_SPINNING = {"session.force_spinning_stop": "1"}


def can_use_gpu() -> bool:
    return "CUDAExecutionProvider" in onnxruntime.get_available_providers() and bool(find_gpus())


@dataclass(frozen=True)
class Speed:
    """The milliseconds that one call takes in FP32 and in a reduced precision."""

    before: float
    after: float
    on_gpu: bool

    @property
    def speedup(self) -> float:
        return self.before / self.after

    @property
    def is_faster(self) -> bool:
        return self.speedup > _MIN_SPEEDUP

    def __str__(self) -> str:
        verdict = f"no faster than FP32, at {self.speedup:.2f}x its speed"
        if self.is_faster:
            verdict = f"{self.speedup:.2f}x as fast as FP32"
        where = "GPU" if self.on_gpu else f"CPU, {processor_name()}"
        return (
            f"{verdict} ({self.after:.3g} ms instead of {self.before:.3g} ms, in ONNX Runtime on this machine's "
            f"{where})"
        )


def compare_speed(full: Path, reduced: Path, calls: Sequence[Tensors], threads: int, on_gpu: bool) -> Speed:
    """Time the graphs in two folders on the same calls. `threads` is 0 for ONNX Runtime's default.

    The two graphs run alternately. Other work on the machine can only make a run slower, so the lower quartiles
    of the times are compared.
    """
    parameters = {**_NO_SPINNING, "intra_op_thread_count": str(threads)}
    runners = [OnnxRunner(own / MODEL_FILE, parameters, 0 if on_gpu else None) for own in (full, reduced)]
    times: list[list[float]] = [[], []]
    deadline = time.perf_counter() + _SECONDS
    for turn in range(_MAX_ROUNDS):
        if turn > _MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for runner, own in zip(runners, times, strict=True):
            start = time.perf_counter()
            for call in calls:
                runner(call)
            own.append((time.perf_counter() - start) / len(calls))
    before, after = (1000 * statistics.quantiles(own[1:])[0] for own in times)
    return Speed(before, after, on_gpu)
