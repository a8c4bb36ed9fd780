"""Creating conda environments with py-rattler, so that no conda need be installed."""

import sys
from collections.abc import Sequence
from pathlib import Path

from tritonbuild.host.cache import cache_root
from tritonbuild.host.tools import run_tool


def create_environment(
    prefix: Path, packages: Sequence[str], channels: Sequence[str] = ("conda-forge",)
) -> None:
    """Create an environment at `prefix` that holds `packages` and whatever they need."""
    # In a process of its own, an interrupt stops rattler's threads too, and the caller may have an event loop.
    script = Path(__file__).with_name("conda_create.py")
    arguments = [str(prefix), str(cache_root() / "conda"), "\n".join(channels), *packages]
    run_tool([sys.executable, script, *arguments], f"create a conda environment with {', '.join(packages)}")
