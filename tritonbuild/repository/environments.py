"""Locates and inspects the packed environment of a Python model.

The "stub" is the process in which Triton's Python backend runs a model.
"""

import functools
import logging
import platform
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.cache import cached
from tritonbuild.host.files import sha256_file
from tritonbuild.host.tars import extract, tarfile
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.targets import Target

logger = logging.getLogger(__name__)

ENV_KEY = "EXECUTION_ENV_PATH"
ENV_FILE = "env.tar.gz"
MODEL_DIRECTORY = "$$TRITON_MODEL_DIRECTORY"
IMAGE_PLATFORM = "linux-64"

_SITE = "lib/python3.*/site-packages"
_INSPECTED_FILES = re.compile(
    r"bin/python3[.\d]*|lib/libstdc\+\+\.so[.\d]*|lib/python3\.\d+/(os\.py|site-packages/numpy-[^/]*-info/(METADATA|PKG-INFO))"
)
_ELF_MACHINES = {62: "linux-64", 183: "linux-aarch64"}


class NoPython(TritonBuildError):
    """The environment does not contain its own Python interpreter."""


class Mismatch(NamedTuple):
    """A reason why an environment would not work, and its fix. Both are clauses for the caller's message."""

    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


@dataclass(frozen=True)
class EnvFacts:
    """The properties that decide whether an environment works with a Triton stub.

    Attributes:
        glibcxx: The x of the newest GLIBCXX_3.4.x in the environment's libstdc++, or None if it has no libstdc++.
    """

    python: str
    platform: str
    numpy: str | None
    glibcxx: int | None

    @property
    def has_numpy2(self) -> bool:
        return self.numpy is not None and not self.numpy.startswith("1.")


def host_platform() -> str:
    """Return conda's name for the local platform, such as "linux-64"."""
    system = {"darwin": "osx", "win32": "win"}.get(sys.platform, sys.platform)
    return f"{system}-{'64' if platform.machine().lower() in ('x86_64', 'amd64') else platform.machine()}"


def env_path(folder: Path, config: ModelConfig) -> Path | None:
    value = configs.parameter(config, ENV_KEY)
    return Path(value.replace(MODEL_DIRECTORY, str(folder))) if value else None


def unpacked(archive: Path, digest: str | None = None) -> Path:
    """Unpack an archive into the cache and return its folder. Only the first use has to wait for the unpacking.

    Pass `digest`, the archive's SHA-256, if it has just been verified, to avoid hashing the archive again.
    """

    def fill(folder: Path) -> None:
        logger.info("Unpacking the packed environment")
        try:
            extract(archive, folder / "env", outward_links=True)
        except (tarfile.TarError, EOFError) as error:
            raise TritonBuildError(
                f"The packed environment {archive} cannot be unpacked: {error}. It must be a .tar.gz archive "
                "created by conda-pack."
            ) from error

    return cached(f"unpacked/{(digest or sha256_file(archive))[:32]}", fill) / "env"


def inspect_env(prefix: Path) -> EnvFacts:
    """Inspect an environment by reading its files. Nothing in it is run, so it can be for another platform."""
    libraries = [
        path for path in prefix.glob("lib/python3.*") if not path.is_symlink() and (path / "os.py").exists()
    ]
    if not libraries or not (prefix / "bin" / "python3").exists():
        raise NoPython(
            "The environment does not contain a Python interpreter for Linux (bin/python3 and its standard "
            "library). Use a conda environment that has the 'python' package installed."
        )
    with (prefix / "bin" / "python3").open("rb") as program:
        header = program.read(20)
    machine = _ELF_MACHINES.get(header[18]) if header.startswith(b"\x7fELF") else None
    numpy = [
        path.name.split("-")[1].removesuffix(".dist")
        for path in libraries[0].glob("site-packages/numpy-*-info")
    ]
    glibcxx = None
    if (library := prefix / "lib" / "libstdc++.so.6").is_file():
        glibcxx = max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", library.read_bytes())), default=0)
    return EnvFacts(
        libraries[0].name.removeprefix("python"), machine or "not Linux", max(numpy, default=None), glibcxx
    )


def survey_env(path: Path) -> tuple[EnvFacts, frozenset[str]]:
    """Return an environment's properties and top-level modules. From an archive, only a few files are unpacked."""
    if path.is_dir():
        return inspect_env(path), frozenset(entry.name.split(".")[0] for entry in path.glob(f"{_SITE}/*"))
    return _survey_archive(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(16)
def _survey_archive(path: Path, *stamp: int) -> tuple[EnvFacts, frozenset[str]]:
    modules, names = set(), set()

    def is_inspected(name: str) -> bool:
        names.add(name)
        if match := re.match(r"lib/python3\.\d+/site-packages/([^/.]+)", name):
            modules.add(match[1])
        return _INSPECTED_FILES.fullmatch(name) is not None

    with tempfile.TemporaryDirectory() as scratch:
        try:
            extract(path, Path(scratch), outward_links=False, wanted=is_inspected)
        except (tarfile.TarError, EOFError, OSError, KeyError) as error:
            raise TritonBuildError(
                f"The packed environment {path.name} cannot be unpacked: {error}. It must be a .tar.gz archive "
                "created by conda-pack."
            ) from error
        if "bin/activate" not in names:
            raise TritonBuildError(
                f"The packed environment {path.name} does not have bin/activate at its top level, which Triton "
                "requires."
            )
        return inspect_env(Path(scratch)), frozenset(modules)


def mismatches(env: EnvFacts, target: Target) -> list[Mismatch]:
    """Return the reasons why an environment would not work in the image of a Triton release."""
    found = []
    if env.platform != IMAGE_PLATFORM:
        cause = f"its platform is {env.platform}, but the Triton image requires {IMAGE_PLATFORM}"
        found.append(Mismatch(cause, "create the environment on an x86-64 Linux machine"))
    if env.python != target.python:
        cause = f"it has Python {env.python}, but Triton {target.release} requires Python {target.python}"
        found.append(Mismatch(cause, f"create the environment with Python {target.python}"))
    return found + stub_mismatches(env, target)


def stub_mismatches(env: EnvFacts, target: Target) -> list[Mismatch]:
    """Return the problems that remain even if the stub matches the environment's Python version and platform."""
    found, release = [], f"Triton {target.release}"
    if env.numpy is None:
        cause = "it does not contain NumPy, which Triton's Python backend requires"
        found.append(Mismatch(cause, "add 'numpy<2' to the environment"))
    elif env.has_numpy2 and not target.stub_accepts_numpy2:
        cause = f"it has NumPy {env.numpy}, and {release} returns empty or wrong tensors with NumPy 2"
        found.append(
            Mismatch(
                cause, "install 'numpy<2' in the environment, or use a Triton image of release 24.11 or later"
            )
        )
    if env.glibcxx is not None and env.glibcxx < (needed := needed_glibcxx(target)):
        cause = (
            f"its libstdc++, which is loaded instead of the system's, supports only up to GLIBCXX_3.4.{env.glibcxx}, "
            f"but {release} requires 3.4.{needed}"
        )
        found.append(Mismatch(cause, "add 'libstdcxx-ng>=13' to the environment"))
    return found


def needed_glibcxx(target: Target) -> int:
    """Return the x of the GLIBCXX_3.4.x that a release's stub requires.

    An image's Python version identifies its Ubuntu version, and therefore the compiler that built its stub.
    """
    return {"3.8": 28, "3.10": 30}.get(target.python, 32)
