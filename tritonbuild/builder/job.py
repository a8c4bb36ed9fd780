"""The description of one model to build.

Adapters and engines receive a whole job, and pass only the settings that are needed to each function that they call.
"""

import json
import re
from contextlib import ExitStack
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.fitting import Fitting
from tritonbuild.builder.settings import Checking, Conversion, HubSettings, Packaging, Serving
from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import accuracy_limits
from tritonbuild.parity.precision import AUTO, Precision
from tritonbuild.repository.reader import MODEL_NAME

_PARTS = {"checking": Checking, "conversion": Conversion, "serving": Serving, "packaging": Packaging}
_PART_OF = {field.name: part for part, kind in _PARTS.items() for field in fields(kind)}
STEP_ARGUMENTS = sorted(_PART_OF.keys() - {"examples", "target", "to_float32", "is_auto"})


@dataclass(frozen=True)
class Workspace:
    """The folders and resources that a job uses.

    Attributes:
        repository: The destination repository. A job only reads it.
        stage: The staging area of the whole build.
        folder: This job's own folder in the staging area. It does not exist when the job starts.
        stack: Keeps the source models open until the build ends.
    """

    repository: Path
    stage: Path
    folder: Path
    stack: ExitStack


@dataclass(frozen=True)
class Job:
    """A model's name and settings.

    Attributes:
        is_step: Whether the model is a step of an ensemble. A step inherits the ensemble's settings by default.
        fitting: Set for the network of a Hugging Face model.
    """

    name: str
    checking: Checking
    conversion: Conversion
    serving: Serving
    packaging: Packaging
    hub: HubSettings
    workspace: Workspace
    is_step: bool = False
    fitting: Fitting | None = None

    def __post_init__(self) -> None:
        check_name(self.name)

    @property
    def trusts_inputs(self) -> bool:
        """Whether all inputs come from a step that tritonbuild provides, so that they need no guards."""
        return self.fitting is not None

    def advice(self, argument: str, value: Any = ...) -> str:
        """Return the call that sets an argument of `build` for this model, for use in a message.

        Some arguments of a pipeline do not reach its steps, so for a pipeline step the call is `tb.Step`.
        """
        function = "tb.Step" if self.is_step and not self.trusts_inputs else "tb.build"
        literal = "..." if value is ... else json.dumps(value) if isinstance(value, str) else repr(value)
        return f"`{function}({argument}={literal})`"

    def python_format_advice(self) -> str:
        """Return the call that selects the Python format, with the changes to any arguments that it rejects."""
        if self.is_step and not self.trusts_inputs:  # Such a step does not inherit the pipeline's conversion.
            return '`tb.Step(format="python")`'
        call = '`tb.build(format="python")`'
        if self.conversion.precision is not Precision.FP32:
            call = '`tb.build(format="python", precision="fp32")`'
        rejected = {"accelerator": self.conversion.accelerator, "bounds": self.conversion.bounds}
        without = " and ".join(f"the argument `{name}`" for name, value in rejected.items() if value)
        return f"{call} without {without}" if without else call

    def changed(self, **arguments: Any) -> "Job":
        """Return a copy with new values for some arguments of `build`."""
        if "precision" in arguments:
            asked = arguments["precision"]
            arguments.update(precision=Precision.starting_at(asked), is_auto=asked == AUTO)
        parts: dict[str, Any] = {}
        for part in _PARTS:
            own = {name: value for name, value in arguments.items() if _PART_OF[name] == part}
            parts[part] = replace(getattr(self, part), **own)
        return replace(self, **parts)

    def step(self, name: str, *, takes_inputs: bool = False, is_network: bool = False, **own: Any) -> "Job":
        """Return the job for a step of this ensemble. The step's `own` arguments override the inherited ones.

        `dynamic` and `ranges` describe the ensemble's inputs, so only a step that `takes_inputs` inherits them.
        Only networks inherit the format and the precision.
        """
        defaults: dict[str, Any] = {
            "config": self.serving.inherited_config,
            "tolerance": accuracy_limits(self.checking.tolerance),
            "max_batch_size": self.serving.max_batch_size or None,
        }
        if not takes_inputs:
            defaults.update(dynamic={}, ranges={})
        if not is_network or own.keys() & {"format", "accelerator"}:
            defaults.update(format=None, accelerator=None, bounds={})
        if not is_network or own.get("format") == "python":
            defaults.update(precision=Precision.FP32)
        if "precision" in own:
            defaults.update(to_float32=own["precision"] == "fp32")
        model = f"{self.name}_{name}"
        workspace = replace(self.workspace, folder=self.workspace.folder / model)
        return replace(self.changed(**{**defaults, **own}), name=model, workspace=workspace, is_step=True)


def check_name(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(MODEL_NAME, name):
        raise BuildError(
            f"{name!r} is not a valid model name. The name is used for a folder and in URLs, so use 1 to 128 "
            "letters, digits, '_', '-' or '.', and do not start with '-' or '.'."
        )
    return name
