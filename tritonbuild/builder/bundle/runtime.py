"""Shipping our own code from backends/ with a model, and the few packages that this code needs."""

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
_IMAGE_PYTHONS = ("3.10", "3.12")  # Those of the releases from 23.05 on.


@dataclass(frozen=True)
class Runtime:
    """The package of backends/ whose model.py is the entry point, and the folder from which that imports."""

    entry_point: str
    folder: str


SPEC = Runtime("python", signed.RUNTIME)
STEP = Runtime("common", steps.RUNTIME)
DJL = Runtime("djl", steps.RUNTIME)


def ship_runtime(folder: Path, runtime: Runtime, package: str) -> None:
    """Write model.py, and beside it backends/common and one other package of backends/."""
    source = Path(_backends.__file__).parent
    for part in {".", "common", package}:
        (folder / runtime.folder / part).mkdir(parents=True, exist_ok=True)
        for file in set(source.glob(f"{part}/*.py")) - {source / part / "model.py"}:
            shutil.copyfile(file, folder / runtime.folder / part / file.name)
    shutil.copyfile(source / runtime.entry_point / "model.py", folder / "model.py")


def ship_step(folder: Path, settings: dict[str, Any]) -> None:
    """Write a step's settings and its code. See backends/common/steps.py."""
    ship_runtime(folder, STEP, settings["step"].partition(".")[0])
    (folder / SETTINGS_FILE).write_bytes(json.dumps(settings, indent=2).encode() + b"\n")


def ship_cloudpickle(folder: Path) -> None:
    """A pickle with code in it needs the cloudpickle that wrote it."""
    package = folder / VENDORED_FOLDER / "cloudpickle"
    package.mkdir(parents=True)
    listed = importlib.metadata.files("cloudpickle") or ()
    licences = [Path(str(file.locate())) for file in listed if file.name.startswith("LICENSE")]
    for file in (*Path(cloudpickle.__file__).parent.glob("*.py"), *licences):
        shutil.copyfile(file, package / file.name)


def add_wheels(
    folder: Path, packages: Sequence[str], target: Target | None
) -> tuple[dict[str, str], dict[str, Any]]:
    """Returns the packages' versions, and what a server must offer to use them."""
    wanted = [(_IMAGE_MACHINE, python) for python in ([target.python] if target else _IMAGE_PYTHONS)]
    if target is None and sys.platform == "linux":
        wanted.append((platform.machine(), "{}.{}".format(*sys.version_info)))
    shipped = {package: public_version(package) for package in packages}
    for package, version in shipped.items():
        for machine, python in dict.fromkeys(wanted):
            # An older Python may need an older Pillow. CTranslate2's builds differ in one small file, whose name
            # has the Python in it, so they share a folder. One build of tokenizers serves every Python.
            name, relation = (f"{machine}-py{python}", "<=") if package == "pillow" else (machine, "==")
            destination = folder / steps.WHEELS_FOLDER / name
            if package != "tokenizers" or not (destination / package).exists():
                logger.info("Adding %s for Python %s", package, python)
                files = unpacked_wheel(f"{package}{relation}{version}", python, machine)
                # The scripts in bin/ start with the path of this machine's Python.
                shutil.copytree(files, destination, ignore=shutil.ignore_patterns("bin"), dirs_exist_ok=True)
    is_tied = bool(shipped.keys() - {"tokenizers"})
    return shipped, {"pythons": sorted({python for _, python in wanted})} if is_tied else {}
