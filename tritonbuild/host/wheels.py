"""Downloading wheels from the user's configured package index into a folder that tritonbuild manages."""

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
    """Install wheels for Python version `python` into `target`, without changing the user's environment.

    With `pinned`, each requirement must have matching `--hash` options, and dependencies are not installed.
    """
    with tempfile.TemporaryDirectory() as scratch:
        listing = Path(scratch, "requirements.txt")
        listing.write_text("\n".join(requirements), encoding="utf-8")
        command = [*_installer(), "--target", str(target), "--python-version", python]
        command += ["--only-binary", ":all:", "-r", str(listing), *flags]
        if pinned:
            command += ["--no-deps", "--require-hashes"]
        names = ", ".join(requirement.split()[0] for requirement in requirements)
        run_tool(command, f"download {names} from your package index", pip_environment())


def unpacked_wheel(requirement: str, python: str, machine: str) -> Path:
    """Return a cached folder with the Linux files of one package, without dependencies or local install records."""

    def fill(folder: Path) -> None:
        flags = ["--no-deps", "--no-compile", *platform_flags(machine)]
        install_wheels([requirement], folder / "files", python, flags=flags)
        for name in ("*.dist-info/RECORD", "*.dist-info/INSTALLER", "*.dist-info/REQUESTED", ".lock"):
            for file in folder.glob(f"files/{name}"):
                file.unlink()

    key = requirement.replace("==", "-").replace("<=", "-up-to-")
    return cached(f"wheel-{key}-py{python}-{machine}", fill) / "files"


def platform_flags(machine: str, glibc: int = 28) -> list[str]:
    """Return the installer's flags that select wheels for Linux with glibc 2.`glibc`.

    Every Triton image supports the default.
    """
    if Path(_installer()[0]).stem == "uv":
        return [f"--python-platform={machine}-manylinux_2_{glibc}"]
    tags = [*(f"_2_{minor}" for minor in range(glibc, 16, -1)), "2014"]
    return [f"--platform=manylinux{tag}_{machine}" for tag in tags]


def pip_environment() -> dict[str, str]:
    """Return the environment variables for running pip or uv.

    The user's index, proxy and certificate settings are kept. Settings that apply to the user's own Python
    environment, such as constraints, are overridden.
    """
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
    # An environment without pip was usually created by uv, which then has the user's index settings.
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--quiet", "--python", sys.executable]
    for wheel in Path(sysconfig.get_path("stdlib"), "ensurepip", "_bundled").glob("pip-*.whl"):
        return [sys.executable, str(wheel / "pip"), "install", "--quiet"]
    raise ToolError(
        f"Cannot download packages, because pip is not installed for {sys.executable} and uv is not on PATH. "
        "Install pip or uv."
    )
