"""Detecting the NVIDIA GPUs in the local machine."""

import contextlib
from dataclasses import dataclass

import pynvml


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
    """Return the GPUs that the driver reports, or an empty list if there is no working driver."""
    found = []
    with contextlib.suppress(pynvml.NVMLError), contextlib.ExitStack() as stack:
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        driver = pynvml.nvmlSystemGetDriverVersion()
        for index in range(pynvml.nvmlDeviceGetCount()):
            with contextlib.suppress(pynvml.NVMLError):  # The count includes GPUs that are not accessible.
                device = pynvml.nvmlDeviceGetHandleByIndex(index)
                major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(device)
                found.append(Gpu(index, pynvml.nvmlDeviceGetName(device), driver, f"{major}.{minor}"))
    return found
