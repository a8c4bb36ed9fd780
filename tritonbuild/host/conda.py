"""Creating conda environments with the tool that is there, or with a micromamba fetched for it."""

import logging
import os
import platform
import shutil
import sys
import tarfile
import urllib.request
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.host.cache import cache_root, cached
from tritonbuild.host.files import sha256_file
from tritonbuild.host.tools import ToolError, run_tool

logger = logging.getLogger(__name__)

_MICROMAMBA = "micromamba-2.9.0-0"
_MICROMAMBA_BUILDS = {
    ("linux", "x86_64"): ("linux-64", "8761c382127e6363bd9e0a2451aa3ef90d071a79133f736e2f759a3bf13040dd"),
    ("linux", "aarch64"): (
        "linux-aarch64",
        "e705ffeed90ce0659eb546e4b1e1028c9eaf0bc9cc854867b19ac5ce0ba5852f",
    ),
}
_CHANNEL_HOME = ""


def create_environment(
    prefix: Path, packages: Sequence[str], channels: Sequence[str] = ("conda-forge",)
) -> None:
    """Create an environment at `prefix` that holds `packages` and whatever they need."""
    tool = find_conda() or _fetch_micromamba()
    env = {**os.environ, "PYTHONNOUSERSITE": "True"}
    if tool.name.startswith("micromamba"):  # Otherwise it makes a folder of its own in the user's home.
        env.setdefault("MAMBA_ROOT_PREFIX", str(cache_root() / "mamba"))
    command = [str(tool), "create", "--yes", "--prefix", str(prefix), "--override-channels"]
    for channel in channels:
        command += ["--channel", channel]
    run_tool([*command, *packages], f"create a conda environment with {', '.join(packages)}", env)


def find_conda() -> Path | None:
    """The fastest conda-compatible tool on this machine."""
    # Shells define these tools as functions, and name the programs in the two variables.
    for name in ("micromamba", "mamba", os.environ.get("MAMBA_EXE"), "conda", os.environ.get("CONDA_EXE")):
        if name and (found := shutil.which(name)):
            return Path(found)
    return None


def _fetch_micromamba() -> Path:
    build = _MICROMAMBA_BUILDS.get((sys.platform, platform.machine()))
    if build is None:
        raise ToolError(
            f"No conda, mamba or micromamba is on PATH, and none can be fetched for {sys.platform} "
            f"on {platform.machine()}. Install one of them."
        )
    subdir, expected = build
    home = os.environ.get("CONDA_CHANNEL_ALIAS", _CHANNEL_HOME).rstrip("/")
    url = f"{home}/conda-forge/{subdir}/{_MICROMAMBA}.tar.bz2"

    def fill(folder: Path) -> None:
        logger.info("Fetching micromamba from conda-forge (7 MB, once)")
        archive = folder / "download.tar.bz2"
        try:
            with urllib.request.urlopen(url, timeout=120) as response, archive.open("wb") as stream:
                shutil.copyfileobj(response, stream)
        except OSError as error:
            raise ToolError(
                f"Failed to fetch micromamba from conda-forge: {error}. Install conda, mamba or "
                "micromamba, or set CONDA_CHANNEL_ALIAS to a mirror."
            ) from error
        if (actual := sha256_file(archive)) != expected:
            raise ToolError(
                f"The micromamba download has SHA-256 {actual}, not {expected}, so it was not run. "
                "Try again, or install conda, mamba or micromamba."
            )
        with tarfile.open(archive) as tar, (folder / "micromamba").open("wb") as program:
            member = tar.extractfile("bin/micromamba")
            assert member is not None  # The checksum fixes the archive's contents.
            shutil.copyfileobj(member, program)
        (folder / "micromamba").chmod(0o755)
        archive.unlink()

    return cached(f"{_MICROMAMBA}-{subdir}", fill) / "micromamba"
