"""The command line. Each command is a thin wrapper around the Python API, which it imports only when it runs."""

import io
import sys

import typer

from tritonbuild import __version__
from tritonbuild.cli import (
    building,
    calling,
    checking,
    containerizing,
    containers,
    deploying,
    diffing,
    gateway,
    inspecting,
    measuring,
    project,
    serving,
    signing,
)
from tritonbuild.cli.output import Verbose, is_verbose, prints_unicode, set_command, stderr, with_flags
from tritonbuild.cli.repeats import Command
from tritonbuild.errors import TritonBuildError

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None
)
for command in (
    project.init,
    *(building.build, serving.serve, gateway.gateway, calling.predict, inspecting.inspect, checking.check),
    diffing.diff,
    *(signing.sign, signing.verify),
    *(measuring.bench, measuring.tune, containers.ps, containers.logs, containers.stop),
    containerizing.containerize,
    *(deploying.package, deploying.deploy, deploying.register, deploying.rollback, deploying.delete),
    inspecting.doctor,
):
    app.command(cls=Command)(command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"tritonbuild {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: bool = typer.Option(
        False, "--version", callback=_print_version, is_eager=True, help="Print the version and exit."
    ),
    verbose: Verbose = False,
) -> None:
    """Build, check, serve and deploy models for NVIDIA Triton Inference Server.

    Run `tritonbuild COMMAND --help` for a command's options and examples.
    """
    set_command(context)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and not prints_unicode():
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="tritonbuild")
    except (TritonBuildError, OSError) as error:
        if is_verbose():
            raise
        stderr(f"error: {with_flags(error)}")
        sys.exit(1)
