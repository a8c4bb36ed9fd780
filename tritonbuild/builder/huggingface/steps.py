"""The Python steps around the network: their files, and the few packages that they bring along."""

import json
import logging
import platform
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild import _backends
from tritonbuild._backends import tasks
from tritonbuild._backends.tasks.model import RUNTIME, WHEELS_FOLDER
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.options import Options
from tritonbuild.builder.proof.compare import Comparer
from tritonbuild.builder.proof.parity import Judge
from tritonbuild.builder.proof.probes import Case, Run
from tritonbuild.host.distributions import public_version
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.host.wheels import unpacked_wheel
from tritonbuild.repository import config as configs
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature
from tritonbuild.repository.targets import Target

logger = logging.getLogger(__name__)

_IMAGE_MACHINE = "x86_64"
_IMAGE_PYTHONS = ("3.10", "3.12")  # Those of the releases from 23.05 on.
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
    folder.mkdir(parents=True)
    (folder / tasks.SETTINGS_FILE).write_bytes(json.dumps(settings, indent=2).encode() + b"\n")
    if tokenizer is not None and _MODULES[_module(settings)][1] == "tokenizers":
        (folder / tasks.TOKENIZER_FILE).write_bytes(tokenizer.encode())
    step = tasks.open_step(folder)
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
    own, package = _MODULES[_module(settings)]
    source = Path(_backends.__file__).parent
    shutil.copyfile(source / "tasks" / "model.py", folder / "model.py")
    modules = [f"tasks/{name}" for name in ("__init__", _module(settings), *own)]
    for name in ("__init__", "python/__init__", "python/parameters", *modules):
        (folder / RUNTIME / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / f"{name}.py", folder / RUNTIME / f"{name}.py")
    shipped, pythons = _add_wheels(folder / WHEELS_FOLDER, package, options.target) if package else ({}, None)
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
        Judge(Comparer(None, [case.outputs for case in cases], "FP32", {}), run),
        run,
        tools=shipped,
        requires={"pythons": pythons} if pythons else {},
        replay=False,
    )


def _module(settings: dict[str, Any]) -> str:
    return settings["step"].partition(".")[0]


def _add_wheels(folder: Path, package: str, target: Target | None) -> tuple[dict[str, str], list[str] | None]:
    """Returns the package's version, and the Pythons that it is there for, or None for all."""
    here = "{}.{}".format(*sys.version_info)
    wanted = [(_IMAGE_MACHINE, python) for python in ([target.python] if target else _IMAGE_PYTHONS)]
    if target is None and sys.platform == "linux":
        wanted.append((platform.machine(), here))
    version = public_version(package)
    for machine, python in dict.fromkeys(wanted):
        # One build of tokenizers serves every Python. An older Python may need an older Pillow.
        name, relation = (machine, "==") if package == "tokenizers" else (f"{machine}-py{python}", "<=")
        if not (folder / name).exists():
            logger.info("Adding %s for Python %s", package, python)
            shutil.copytree(unpacked_wheel(f"{package}{relation}{version}", python, machine), folder / name)
    return {package: version}, None if package == "tokenizers" else sorted({python for _, python in wanted})
