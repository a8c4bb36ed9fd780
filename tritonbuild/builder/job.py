"""One model to build. Adapters and engines get a job, and hand each of their helpers only the part that it needs."""

import re
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.settings import Checking, Conversion, HubSettings, Packaging, Serving
from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import Tolerance
from tritonbuild.parity.precision import Precision

_PARTS = {"checking": Checking, "conversion": Conversion, "serving": Serving, "packaging": Packaging}
_PART_OF = {field.name: part for part, kind in _PARTS.items() for field in fields(kind)}
STEP_ARGUMENTS = sorted(_PART_OF.keys() - {"examples", "target"})


@dataclass(frozen=True)
class Workspace:
    """Where a build works.

    Attributes:
        repository: The destination, which is only read.
        stage: The staging area of the whole build.
        folder: A folder within it that is this job's alone. It does not exist yet.
        stack: Keeps sources open until the build has ended.
    """

    repository: Path
    stage: Path
    folder: Path
    stack: ExitStack


@dataclass(frozen=True)
class Job:
    """A model's name and settings.

    Attributes:
        is_step: Whether it is a step of an ensemble, with the settings of the whole as its defaults.
        trusts_inputs: Whether a step of ours makes all its inputs, so that it needs no guards against bad ones.
    """

    name: str
    checking: Checking
    conversion: Conversion
    serving: Serving
    packaging: Packaging
    hub: HubSettings
    workspace: Workspace
    is_step: bool = False
    trusts_inputs: bool = False

    def __post_init__(self) -> None:
        check_name(self.name)

    def changed(self, **arguments: Any) -> "Job":
        """The job with other values for some arguments of `build`."""
        if "precision" in arguments:
            arguments["precision"] = Precision(arguments["precision"])
        parts: dict[str, Any] = {}
        for part in _PARTS:
            own = {name: value for name, value in arguments.items() if _PART_OF[name] == part}
            parts[part] = replace(getattr(self, part), **own)
        return replace(self, **parts)

    def step(self, name: str, *, takes_inputs: bool = False, is_network: bool = False, **own: Any) -> "Job":
        """The job for a step with its `own` arguments.

        `dynamic` and `ranges` are about the inputs of the whole, and its format and precision are for networks.
        """
        limits = self.checking.tolerance  # Those for reduced precision hold for each step.
        defaults: dict[str, Any] = {
            "config": None,
            "tolerance": replace(limits, rtol=None, atol=None) if isinstance(limits, Tolerance) else None,
            "max_batch_size": self.serving.max_batch_size or None,
        }
        if not takes_inputs:
            defaults.update(dynamic={}, ranges={})
        if not is_network or own.keys() & {"format", "accelerator"}:
            defaults.update(format=None, accelerator=None, bounds={})
        if not is_network or own.get("format") == "python":
            defaults.update(precision=Precision.FP32)
        model = f"{self.name}_{name}"
        workspace = replace(self.workspace, folder=self.workspace.folder / model)
        return replace(self.changed(**{**defaults, **own}), name=model, workspace=workspace, is_step=True)


def check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}", name):
        raise BuildError(
            "A model's name is a folder and a part of URLs, so it takes up to 128 letters, digits, '_', "
            f"'-' and '.', and starts with neither of the last two. Got {name!r}."
        )
    return name
