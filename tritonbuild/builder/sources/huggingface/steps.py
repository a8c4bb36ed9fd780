"""The Python steps around the network."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild._backends.common import steps
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.runtime import add_wheels, ship_step
from tritonbuild.builder.settings import Options
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.parity.cases import Case, Run
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

# What each module of the runtime imports, of its own and from elsewhere.
_MODULES = {
    "text": ((), "tokenizers"),
    "labels": ((), None),
    "entities": (("text", "labels"), "tokenizers"),
    "answers": (("text", "labels"), "tokenizers"),
    "images": ((), "pillow"),
}


def write_step(folder: Path, settings: dict[str, Any], tokenizer: str | None) -> Run:
    """Write a step's settings, and return it as it will run."""
    ship_step(folder, settings)
    if tokenizer is not None and _MODULES[_module(settings)][1] == "tokenizers":
        (folder / steps.TOKENIZER_FILE).write_bytes(tokenizer.encode())
    step = steps.open_step(folder)
    return lambda tensors: step(tensors, {})


def step_artifact(
    folder: Path,
    settings: dict[str, Any],
    run: Run,
    signature: Signature,
    calls: Sequence[Tensors],
    options: Options,
) -> Artifact:
    """Complete the folder from `write_step`. The step is proven as a part of its ensemble."""
    _, package = _MODULES[_module(settings)]
    shipped, requires = add_wheels(folder, [package] if package else [], options.target)
    cases = [Case(f"example {number}", call, run(call)) for number, call in enumerate(calls, 1)]
    brings = ", ".join(f"{name} {version}" for name, version in shipped.items()) or "no package"
    rows = signature.max_batch_size
    return Artifact(
        replace(options, warmup=False),
        folder,
        signature,
        configs.parse('backend: "python"'),
        Report(
            settings["step"],
            "none",
            f"Python, {human_size(folder_size(folder))}; brings {brings}",
            f"up to {rows} rows" if rows else "off",
            (),
            (),
            ("its answers are proven as a part of its ensemble",),
        ),
        cases,
        Judge(Policy()),
        run,
        tools=shipped,
        requires=requires,
        replay=False,
    )


def _module(settings: dict[str, Any]) -> str:
    return settings["step"].split(".")[1]
