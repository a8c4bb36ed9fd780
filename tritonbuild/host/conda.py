"""Creating conda environments with py-rattler, so that conda does not have to be installed."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.host.cache import cache_root
from tritonbuild.host.tools import run_tool


def create_environment(
    prefix: Path, packages: Sequence[str], channels: Sequence[str] = ("conda-forge",)
) -> None:
    """Create an environment at `prefix` that contains `packages` and their dependencies."""
    # Use a subprocess so that an interrupt also stops rattler's threads, and because the caller may already be
    # running an event loop.
    script = Path(__file__).with_name("conda_create.py")
    arguments = [str(prefix), str(cache_root() / "conda"), "\n".join(channels), *packages]
    run_tool([sys.executable, script, *arguments], f"create a conda environment with {', '.join(packages)}")
