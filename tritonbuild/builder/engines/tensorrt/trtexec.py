"""Building a plan with `trtexec`, inside the image that will serve it."""

import contextlib
import logging
import re
import shutil
import time
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.engines.tensorrt.job import PLAN_FILE, PlanJob, timing_cache
from tritonbuild.errors import BuildError
from tritonbuild.host.files import replacing
from tritonbuild.host.tools import tail
from tritonbuild.server.container.engine import connect
from tritonbuild.server.container.running import Blueprint, Container
from tritonbuild.server.runtime import Ports

logger = logging.getLogger(__name__)

_NOT_FOUND = 127
_INPUTS, _OUTPUTS = "/tritonbuild", "/tmp"
# Mounts are read-only, so that no file of root's is left in the user's folders.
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
        """Returns TensorRT's version."""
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
            raise BuildError(f"{self} did not say which TensorRT it is, and a plan is tied to that.")
        return version[1]

    def _failure(self, code: int, log: str) -> BuildError:
        if code == _NOT_FOUND:
            return BuildError(
                f"{self.image} has no trtexec. Name NVIDIA's image of the same release as the target, or install "
                "the `tensorrt` package in the image's version."
            )
        errors = "\n".join(line for line in log.splitlines() if "[E]" in line)
        ending = f"exited with code {code}" if code else "wrote no plan"
        return BuildError(
            f"{self} {ending}:\n{tail(errors or log, 12)}\nWith accelerator='tensorrt' in place of the format, "
            "ONNX Runtime runs the parts that TensorRT cannot."
        )


def _arguments(job: PlanJob) -> list[str]:
    """Only flags that TensorRT 10 and 11 share. The types are the graph's, and FP32 is not rounded to TF32."""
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
