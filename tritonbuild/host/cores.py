"""Counting the CPU cores that a program can use, on the local machine or on one that the user specifies."""

import contextlib
import math
import os
import re
from pathlib import Path

from tritonbuild.errors import TritonBuildError


def usable_cores(cgroups: Path = Path("/sys/fs/cgroup"), membership: Path = Path("/proc/self/cgroup")) -> int:
    """Return the number of cores that this process can use, taking cgroup CPU limits into account.

    A container sees all cores of its host, but is throttled if it uses more than its quota.
    """
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    folders = [cgroups, cgroups / "cpu"]
    with contextlib.suppress(OSError):
        for line in membership.read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                own = Path(path.lstrip("/"))
                folders += [cgroups / ("cpu" if controllers else "") / part for part in (own, *own.parents)]
    return max(1, math.floor(min(visible, *map(_cgroup_limit, folders))))


def cores_of(machine: int | str) -> int:
    """Return the core count of `machine`, which is a number or an instance type such as "ml.c6i.2xlarge"."""
    if type(machine) in (int, str) and re.fullmatch(r"[1-9]\d{0,3}", str(machine)):
        return int(machine)
    match = re.fullmatch(r"(?:ml\.)?[a-z][\w-]*\.(medium|large|(\d*)xlarge)", str(machine))
    if match is None:
        raise TritonBuildError(
            "The argument `machine` must be a number of cores from 1 to 9999, or an instance type such as "
            f"'ml.c6i.2xlarge', but it is {machine!r}."
        )
    return {"medium": 1, "large": 2}.get(match[1]) or 4 * int(match[2] or 1)


def _cgroup_limit(folder: Path) -> float:
    """Return the CPU limit of a cgroup (v1 or v2) in cores, or infinity if it has no limit."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):
            quota, period = map(int, " ".join((folder / name).read_text() for name in names).split())
            if quota > 0:
                return quota / period
    return math.inf
