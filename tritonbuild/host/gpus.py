"""The NVIDIA GPUs of this machine."""

import shutil
from dataclasses import dataclass

from tritonbuild.host.tools import ToolError, run_tool


@dataclass(frozen=True)
class Gpu:
    index: int
    name: str
    driver: str


def find_gpus() -> list[Gpu]:
    """The GPUs that the driver reports. Empty without a working driver."""
    program = shutil.which("nvidia-smi")
    if program is None:
        return []
    try:
        table = run_tool(
            [program, "--query-gpu=index,name,driver_version", "--format=csv,noheader"], "list GPUs"
        )
    except ToolError:
        return []
    rows = [[cell.strip() for cell in line.split(",")] for line in table.splitlines()]
    return [Gpu(int(row[0]), row[1], row[2]) for row in rows if len(row) == 3 and row[0].isdigit()]
