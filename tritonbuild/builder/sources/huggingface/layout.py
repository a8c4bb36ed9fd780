"""Chooses the numbers of instances and threads for the machine that will serve the model."""

import re
from dataclasses import dataclass

from tritonbuild.builder.settings import InstanceGroup, Serving
from tritonbuild.host.cores import cores_of, usable_cores
from tritonbuild.host.gpus import find_gpus

# Each model instance loads its own copy of the weights. Compute-optimized cloud machines have 2 GB per core.
_MEMORY_PER_CORE = 1 << 30


@dataclass(frozen=True)
class Layout:
    """The network's instance groups and threads per instance. `helpers` is the instance count of each Python step."""

    on_gpu: bool
    cores: int
    groups: tuple[InstanceGroup, ...]
    threads: int
    helpers: int

    def __str__(self) -> str:
        if self.on_gpu:
            return "configured for a GPU, where requests of similar length are batched together"
        count = sum(group.count for group in self.groups)
        return f"configured for {self.cores} CPU cores, with instances x threads = {count} x {self.threads}"


def choose_layout(serving: Serving, machine: int | str | None, weights: int, heavy_input: bool) -> Layout:
    """Balance instances and threads. On a CPU, more instances give more throughput, and more threads less latency.

    `weights` is their size in bytes. `heavy_input` means that preprocessing is expensive, as it is for images.
    """
    cores = usable_cores() if machine is None else cores_of(machine)
    has_gpu = bool(find_gpus() if machine is None else re.match(r"(ml\.)?[gp]", str(machine)))
    on_gpu = serving.requires_gpu or (has_gpu and any(group.device == "auto" for group in serving.groups))
    helpers = max(1, cores // (2 if on_gpu else 8)) if heavy_input else max(1, cores // (4 if on_gpu else 32))
    groups = serving.groups
    if serving.instances is None and not on_gpu:
        threads = max(1 if cores <= 4 else 2 if cores <= 16 else 4, -(-weights // _MEMORY_PER_CORE))
        groups = (InstanceGroup(max(1, cores // threads), groups[0].device),)
    return Layout(on_gpu, cores, groups, max(1, cores // sum(group.count for group in groups)), helpers)
