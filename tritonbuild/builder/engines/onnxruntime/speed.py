"""Whether a reduced graph is faster than the FP32 one, on this machine."""

import statistics
import time
from pathlib import Path

import onnxruntime

from tritonbuild.builder.graph.runner import OnnxRunner
from tritonbuild.host.gpus import find_gpus
from tritonbuild.repository.dtypes import Tensors

_SECONDS = 1.0
_LEAST_TURNS, _MOST_TURNS = 10, 200
_NOISE = 1.05
# One session's idle threads would spin on the cores that the other is being timed on.
_NO_SPINNING = {"session.force_spinning_stop": "1"}


def compare_speed(full: Path, reduced: Path, inputs: Tensors, may_use_gpu: bool) -> tuple[str, bool]:
    """The finding in words, and whether it is a gain. The two take turns, and since other work only
    ever adds time, their lower quartiles are compared.
    """
    on_gpu = may_use_gpu and "CUDAExecutionProvider" in onnxruntime.get_available_providers() and find_gpus()
    runners = [OnnxRunner(path, _NO_SPINNING, 0 if on_gpu else None) for path in (full, reduced)]
    times: list[list[float]] = [[], []]
    deadline = time.perf_counter() + _SECONDS
    for turn in range(_MOST_TURNS):
        if turn > _LEAST_TURNS and time.perf_counter() > deadline:
            break
        for runner, own in zip(runners, times, strict=True):
            start = time.perf_counter()
            runner(inputs)
            own.append(time.perf_counter() - start)
    before, after = (1000 * statistics.quantiles(own[1:])[0] for own in times)
    gain = before / after > _NOISE
    verdict = f"{before / after:.2f}x FP32's speed" if gain else f"no faster than FP32: {before / after:.2f}x"
    where = "GPU" if on_gpu else "CPU"
    return f"{verdict} ({after:.3g} ms against {before:.3g}) in ONNX Runtime on this machine's {where}", gain
