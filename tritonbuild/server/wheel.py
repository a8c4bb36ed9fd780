"""Downloads the Triton server binary, which NVIDIA publishes in the nvidia-pytriton wheel."""

import logging
import platform
import sys
from pathlib import Path

from packaging.version import Version

from tritonbuild.errors import RuntimeUnavailable, TritonBuildError
from tritonbuild.host.cache import cached, is_cached
from tritonbuild.host.wheels import install_wheels, platform_flags
from tritonbuild.server.runtime import USE_CONTAINER

logger = logging.getLogger(__name__)

_REQUIREMENT = "nvidia-pytriton==0.7.0"
_SHA256 = {
    "x86_64": "21f063ff93bb426d0c06b7a55e7eb9efcfe62c0dddd9a908e9877e18710128df",
    "aarch64": "f99e07ee56fe065337453956afba17d2673e02ec6a632c3de26ce6e7b32a0898",
}
MIN_GLIBC = "2.35"


def unsupported_reason() -> str | None:
    """Explain why this machine cannot run the binary, or return None if it can."""
    needs = f"The embedded runtime requires Linux on x86-64 or AArch64 with glibc {MIN_GLIBC} or later"
    if sys.platform != "linux" or platform.machine() not in _SHA256:
        return f"{needs}, but this machine runs {platform.system()} on {platform.machine()}. {USE_CONTAINER}"
    library, version = platform.libc_ver()
    if library != "glibc" or Version(version) < Version(MIN_GLIBC):
        found = f"{library} {version}" if library else "a different C library"
        return f"{needs}, but this machine has {found}. {USE_CONTAINER}"
    return None


def is_fetched() -> bool:
    return is_cached(_cache_key(platform.machine()))


def fetch_triton() -> Path:
    """Return the folder with `bin/tritonserver`, `backends/python` and `python_backend_stubs`.

    On first use, the wheel is installed into the cache without its dependencies, which would force an old
    NumPy on the user.
    """
    if reason := unsupported_reason():
        raise RuntimeUnavailable(reason)
    return download_triton(platform.machine())


def download_triton(machine: str) -> Path:
    """Return the same folder as `fetch_triton` for a processor architecture, even if this machine cannot run it."""
    if machine not in _SHA256:
        raise RuntimeUnavailable(
            f"The embedded Triton exists only for x86-64 and AArch64, not for {machine}. Use one of those."
        )

    def fill(folder: Path) -> None:
        logger.info("Downloading NVIDIA's Triton server from your package index (55 MB, first use only)")
        requirement = f"{_REQUIREMENT} --hash=sha256:{_SHA256[machine]}"
        install_wheels([requirement], folder, "3.12", pinned=True, flags=platform_flags(machine, 35))
        for pattern in ("bin/tritonserver", "python_backend_stubs/*/*"):
            for program in (folder / "pytriton" / "tritonserver").glob(pattern):
                program.chmod(0o755)

    try:
        return cached(_cache_key(machine), fill) / "pytriton" / "tritonserver"
    except TritonBuildError as error:
        raise RuntimeUnavailable(
            f"Could not download Triton ({_REQUIREMENT}) for the embedded runtime. {error}"
        ) from error


def _cache_key(machine: str) -> str:
    return f"{_REQUIREMENT.replace('==', '-')}-{machine}"
