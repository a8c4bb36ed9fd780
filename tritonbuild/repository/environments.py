"""A Python model's packed environment: where it is, and what it holds."""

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
_TELLING = re.compile(
    r"bin/python3[.\d]*|lib/libstdc\+\+\.so[.\d]*|lib/python3\.\d+/(os\.py|site-packages/numpy-[^/]*-info/(METADATA|PKG-INFO))"
)
_ELF_MACHINES = {62: "linux-64", 183: "linux-aarch64"}


class NoPython(TritonBuildError):
    """An environment holds no interpreter of its own."""


class Misfit(NamedTuple):
    cause: str
    fix: str

    def __str__(self) -> str:
        return f"{self.cause}; {self.fix}"


@dataclass(frozen=True)
class EnvFacts:
    """What decides whether an environment works under a Triton stub.

    Attributes:
        glibcxx: The last number of the newest GLIBCXX_3.4.x in its own libstdc++. None where it has none.
    """

    python: str
    platform: str
    numpy: str | None
    glibcxx: int | None

    @property
    def has_numpy2(self) -> bool:
        return self.numpy is not None and not self.numpy.startswith("1.")


def host_platform() -> str:
    """This machine, as conda names it."""
    system = {"darwin": "osx", "win32": "win"}.get(sys.platform, sys.platform)
    return f"{system}-{'64' if platform.machine().lower() in ('x86_64', 'amd64') else platform.machine()}"


def env_path(folder: Path, config: ModelConfig) -> Path | None:
    value = configs.parameter(config, ENV_KEY)
    return Path(value.replace(MODEL_DIRECTORY, str(folder))) if value else None


def unpacked(archive: Path, digest: str | None = None) -> Path:
    """The archive's contents in the cache, so that only the first start waits for them.

    `digest` is the archive's SHA-256, where the caller has just checked it.
    """

    def fill(folder: Path) -> None:
        logger.info("Unpacking the environment")
        try:
            extract(archive, folder / "env", outward_links=True)
        except (tarfile.TarError, EOFError) as error:
            raise TritonBuildError(f"{archive} is not an archive that conda-pack wrote: {error}.") from error

    return cached(f"unpacked/{(digest or sha256_file(archive))[:32]}", fill) / "env"


def inspect_env(prefix: Path) -> EnvFacts:
    """Read an environment's files. Runs nothing in it, so it may be for another platform."""
    libraries = [
        path for path in prefix.glob("lib/python3.*") if not path.is_symlink() and (path / "os.py").exists()
    ]
    if not libraries or not (prefix / "bin" / "python3").exists():
        raise NoPython("The environment holds no Python for Linux. It must be a conda environment with one.")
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
    """An environment's facts and its top-level modules. Of an archive, only the few files that tell are unpacked."""
    if path.is_dir():
        return inspect_env(path), frozenset(entry.name.split(".")[0] for entry in path.glob(f"{_SITE}/*"))
    return _survey_archive(path, path.stat().st_mtime_ns, path.stat().st_size)


@functools.lru_cache(16)
def _survey_archive(path: Path, *stamp: int) -> tuple[EnvFacts, frozenset[str]]:
    modules, names = set(), set()

    def is_telling(name: str) -> bool:
        names.add(name)
        if match := re.match(r"lib/python3\.\d+/site-packages/([^/.]+)", name):
            modules.add(match[1])
        return _TELLING.fullmatch(name) is not None

    with tempfile.TemporaryDirectory() as scratch:
        try:
            extract(path, Path(scratch), outward_links=False, wanted=is_telling)
        except (tarfile.TarError, EOFError, OSError, KeyError) as error:
            raise TritonBuildError(
                f"{path.name} is not an archive that conda-pack wrote: {error}."
            ) from error
        if "bin/activate" not in names:
            raise TritonBuildError(f"{path.name} has no bin/activate at its top, which Triton demands.")
        return inspect_env(Path(scratch)), frozenset(modules)


def misfits(env: EnvFacts, target: Target) -> list[Misfit]:
    """Why an environment would not work in a release's image."""
    found = []
    if env.platform != IMAGE_PLATFORM:
        cause = f"it is for {env.platform}, and the image is for {IMAGE_PLATFORM}"
        found.append(Misfit(cause, "make it on such a machine"))
    if env.python != target.python:
        cause = f"it has Python {env.python}, and release {target.release} needs {target.python}"
        found.append(Misfit(cause, "make it with that one"))
    return found + stub_misfits(env, target)


def stub_misfits(env: EnvFacts, target: Target) -> list[Misfit]:
    """What would go wrong even under a stub for the environment's own Python and platform."""
    found, release = [], f"release {target.release}"
    if env.numpy is None:
        found.append(Misfit("it has no NumPy, which Triton's Python backend imports", "add 'numpy<2'"))
    elif env.has_numpy2 and not target.stub_accepts_numpy2:
        cause = f"it has NumPy {env.numpy}, under which {release} returns empty or wrong tensors"
        found.append(Misfit(cause, "require 'numpy<2', or use an image of release 24.11 or later"))
    if env.glibcxx is not None and env.glibcxx < (needed := needed_glibcxx(target)):
        has = f"its libstdc++ ends at GLIBCXX_3.4.{env.glibcxx} and hides the system's"
        found.append(Misfit(f"{has}, while {release} needs 3.4.{needed}", "add 'libstdcxx-ng>=13'"))
    return found


def needed_glibcxx(target: Target) -> int:
    """Each image's Python tells its Ubuntu, and so the compiler of its stub."""
    return {"3.8": 28, "3.10": 30}.get(target.python, 32)
