"""Running other programs, and failing with their own words."""

import contextlib
import logging
import os
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import in_home

logger = logging.getLogger(__name__)

_locks: ContextVar[tuple[int, ...]] = ContextVar("locks", default=())


class ToolError(TritonBuildError):
    """A program failed. `output` is the end of what it printed, which the message shows too."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


@contextlib.contextmanager
def shared_with_tools(lock: int | None) -> Iterator[None]:
    """Tools that start meanwhile hold this lock too, for as long as they run."""
    token = _locks.set((*_locks.get(), *([] if lock is None else [lock])))
    try:
        yield
    finally:
        _locks.reset(token)


def run_tool(
    command: Sequence[str | Path], doing: str, env: Mapping[str, str] | None = None, cwd: Path | None = None
) -> str:
    """Run a command and return its standard output. `doing` completes the sentence "Failed to …"."""
    logger.debug("Running %s", " ".join(map(str, command)))
    try:
        with _with_home(os.environ if env is None else env) as variables:
            result = subprocess.run(
                command,
                env=variables,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="replace",
                pass_fds=_locks.get(),
            )
    except OSError as error:
        raise ToolError(f"Failed to {doing}: cannot run {command[0]}: {error.strerror}.") from error
    if result.returncode != 0:
        said = tail(f"{result.stdout}\n{result.stderr}", 25)
        ending = f"{Path(command[0]).name} exited with {result.returncode}"
        raise ToolError(f"Failed to {doing}. {ending}:\n{said}", said)
    return result.stdout


@contextlib.contextmanager
def _with_home(env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
    """pip and conda fail for a user who has no home folder."""
    if (home := in_home(Path.home)) is not None and home.is_dir():
        yield env
        return
    with tempfile.TemporaryDirectory() as folder:
        yield {**env, "HOME": folder}


def tail(text: str, count: int) -> str:
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(f"  {line[:500]}" for line in lines[-count:])
