"""Creating conda environments with the tool that is there, or with a micromamba fetched for it."""

import logging
import os
import platform
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.host.cache import cache_root, cached
from tritonbuild.host.files import remove_tree
from tritonbuild.host.tools import run_tool
from tritonbuild.host.wheels import install_wheels

logger = logging.getLogger(__name__)

_RATTLER = "py-rattler==0.30.0"
# conda's own client library finds the package for this platform, and checks it against the channel's SHA-256.
_INSTALL_MICROMAMBA = """
import asyncio, sys
library, channel, folder = sys.argv[1:]
sys.path.insert(0, library)
import rattler

async def main():
    cache = folder + "/downloads"
    found = await rattler.solve(
        [channel], ["micromamba>=2"], rattler.Gateway(cache), virtual_packages=rattler.VirtualPackage.detect()
    )
    if not all(package.sha256 for package in found):
        sys.exit("The channel lists no SHA-256 for micromamba.")
    await rattler.install(found, folder + "/env", cache_dir=cache, show_progress=False)

asyncio.run(main())
"""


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
    def fill(folder: Path) -> None:
        logger.info("Fetching micromamba from conda-forge (once)")
        mirror = os.environ.get("CONDA_CHANNEL_ALIAS", "").rstrip("/")
        install_wheels([_RATTLER], folder / "library", "{}.{}".format(*sys.version_info))
        command = [sys.executable, "-I", "-c", _INSTALL_MICROMAMBA, str(folder / "library")]
        run_tool(
            [*command, f"{mirror}/conda-forge".lstrip("/"), str(folder)], "fetch micromamba from conda-forge"
        )
        for scratch in ("library", "downloads"):
            remove_tree(folder / scratch)

    return cached(f"micromamba-{platform.machine()}", fill) / "env" / "bin" / "micromamba"
