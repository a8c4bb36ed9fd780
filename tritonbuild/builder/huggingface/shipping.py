"""What a task's Python model brings along: our code for it, and the few packages that this needs."""

import json
import logging
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tritonbuild import _backends
from tritonbuild._backends.tasks import SETTINGS_FILE
from tritonbuild._backends.tasks.model import RUNTIME, WHEELS_FOLDER
from tritonbuild.host.distributions import public_version
from tritonbuild.host.wheels import unpacked_wheel
from tritonbuild.repository.targets import Target

logger = logging.getLogger(__name__)

_IMAGE_MACHINE = "x86_64"
_IMAGE_PYTHONS = ("3.10", "3.12")  # Those of the releases from 23.05 on.


def write_settings(folder: Path, settings: dict[str, Any]) -> None:
    """Write the file from which a step is made."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SETTINGS_FILE).write_bytes(json.dumps(settings, indent=2).encode() + b"\n")


def copy_runtime(folder: Path, modules: Sequence[str], entry_point: str = "tasks/model.py") -> None:
    """Write `model.py`, and beside it these modules of backends/tasks."""
    source = Path(_backends.__file__).parent
    shutil.copyfile(source / entry_point, folder / "model.py")
    own = [f"tasks/{name}" for name in ("__init__", *modules)]
    for name in ("__init__", "python/__init__", "python/parameters", *own):
        (folder / RUNTIME / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / f"{name}.py", folder / RUNTIME / f"{name}.py")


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
            destination = folder / WHEELS_FOLDER / name
            if package != "tokenizers" or not (destination / package).exists():
                logger.info("Adding %s for Python %s", package, python)
                files = unpacked_wheel(f"{package}{relation}{version}", python, machine)
                shutil.copytree(files, destination, dirs_exist_ok=True)
    is_tied = bool(shipped.keys() - {"tokenizers"})
    return shipped, {"pythons": sorted({python for _, python in wanted})} if is_tied else {}
