"""Builds a plan with the locally installed `tensorrt` package."""

import contextlib
import importlib.util
import json
import logging
import os
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.engines.tensorrt.job import PlanJob, timing_cache
from tritonbuild.host.files import replacing
from tritonbuild.host.tools import ToolError, run_tool

logger = logging.getLogger(__name__)

_PROGRAM = [sys.executable, str(Path(__file__).with_name("bindings.py"))]


@dataclass(frozen=True)
class LocalTensorRT:
    version: str

    def __str__(self) -> str:
        return "the tensorrt package"

    def build(self, job: PlanJob) -> str:
        """Build the plan and return the TensorRT version."""
        cache, timings = timing_cache(self.version, job.gpu), job.scratch / "timings"
        with contextlib.suppress(FileNotFoundError):
            shutil.copyfile(cache, timings)
        ends = [job.profile.shapes(end) for end in ("min", "opt", "max")]
        arguments = {
            "onnx": str(job.onnx),
            "plan": str(job.plan),
            "timings": str(timings),
            "shapes": {name: [end[name] for end in ends] for name in ends[0]},
        }
        gpu = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID", "CUDA_VISIBLE_DEVICES": str(job.gpu.index)}
        run_tool([*_PROGRAM, json.dumps(arguments)], "build the TensorRT plan", {**os.environ, **gpu})
        with replacing(cache) as draft:
            shutil.copyfile(timings, draft)
        return self.version


def find_local() -> LocalTensorRT | None:
    """Return the installed package, if it can be imported and supports strongly typed networks (version 10+)."""
    found = importlib.util.find_spec("tensorrt")
    if found is None or found.origin is None:  # Type stubs alone appear as an empty package.
        return None
    try:
        version = run_tool(_PROGRAM, "import tensorrt").split()[-1]
    except ToolError as error:
        logger.warning(
            "The installed tensorrt package cannot be imported, so the plan is built in a container. %s",
            error,
        )
        return None
    return LocalTensorRT(version) if int(version.split(".")[0]) >= 10 else None
