"""Builds the Python preprocessing and postprocessing steps that tritonbuild puts around a network or a graph."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tritonbuild._backends.common.steps import TOKENIZER_FILE, open_step
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.runtime import add_wheels, copy_step_runtime
from tritonbuild.builder.ensemble import part_artifact
from tritonbuild.builder.job import Job
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.repository.signature import Signature


@dataclass(frozen=True)
class Step:
    """A class from backends/tasks that runs before or after the network.

    Attributes:
        packages: The packages that it imports, other than NumPy.
        tokenizer: The content of its tokenizer.json.
        takes: For a step after the network, the task inputs that it reads in addition to the network's outputs.
        calls_network: Whether the class is a `Driver`, which does the work both before and after the network.
    """

    settings: dict[str, Any]
    packages: Sequence[str] = ()
    tokenizer: str | None = None
    takes: Sequence[str] = ()
    calls_network: bool = False

    def changed(self, takes: Sequence[str] = (), **settings: Any) -> "Step":
        return replace(self, settings={**self.settings, **settings}, takes=takes)


def write_step(folder: Path, step: Step, least_padded: int) -> Any:
    """Write a step's code and settings, and return the step as a server would open it."""
    copy_step_runtime(folder, {**step.settings, "least_padded": least_padded})
    if step.tokenizer is not None:
        (folder / TOKENIZER_FILE).write_bytes(step.tokenizer.encode())
    return open_step(folder)


def build_step(step: Step, job: Job, signature: Signature, least_padded: int, instances: int) -> Artifact:
    folder, rows = job.workspace.folder, signature.max_batch_size
    opened = write_step(folder, step, least_padded)
    shipped, requires = add_wheels(folder, step.packages, job.serving.target)
    batching = f"up to {rows} rows" if rows else "off"
    part = part_artifact(
        job, signature, lambda tensors: opened(tensors, {}), step.settings["step"], batching, instances
    )
    included = ", ".join(f"{name} {version}" for name, version in shipped.items()) or "no packages"
    summary = f"Python, {human_size(folder_size(folder))}; includes {included}"
    return replace(part.reporting(artifact=summary), tools=shipped, requires=requires)
