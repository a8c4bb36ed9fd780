"""Downloads what an image needs besides its base: Python packages, and a Python if the base has no suitable one.

They are collected on this machine, so that building the image runs no command and needs no network.
"""

import compileall
import hashlib
import importlib.metadata
import logging
import platform
import py_compile
import sys
from collections.abc import Iterable
from pathlib import Path

from packaging.requirements import Requirement

from tritonbuild.deploy.containers.entrypoint import PACKAGES
from tritonbuild.errors import DeployError
from tritonbuild.host.cache import cached
from tritonbuild.host.conda import create_environment
from tritonbuild.host.distributions import crashes_under_numpy1, public_version
from tritonbuild.host.files import remove_tree
from tritonbuild.host.imports import versions
from tritonbuild.host.wheels import install_wheels, platform_flags
from tritonbuild.server.interpreter import NUMPY

logger = logging.getLogger(__name__)

# The dependencies of tritonbuild's core that the gateway and the entry point import.
_CORE = "aiohttp filelock geventhttpclient ml-dtypes packaging platformdirs tritonclient urllib3 webencodings"


def gateway_requirements() -> list[str]:
    found = []
    for own in map(Requirement, importlib.metadata.requires("tritonbuild") or ()):
        for_gateway = own.marker and own.marker.evaluate({"extra": "gateway", "sys_platform": "linux"})
        if own.name in _CORE.split() or (for_gateway and "extra" in str(own.marker)):
            own.marker = None
            found += [str(own), _as_installed(own.name)]
    return found


def model_requirements(distributions: Iterable[str]) -> list[str]:
    return [_as_installed(name) for name in distributions]


def _as_installed(name: str) -> str:
    """Ask for the installed version, or else the closest earlier one that works with NumPy 1 and the image's Python."""
    if not versions(name):
        return name
    return crashes_under_numpy1(name) or f"{name}<={public_version(name)}"


def installed_packages(requirements: Iterable[str], python: str, machine: str, glibc: int) -> Path:
    """Return a cached folder with these packages and their dependencies. `glibc` is the x of the image's 2.x."""
    lines = sorted({*requirements, f"numpy=={NUMPY}"})

    def fill(folder: Path) -> None:
        logger.info("Downloading the image's Python packages (first use only)")
        files = folder / "files"
        install_wheels(lines, files, python, flags=["--no-compile", *platform_flags(machine, glibc)])
        remove_tree(files / "bin")  # Its scripts contain the path of the local Python.
        for record in files.glob("*.dist-info/RECORD"):  # And this file contains their hashes.
            kept = [
                line for line in record.read_bytes().splitlines(True) if not line.startswith((b"..", b"bin/"))
            ]
            record.write_bytes(b"".join(kept))
        if python == "{}.{}".format(
            *sys.version_info
        ):  # A container cannot cache bytecode, as it cannot write here.
            mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
            compileall.compile_dir(files, ddir=PACKAGES, quiet=2, optimize=0, invalidation_mode=mode)

    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()[:16]
    return cached(f"image-packages/{digest}-py{python}-{machine}-{glibc}", fill) / "files"


def standalone_python(version: str, machine: str, base: str) -> Path:
    """Return a cached conda environment with only Python, which also works after it is moved."""
    if (sys.platform, platform.machine()) != ("linux", machine):
        raise DeployError(
            f"The image needs Python {version}, which the base image {base} is not known to have, and tritonbuild "
            f"can add one only on Linux for {machine}. Use a base image that has Python {version} with libpython."
        )

    def fill(folder: Path) -> None:
        logger.info("Downloading Python %s from conda-forge for the image (first use only)", version)
        create_environment(folder / "env", [f"python={version}"])

    return cached(f"python-{version}-{machine}", fill) / "env"
