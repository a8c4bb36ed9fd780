"""The NVIDIA GPUs of this machine."""

import contextlib
import shutil
from dataclasses import dataclass

from tritonbuild.host.tools import ToolError, run_tool


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    driver: str
    compute_capability: str | None = None

    @property
    def driver_branch(self) -> int:
        return int(self.driver.split(".")[0])


def find_gpus() -> list[Gpu]:
    """The GPUs that the driver reports. Empty without a working driver."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    # Drivers before 510 do not know compute_cap.
    for fields in ("index,name,driver_version,compute_cap", "index,name,driver_version"):
        with contextlib.suppress(ToolError):
            table = run_tool([program, f"--query-gpu={fields}", "--format=csv,noheader"], "list GPUs")
            rows = [[cell.strip() for cell in line.split(",")] for line in table.splitlines()]
            return [Gpu(int(row[0]), *row[1:]) for row in rows if len(row) in (3, 4) and row[0].isdigit()]
    return []
