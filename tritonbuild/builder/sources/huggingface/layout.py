"""How many instances and threads suit the machine that will serve."""

import re
from dataclasses import dataclass

from tritonbuild.builder.settings import InstanceGroup, Serving
from tritonbuild.host.cores import cores_of, usable_cores
from tritonbuild.host.gpus import find_gpus

_MEMORY_A_CORE = 1 << 30  # Each instance holds its own weights. Compute instances have 2 GB for each core.


@dataclass(frozen=True)
class Layout:
    """The network's instances and each one's threads, and the instances of each step around it."""

    on_gpu: bool
    cores: int
    groups: tuple[InstanceGroup, ...]
    threads: int
    helpers: int

    def __str__(self) -> str:
        if self.on_gpu:
            return "laid out for a GPU: requests of like length are batched"
        count = sum(group.count for group in self.groups)
        return f"laid out for {self.cores} CPU cores, as instances x threads = {count} x {self.threads}"


def choose_layout(serving: Serving, machine: int | str | None, weights: int, heavy_input: bool) -> Layout:
    """On a CPU, threads within one request scale worse than requests side by side, but answer each sooner.

    `weights` are in bytes. `heavy_input` says that the first step has much to do, as with images.
    """
    cores = usable_cores() if machine is None else cores_of(machine)
    has_gpu = bool(find_gpus() if machine is None else re.match(r"(ml\.)?[gp]", str(machine)))
    on_gpu = serving.insists_on_gpu or (has_gpu and any(group.device == "auto" for group in serving.groups))
    helpers = max(1, cores // (2 if on_gpu else 8)) if heavy_input else max(1, cores // (4 if on_gpu else 32))
    groups = serving.groups
    if serving.instances is None and not on_gpu:
        threads = max(1 if cores <= 4 else 2 if cores <= 16 else 4, -(-weights // _MEMORY_A_CORE))
        groups = (InstanceGroup(max(1, cores // threads), groups[0].device),)
    return Layout(on_gpu, cores, groups, max(1, cores // sum(group.count for group in groups)), helpers)
