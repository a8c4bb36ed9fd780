"""NVIDIA's Triton server binary, from the wheel that NVIDIA publishes it in."""

import logging
import platform
import sys
from pathlib import Path

from packaging.version import Version

from tritonbuild.errors import RuntimeUnavailable, TritonBuildError
from tritonbuild.host.cache import cached, is_cached
from tritonbuild.host.wheels import install_wheels

logger = logging.getLogger(__name__)

_REQUIREMENT = "nvidia-pytriton==0.7.0"
_SHA256 = {
    "x86_64": "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df",
    "aarch64": "f99e07ee56fe065337453956afba17d2673e02ec6a632c3de26ce6e7b32a0898",
}
_MIN_GLIBC = "2.35"


def unsupported_reason() -> str | None:
    """Why this machine cannot run the binary, or None where it can."""
    needs = f"The embedded server needs Linux on x86-64 or AArch64 with glibc {_MIN_GLIBC} or later"
    instead = "Serve the repository in a Triton container instead."
    if sys.platform != "linux" or platform.machine() not in _SHA256:
        return f"{needs}, and this is {platform.system()} on {platform.machine()}. {instead}"
    library, version = platform.libc_ver()
    if library != "glibc" or Version(version) < Version(_MIN_GLIBC):
        return f"{needs}, and this has {library or 'another C library'} {version}. {instead}"
    return None


def is_fetched() -> bool:
    return is_cached(_cache_key())


def fetch_triton() -> Path:
    """The folder with `bin/tritonserver`, `backends/python` and `python_backend_stubs`.

    The wheel goes into the cache without its dependencies, which would force an old NumPy on the user.
    """
    if reason := unsupported_reason():
        raise RuntimeUnavailable(reason)

    def fill(folder: Path) -> None:
        logger.info("Fetching NVIDIA's Triton server from your package index (55 MB, once)")
        requirement = f"{_REQUIREMENT} --hash=sha256:{_SHA256[platform.machine()]}"
        install_wheels([requirement], folder, "3.12", pinned=True)
        for pattern in ("bin/tritonserver", "python_backend_stubs/*/*"):
            for program in (folder / "pytriton" / "tritonserver").glob(pattern):
                program.chmod(0o755)

    try:
        return cached(_cache_key(), fill) / "pytriton" / "tritonserver"
    except TritonBuildError as error:
        raise RuntimeUnavailable(f"The embedded server could not be fetched. {error}") from error


def _cache_key() -> str:
    return f"{_REQUIREMENT.replace('==', '-')}-{platform.machine()}"
