"""What a builder of plans is given, and what it gives back."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.engines.tensorrt.shapes import Profile
from tritonbuild.host.cache import cached
from tritonbuild.host.gpus import Gpu

PLAN_FILE = "model.plan"


@dataclass(frozen=True)
class PlanJob:
    """Build the graph in the file `onnx`, whose weights may lie beside it, into the file `plan`."""

    onnx: Path
    plan: Path
    profile: Profile
    gpu: Gpu
    scratch: Path


def timing_cache(builder: str, gpu: Gpu) -> Path:
    """Where kernel timings are kept between builds. They hold for one TensorRT and one kind of GPU."""
    key = hashlib.sha256(f"{builder}\n{gpu.name}".encode()).hexdigest()[:16]
    return cached("tensorrt", lambda folder: None) / f"{key}.timings"
