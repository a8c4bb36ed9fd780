"""Builds a plan with `trtexec`, inside the image that will serve it."""

import contextlib
import logging
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.engines.tensorrt.job import PLAN_FILE, USE_ACCELERATOR, PlanJob, timing_cache
from tritonbuild.errors import BuildError
from tritonbuild.host.files import replacing
from tritonbuild.host.tools import tail
from tritonbuild.server.container.engine import connect
from tritonbuild.server.container.running import Blueprint, Container
from tritonbuild.server.runtime import Ports

logger = logging.getLogger(__name__)

_NOT_FOUND = 127
_INPUTS, _OUTPUTS = "/tritonbuild", "/tmp"
# The mounts are read-only, so that the container leaves no files owned by root in the user's folders.
_SCRIPT = f"""
cp {_INPUTS}/cache/timings {_OUTPUTS}/timings 2>/dev/null
for program in /usr/src/tensorrt/bin/trtexec /usr/bin/trtexec; do
    [ -x "$program" ] && exec "$program" "$@"
done
exit {_NOT_FOUND}
"""


@dataclass(frozen=True)
class Trtexec:
    image: str

    def __str__(self) -> str:
        return f"trtexec in {self.image}"

    def build(self, job: PlanJob) -> str:
        """Build the plan and return the TensorRT version."""
        cache = timing_cache(self.image, job.gpu)

        def plan(folder: Path) -> Blueprint:
            (folder / "cache").mkdir()
            with contextlib.suppress(FileNotFoundError):
                shutil.copyfile(cache, folder / "cache" / "timings")
            mounts = {f"{_INPUTS}/model": job.onnx.parent, f"{_INPUTS}/cache": folder / "cache"}
            command = ["sh", "-c", _SCRIPT, "trtexec", *_arguments(job)]
            return Blueprint(self.image, command, {}, mounts, Ports(0, 0, 0), 64 << 20, [job.gpu.index])

        container = Container(connect(), None, plan)
        try:
            while (code := container.exit_code()) is None:
                time.sleep(0.2)
            log = container.logs().decode(errors="replace")
            logger.debug("%s", log)
            if code != 0 or not container.fetch(f"{_OUTPUTS}/{PLAN_FILE}", job.plan):
                raise self._failure(code, log)
            if container.fetch(f"{_OUTPUTS}/timings", job.scratch / "timings"):
                with replacing(cache) as draft:
                    shutil.copyfile(job.scratch / "timings", draft)
        finally:
            container.stop(0)
        if (version := re.search(r"TensorRT version: (\d+(?:\.\d+)+)", log)) is None:
            raise BuildError(
                f"{self} did not print its TensorRT version, which is needed because a plan loads only in that "
                f"version. Choose another image with `tb.build(target=...)`, or {USE_ACCELERATOR}."
            )
        return version[1]

    def _failure(self, code: int, log: str) -> BuildError:
        if code == _NOT_FOUND:
            return BuildError(
                f"The image {self.image} does not contain trtexec, which builds the TensorRT plan. Select NVIDIA's "
                "image for the same release with `tb.build(target=...)`, or install the image's version of the "
                "`tensorrt` package on this machine."
            )
        errors = "\n".join(line for line in log.splitlines() if "[E]" in line)
        ending = f"exited with code {code}" if code else "did not write a plan"
        return BuildError(
            f"{self} {ending}:\n{tail(errors or log, 12)}\nIf TensorRT does not support an operator, "
            f"{USE_ACCELERATOR}. ONNX Runtime then runs the parts of the model that TensorRT cannot."
        )


def _arguments(job: PlanJob) -> list[str]:
    """Return the trtexec flags, using only flags that both TensorRT 10 and 11 support.

    The plan keeps the graph's data types, and FP32 is not rounded to TF32.
    """
    shapes = [f"--{end}Shapes={job.profile.as_flag(end)}" for end in ("min", "opt", "max")]
    return [
        f"--onnx={_INPUTS}/model/{job.onnx.name}",
        f"--saveEngine={_OUTPUTS}/{PLAN_FILE}",
        f"--timingCacheFile={_OUTPUTS}/timings",
        "--stronglyTyped",
        "--noTF32",
        "--skipInference",
        *(shapes if job.profile.ranges else ()),
    ]
