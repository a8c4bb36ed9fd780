"""Fetching wheels through the user's own package index, into a folder of ours."""

import importlib.util
import os
import shutil
import sys
import sysconfig
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.host.cache import cached
from tritonbuild.host.tools import ToolError, run_tool


def install_wheels(
    requirements: Sequence[str], target: Path, python: str, *, pinned: bool = False, flags: Sequence[str] = ()
) -> None:
    """Install wheels for Python version `python` into `target`, leaving the user's environment alone.

    With `pinned`, each requirement carries `--hash` options that must match, and no dependency is added.
    """
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "requirements.txt")
        listing.write_text("\n".join(requirements), encoding="utf-8")
        command = [*_installer(), "--target", str(target), "--python-version", python]
        command += ["--only-binary", ":all:", "-r", str(listing), *flags]
        if pinned:
            command += ["--no-deps", "--require-hashes"]
        names = ", ".join(requirement.split()[0] for requirement in requirements)
        run_tool(command, f"fetch {names} from your package index", pip_environment())


def unpacked_wheel(requirement: str, python: str, machine: str) -> Path:
    """A cached folder with one package's files for Linux, without its dependencies or any trace of this machine."""

    def fill(folder: Path) -> None:
        tags = [f"manylinux{glibc}_{machine}" for glibc in ("_2_28", "2014")]  # Every Triton image has these.
        flags = [f"--platform={tag}" for tag in tags]
        if Path(_installer()[0]).stem == "uv":
            flags = [f"--python-platform={machine}-manylinux_2_28"]
        install_wheels([requirement], folder / "files", python, flags=["--no-deps", "--no-compile", *flags])
        for name in ("*.dist-info/RECORD", "*.dist-info/INSTALLER", "*.dist-info/REQUESTED", ".lock"):
            for file in folder.glob(f"files/{name}"):
                file.unlink()

    key = requirement.replace("==", "-").replace("<=", "-up-to-")
    return cached(f"wheel-{key}-py{python}-{machine}", fill) / "files"


def pip_environment() -> dict[str, str]:
    """The user's index, proxy and certificate settings, without those about their own environment."""
    return {
        **os.environ,
        "PIP_CONSTRAINT": os.devnull,
        "UV_CONSTRAINT": os.devnull,
        "PIP_USER": "0",
        "PIP_REQUIRE_VIRTUALENV": "0",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "PIP_NO_INPUT": "1",
        "PIP_ROOT_USER_ACTION": "ignore",
    }


def _installer() -> list[str]:
    if importlib.util.find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", "--quiet"]
    if uv := shutil.which("uv"):  # An environment without pip was usually made by uv, which knows the index.
        return [uv, "pip", "install", "--quiet", "--python", sys.executable]
    for wheel in Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl"):
        return [sys.executable, str(wheel / "pip"), "install", "--quiet"]
    raise ToolError(f"{sys.executable} has no pip, and uv is not on PATH. Install one of the two.")
