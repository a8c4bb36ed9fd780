"""The `ps`, `logs` and `stop` commands, for servers in containers."""

from dataclasses import asdict
from typing import Annotated

import typer

from tritonbuild.cli.output import Json, Verbose, print_json


def ps(json: Json = False, verbose: Verbose = False) -> None:
    """List the servers that run in containers, and detached ones that have exited."""
    from tritonbuild.server.container.registry import list_servers

    entries = list_servers()
    if json:
        print_json({"servers": [asdict(entry) for entry in entries]})
        return
    for entry in entries:
        print(
            f"{entry.id}  {entry.url or '-':<22}  {entry.status:<24}  {', '.join(entry.models)} in {entry.repository}"
        )


def logs(id: Annotated[str, typer.Argument(help="From `ps`.")], verbose: Verbose = False) -> None:
    """Print a container's log, also after it has crashed."""
    from tritonbuild.server.container.registry import read_logs

    print(read_logs(id), end="")


def stop(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID]...", help="From `ps`.")] = None,
    all: Annotated[bool, typer.Option("--all", help="Every detached server.")] = False,
    verbose: Verbose = False,
) -> None:
    """Stop servers and remove their containers."""
    if bool(ids) == all:
        raise typer.BadParameter("give ids or --all")
    from tritonbuild.server.container.registry import list_servers, stop_server

    for run in ids or [entry.id for entry in list_servers() if entry.detached]:
        stop_server(run)
        print(run)
