"""How many processor cores a program can really use, here or on a machine that the user names."""

import contextlib
import math
import os
import re
from pathlib import Path

from tritonbuild.errors import TritonBuildError


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """A container sees all of its host's cores, and is throttled if it uses more than its share."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    folders = [cgroups, cgroups / "cpu"]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                folders += [cgroups / ("cpu" if controllers else "") / part for part in (own, *own.parents)]
    return max(1, math.floor(min(visible, *map(_share, folders))))


def cores_of(machine: int | str) -> int:
    """A number of cores, or the vCPUs of an instance type such as "ml.c6i.2xlarge"."""
    if type(machine) in (int, str) and re.fullmatch(r"[1-9]\d{0,3}", str(machine)):
        return int(machine)
    match = re.fullmatch(r"(?:ml\.)?[a-z][\w-]*\.(medium|large|(\d*)xlarge)", str(machine))
    if match is None:
        raise TritonBuildError(
            f"machine must be a number of cores, or an instance type such as 'ml.c6i.2xlarge'. Got {machine!r}."
        )
    return {"medium": 1, "large": 2}.get(match[1]) or 4 * int(match[2] or 1)


def _share(folder: Path) -> float:
    """A control group's limit in cores, under version 2 or 1."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf
