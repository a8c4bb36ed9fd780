"""Measures whether an FP16 or INT8 graph is faster than the FP32 graph on the build machine."""

import statistics
import time
from pathlib import Path

import onnxruntime

from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.host.gpus import find_gpus
from tritonbuild.repository.dtypes import Tensors

_SECONDS = 1.0
_MIN_ROUNDS, _MAX_ROUNDS = 10, 200
_MIN_SPEEDUP = 1.05  # A smaller speedup may be measurement noise.
# Without this, the idle threads of one session would spin on the cores while the other session is being timed.
_NO_SPINNING = {"session.force_spinning_stop": "1"}


def compare_speed(full: Path, reduced: Path, inputs: Tensors, may_use_gpu: bool) -> tuple[str, bool]:
    """Return a summary for the report, and whether the reduced graph is faster.

    The two graphs run alternately. Other work on the machine can only make a run slower, so the lower quartiles
    of the times are compared.
    """
    on_gpu = may_use_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers() and find_gpus()
    runners = [OnnxRunner(path, _NO_SPINNING, 0 if on_gpu else None) for path in (full, reduced)]
    times: list[list[float]] = [[], []]
    deadline = time.perf_counter() + _SECONDS
    for turn in range(_MAX_ROUNDS):
        if turn > _MIN_ROUNDS and time.perf_counter() > deadline:
            break
        for runner, own in zip(runners, times, strict=True):
            start = time.perf_counter()
            runner(inputs)
            own.append(time.perf_counter() - start)
    before, after = (1000 * statistics.quantiles(own[1:])[0] for own in times)
    speedup = before / after
    is_faster = speedup > _MIN_SPEEDUP
    verdict = (
        f"{speedup:.2f}x as fast as FP32"
        if is_faster
        else f"no faster than FP32, at {speedup:.2f}x its speed"
    )
    where = f"in ONNX Runtime on this machine's {'GPU' if on_gpu else 'CPU'}"
    return f"{verdict} ({after:.3g} ms instead of {before:.3g} ms, {where})", is_faster
