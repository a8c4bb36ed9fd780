"""Copying tritonbuild's runtime code from backends/ into a model, with the few packages that it depends on."""

import importlib.metadata
import json
import logging
import platform
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from tritonbuild import _backends
from tritonbuild._backends.common import model as steps
from tritonbuild._backends.common.steps import SETTINGS_FILE
from tritonbuild._backends.python import model as signed
from tritonbuild._backends.python.loading import VENDORED_FOLDER
from tritonbuild.host.distributions import public_version
from tritonbuild.host.wheels import unpacked_wheel
from tritonbuild.repository.targets import Target

logger = logging.getLogger(__name__)

_IMAGE_MACHINE = "x86_64"
_IMAGE_PYTHONS = ("3.10", "3.12")  # The Python versions in Triton images from release 23.05 on.


@dataclass(frozen=True)
class Runtime:
    """The layout of the runtime code in a model.

    Attributes:
        entry_point: The package in backends/ whose model.py is the entry point.
        folder: The folder inside the model from which that model.py imports the rest of the code.
    """

    entry_point: str
    folder: str


SPEC = Runtime("python", signed.RUNTIME)
STEP = Runtime("common", steps.RUNTIME)
DJL = Runtime("djl", steps.RUNTIME)


def copy_runtime(folder: Path, runtime: Runtime, package: str) -> None:
    """Copy the entry point model.py into `folder`, along with backends/common and backends/`package`."""
    source = Path(_backends.__file__).parent
    for part in {".", "common", package}:
        (folder / runtime.folder / part).mkdir(parents=True, exist_ok=True)
        for file in set(source.glob(f"{part}/*.py")) - {source / part / "model.py"}:
            shutil.copyfile(file, folder / runtime.folder / part / file.name)
    shutil.copyfile(source / runtime.entry_point / "model.py", folder / "model.py")


def copy_step_runtime(folder: Path, settings: dict[str, Any]) -> None:
    """Write a step's settings and runtime code into `folder`. See backends/common/steps.py."""
    copy_runtime(folder, STEP, settings["step"].partition(".")[0])
    (folder / SETTINGS_FILE).write_bytes(json.dumps(settings, indent=2).encode() + b"\n")


def copy_cloudpickle(folder: Path) -> None:
    """Copy cloudpickle into the model. A pickle that contains code needs the cloudpickle version that wrote it."""
    package = folder / VENDORED_FOLDER / "cloudpickle"
    package.mkdir(parents=True)
    listed = importlib.metadata.files("cloudpickle") or ()
    licenses = [Path(str(file.locate())) for file in listed if file.name.startswith("LICENSE")]
    for file in (*Path(cloudpickle.__file__).parent.glob("*.py"), *licenses):
        shutil.copyfile(file, package / file.name)


def add_wheels(
    folder: Path, packages: Sequence[str], target: Target | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """Copy Linux builds of `packages` into the model. Return their versions and their requirements on the server."""
    wanted = [(_IMAGE_MACHINE, python) for python in ([target.python] if target else _IMAGE_PYTHONS)]
    if target is None and sys.platform == "linux":
        wanted.append((platform.machine(), "{}.{}".format(*sys.version_info)))
    versions = {package: public_version(package) for package in packages}
    for package, version in versions.items():
        for machine, python in dict.fromkeys(wanted):
            # Pillow gets one folder per Python version, because an older Python may need an older Pillow. The builds
            # of CTranslate2 share a folder, because they differ only in one small file with the Python version in its
            # name. A single build of tokenizers works with every Python version.
            name, relation = (f"{machine}-py{python}", "<=") if package == "pillow" else (machine, "==")
            destination = folder / steps.WHEELS_FOLDER / name
            if package != "tokenizers" or not (destination / package).exists():
                logger.info("Adding the package %s for Python %s to the model", package, python)
                files = unpacked_wheel(f"{package}{relation}{version}", python, machine)
                # Skip bin/, because the shebang lines of its scripts contain the path of the local Python.
                shutil.copytree(files, destination, ignore=shutil.ignore_patterns("bin"), dirs_exist_ok=True)
    needs_same_python = bool(versions.keys() - {"tokenizers"})
    return versions, {"pythons": sorted({python for _, python in wanted})} if needs_same_python else {}
