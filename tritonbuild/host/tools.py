"""Running external programs, and including their output in the error when they fail."""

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
    """An external program failed. `output` is the last part of its output, which the message also includes."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


@contextlib.contextmanager
def shared_with_tools(lock: int | None) -> Iterator[None]:
    """Pass `lock` to each program that `run_tool` starts in this context, so it stays held until they exit."""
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
        raise ToolError(
            f"Failed to {doing}, because {command[0]} could not be started: {error.strerror}. Check that it is "
            "installed and executable."
        ) from error
    if result.returncode != 0:
        output = tail(f"{result.stdout}\n{result.stderr}", 25)
        ending = f"{Path(command[0]).name} exited with status {result.returncode}"
        raise ToolError(f"Failed to {doing}. {ending}. Its output ended with:\n{output}", output)
    return result.stdout


@contextlib.contextmanager
def _with_home(env: Mapping[str, str]) -> Iterator[Mapping[str, str]]:
    """Yield `env`, with a temporary HOME if the user has no home folder. pip and conda fail without one."""
    if (home := in_home(Path.home)) is not None and home.is_dir():
        yield env
        return
    with tempfile.TemporaryDirectory() as folder:
        yield {**env, "HOME": folder}


def tail(text: str, count: int) -> str:
    lines = [line.rstrip() for line in text.splitlines() if line.strip()]
    return "\n".join(f"  {line[:500]}" for line in lines[-count:])
