"""Running other programs, and failing with their own words."""

import logging
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tritonbuild.errors import TritonBuildError

logger = logging.getLogger(__name__)


class ToolError(TritonBuildError):
    """A program failed. The message ends with what it printed."""


def run_tool(
    command: Sequence[str | Path], doing: str, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    """Run a command and return its standard output. `doing` completes the sentence "Failed to …"."""
    logger.debug("Running %s", " ".join(map(str, command)))
    try:
        result = subprocess.run(
            command, env=env, cwd=cwd, stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
        )
    except OSError as error:
        raise ToolError(f"Failed to {doing}: cannot run {command[0]}: {error.strerror}.") from error
    if result.returncode != 0:
        said = tail(f"{result.stdout}\n{result.stderr}", 25)
        raise ToolError(
            f"Failed to {doing}. {Path(command[0]).name} exited with {result.returncode}:\n{said}"
        )
    return result.stdout


def tail(text: str, count: int) -> str:
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(f"  {line[:500]}" for line in lines[-count:])
