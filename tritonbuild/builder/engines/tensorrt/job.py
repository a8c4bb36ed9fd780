"""The job description, timing cache and constants that both plan builders use."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.engines.tensorrt.shapes import Profile
from tritonbuild.host.cache import cached
from tritonbuild.host.gpus import Gpu

PLAN_FILE = "model.plan"
USE_ACCELERATOR = 'replace the argument `format` with `tb.build(accelerator="tensorrt")`'


@dataclass(frozen=True)
class PlanJob:
    """A request to build the file `plan` from the file `onnx`, which may have external weights in its folder."""

    onnx: Path
    plan: Path
    profile: Profile
    gpu: Gpu
    scratch: Path


def timing_cache(builder: str, gpu: Gpu) -> Path:
    """Return the file that caches kernel timings between builds.

    Timings are valid for only one TensorRT version and one kind of GPU.
    """
    key = hashlib.sha256(f"{builder}\n{gpu.name}".encode()).hexdigest()[:16]
    return cached("tensorrt", lambda folder: None) / f"{key}.timings"
