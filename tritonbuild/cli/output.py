"""Printing. Results go to standard output, and progress, warnings and errors go to standard error."""

import contextlib
import json
import logging
import sys
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from tritonbuild.cli.flags import CommandLine

_logger = logging.getLogger("tritonbuild")
_command_line: CommandLine | None = None
_with_keys: Callable[[str], str] = str


def set_command(context: Any) -> None:
    global _command_line
    _command_line = CommandLine(context.command.commands, context.invoked_subcommand)
    use_keys(str)


def use_keys(reword: Callable[[str], str]) -> None:
    """Have messages name the keys of the project file, where they can, instead of flags."""
    global _with_keys
    _with_keys = reword


def with_flags(message: object) -> str:
    """Return a message from the library with the running command's flags in place of Python arguments."""
    return str(message) if _command_line is None else _command_line.reword(_with_keys(str(message)))


def set_verbose(verbose: bool) -> bool:
    if verbose:
        _logger.setLevel(logging.DEBUG)
    return verbose


def is_verbose() -> bool:
    return _logger.level == logging.DEBUG


Verbose = Annotated[
    bool,
    typer.Option(
        "--verbose",
        "-v",
        callback=set_verbose,
        help="Show debug logs, the output of other tools, and tracebacks.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


def stderr(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def prints_unicode() -> bool:
    return (sys.stdout.encoding or "utf-8").lower().startswith("utf")


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=not prints_unicode()), flush=True)


class _Progress(logging.Handler):
    def __init__(self, step: Callable[[str], object], line: Callable[[str], object]) -> None:
        super().__init__()
        self._step, self._line = step, line

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._line(f"warning: {with_flags(record.getMessage())}")
        elif not hasattr(record, "result"):  # Results are logged too, but each command prints its own.
            self._step(with_flags(self.format(record)))


@contextlib.contextmanager
def progress(spinner: bool = True) -> Iterator[None]:
    """Show the library's log as progress. Anything that a model prints meanwhile goes to standard error."""
    stream = sys.stderr

    def line(text: str) -> None:
        print(text, file=stream, flush=True)

    with contextlib.ExitStack() as stack:
        handler = _Progress(line, line)
        if spinner and stream.isatty() and not is_verbose():
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            columns = (SpinnerColumn(), TextColumn("{task.description}", markup=False), TimeElapsedColumn())
            display = stack.enter_context(Progress(*columns, console=Console(file=stream), transient=True))
            task = display.add_task("Starting")
            handler = _Progress(lambda text: display.update(task, description=text), display.console.out)
        if not is_verbose():
            _logger.setLevel(logging.INFO)
        _logger.addHandler(handler)
        _logger.propagate = False
        stack.callback(_logger.removeHandler, handler)
        stack.enter_context(contextlib.redirect_stdout(sys.stderr))
        yield
