"""Names this machine's processor, to put beside a timing."""

import platform
import re
from pathlib import Path


def processor_name() -> str:
    """On x86, the name also says whether the processor has the VNNI instructions, which INT8's speed depends on."""
    path = Path("/proc/cpuinfo")
    info = path.read_text() if path.exists() else ""
    if not (name := re.search(r"model name\s*: (.+)", info)) or platform.machine() != "x86_64":
        return platform.machine()
    return f"{name[1]} {'with' if 'vnni' in info else 'without'} VNNI"
