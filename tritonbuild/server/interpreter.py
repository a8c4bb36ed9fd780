"""The Python that runs inside the embedded runtime.

Triton runs each Python model in a program called a stub. The wheel's stubs need a shared libpython, and they
corrupt tensors under NumPy 2. They therefore get a temporary virtual environment in which NumPy 1.26 comes
first on the import path, followed by the user's own packages. If the stubs cannot use the user's Python, a
separate Python is used without those packages. For example, NumPy 1.26 has no build for Python 3.13.
"""

import json
import logging
import platform
import shutil
import site
import sys
import sysconfig
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tritonbuild.errors import RuntimeUnavailable, TritonBuildError
from tritonbuild.host.cache import cached
from tritonbuild.host.conda import create_environment
from tritonbuild.host.distributions import (
    crashes_under_numpy1,
    owners,
    public_version,
    requirements,
    with_requirements,
)
from tritonbuild.host.tools import ToolError, run_tool
from tritonbuild.host.wheels import install_wheels

logger = logging.getLogger(__name__)

NUMPY = "1.26.4"
# For each supported Python version, the SHA-256 of NumPy's wheels for x86-64 and AArch64.
_NUMPY_WHEELS = {
    "3.12": (
        "675d61ffbfa78604709862923189bad94014bef562cc35cf61d3a07bba02a7ed",
        "9fad7dcb1aac3c7f0584a5a8133e3a43eeb2fe127f47e3632d43d677c66c102b",
    ),
    "3.11": (
        "666dbfb6ec68962c033a450943ded891bed2d54e6755e35e5835d63f4f6931d5",
        "7ab55401287bfec946ced39700c053796e7cc0e3acbef09993a9ad2adba6ca6e",
    ),
    "3.10": (
        "ffa75af20b44f8dba823498024771d5ac50620e6915abac414251bd971b4529f",
        "d209d8969599b27ad20994c8e41936ee0964e6da07478d6c35016bc386b66ad4",
    ),
}
PYTHONS = tuple(_NUMPY_WHEELS)
# A package does not require these, but imports them if they are installed and fails if that import fails.
_IMPORTED_IF_INSTALLED = {"transformers": ("scikit-learn", "scipy")}
_DESCRIBE = (
    "import json, sys, sysconfig;"
    "print(json.dumps(['%d.%d' % sys.version_info[:2], sys.executable, sys.base_prefix,"
    " sysconfig.get_config_var('LIBDIR')]))"
)


@dataclass(frozen=True)
class Interpreter:
    """A Python installation that Triton's Python backend stub can embed.

    Attributes:
        sites: The site-packages folders, in import order.
    """

    version: str
    executable: Path
    libpython: Path
    sites: tuple[Path, ...] = ()


def host_interpreter() -> Interpreter | None:
    """Return the running Python, or None if a stub cannot embed it."""
    version = "{}.{}".format(*sys.version_info)
    return _usable(version, sys.executable, sys.base_prefix, sysconfig.get_config_var("LIBDIR"))


def server_interpreter(packages: Iterable[str] = ()) -> Interpreter:
    """Return the Python for models without a packed environment, downloading anything that is missing.

    `packages` are the distributions that those models require.
    """
    try:
        if host := host_interpreter():
            has_numpy1 = np.__version__.startswith("1.")
            numpy = () if has_numpy1 else (_numpy(host.version), *_for_numpy1(packages, host.version))
            return replace(host, sites=(*numpy, *_host_sites()))
        other = _on_path() or _from_conda_forge()
        return replace(other, sites=(_numpy(other.version), _onnxruntime(other.version)))
    except TritonBuildError as error:
        raise RuntimeUnavailable(f"Could not set up Python for the embedded runtime. {error}") from error


def write_environment(folder: Path, python: Interpreter) -> None:
    """Write the virtual environment. A stub uses it when its `bin` folder is first on PATH."""
    packages = folder / "lib" / f"python{python.version}" / "site-packages"
    packages.mkdir(parents=True)
    (folder / "bin").mkdir()
    (folder / "bin" / "python3").symlink_to(python.executable)
    # Link only libpython, so that the other libraries in its real folder do not shadow the system's libraries.
    (folder / "lib" / f"libpython{python.version}.so.1.0").symlink_to(python.libpython)
    (folder / "pyvenv.cfg").write_text(
        f"home = {python.executable.parent}\ninclude-system-site-packages = false\n", encoding="utf-8"
    )
    # The stub ignores PYTHONPATH and PYTHONDONTWRITEBYTECODE, but it runs the imports of a .pth file.
    lines = ["import sys; sys.dont_write_bytecode = True"]
    lines += [f"import site; site.addsitedir({str(path)!a})" for path in python.sites]
    (packages / "tritonbuild.pth").write_text("\n".join(lines) + "\n", encoding="ascii")


def _usable(version: str, executable: str, prefix: str, library_folder: str | None) -> Interpreter | None:
    if version not in _NUMPY_WHEELS:
        return None
    for folder in (Path(prefix, "lib"), Path(library_folder or prefix)):
        library = folder / f"libpython{version}.so.1.0"
        if library.is_file():
            base = Path(prefix, "bin", f"python{version}")
            return Interpreter(version, (base if base.is_file() else Path(executable)).resolve(), library)
    return None


def _host_sites() -> list[Path]:
    """Return the user's site-packages folders. The script's folder is excluded, because production will not have it."""
    known = {*site.getsitepackages(), site.getusersitepackages()}
    return [Path(entry) for entry in sys.path if entry in known or entry.endswith("-packages")]


def _on_path() -> Interpreter | None:
    for version in _NUMPY_WHEELS:
        if (program := shutil.which(f"python{version}")) and (found := _describe(Path(program))):
            return found
    return None


def _describe(program: Path) -> Interpreter | None:
    try:
        return _usable(*json.loads(run_tool([program, "-I", "-c", _DESCRIBE], "start Python")))
    except ToolError:  # A version manager's shim for a version that is not activated.
        return None


def _from_conda_forge() -> Interpreter:
    def fill(folder: Path) -> None:
        logger.info(
            "Downloading Python 3.12 from conda-forge, because Triton cannot use the current Python (first use only)"
        )
        create_environment(folder / "env", ["python=3.12"])

    found = _describe(cached(f"python-3.12-{platform.machine()}", fill) / "env" / "bin" / "python3")
    if found is None:
        raise ToolError(
            "The Python downloaded from conda-forge does not start or has no shared libpython. Install a Python 3.12 "
            "that has a shared libpython, and put python3.12 on PATH."
        )
    return found


def _numpy(version: str) -> Path:
    def fill(folder: Path) -> None:
        logger.info("Downloading NumPy %s for the embedded runtime (18 MB, first use only)", NUMPY)
        hashes = " ".join(f"--hash=sha256:{digest}" for digest in _NUMPY_WHEELS[version])
        install_wheels([f"numpy=={NUMPY} {hashes}"], folder, version, pinned=True)

    return cached(f"numpy-{NUMPY}-py{version}-{platform.machine()}", fill)


def _for_numpy1(packages: Iterable[str], version: str) -> list[Path]:
    """Install older releases of any packages that require NumPy 2, and return their folder in a list."""
    used = with_requirements(packages)
    used |= with_requirements(other for name in used for other in _IMPORTED_IF_INSTALLED.get(name, ()))
    needs = {name: requirements(name).get("numpy") for name in sorted(used)}
    bounds = [
        crashes_under_numpy1(name) or f"{name}<{public_version(name)}"
        for name, numpy in needs.items()
        if crashes_under_numpy1(name) or (numpy and NUMPY not in numpy.specifier)
    ]
    if not bounds:
        return []
    logger.warning(
        "The embedded runtime requires NumPy 1, but some of your packages require NumPy 2. It will use these older "
        "releases instead: %s. Your own environment is not changed.",
        ", ".join(bounds),
    )
    key = f"{'-'.join(bounds).replace('<', '-before-')}-py{version}-{platform.machine()}"
    return [cached(key, lambda folder: install_wheels([*bounds, f"numpy=={NUMPY}"], folder, version))]


def _onnxruntime(version: str) -> Path:
    def fill(folder: Path) -> None:
        logger.info("Downloading ONNX Runtime for the embedded runtime's Python %s (first use only)", version)
        install_wheels([f"onnxruntime<={wanted}", f"numpy=={NUMPY}"], folder, version)

    # Use the version that the parity check runs, or the closest older one that supports this Python.
    wanted = public_version(min(owners(["onnxruntime"])["onnxruntime"]))
    return cached(f"onnxruntime-{wanted}-py{version}-{platform.machine()}", fill)
