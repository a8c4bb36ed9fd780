"""The `ps`, `logs` and `stop` commands, for servers in containers."""

from dataclasses import asdict
from typing import Annotated

import typer

from tritonbuild.cli.output import Json, Verbose, print_json


def ps(json: Json = False, verbose: Verbose = False) -> None:
    """List the servers that are running in containers.

    Detached servers that have exited are listed too, until you remove them with `tritonbuild stop`.
    """
    from tritonbuild.server.container.registry import list_servers

    entries = list_servers()
    if json:
        print_json({"servers": [asdict(entry) for entry in entries]})
        return
    for entry in entries:
        print(
            f"{entry.id}  {entry.url or '-':<22}  {entry.status:<24}  {', '.join(entry.models)} in {entry.repository}"
        )


def logs(
    id: Annotated[str, typer.Argument(metavar="ID", help="The server's id, as shown by `tritonbuild ps`.")],
    verbose: Verbose = False,
) -> None:
    """Print the log of a server in a container, even after a crash."""
    from tritonbuild.server.container.registry import read_logs

    print(read_logs(id), end="")


def stop(
    ids: Annotated[
        list[str] | None,
        typer.Argument(metavar="ID...", help="The servers' ids, as shown by `tritonbuild ps`."),
    ] = None,
    all: Annotated[bool, typer.Option("--all", help="Stop all detached servers.")] = False,
    verbose: Verbose = False,
) -> None:
    """Stop servers and remove their containers."""
    if bool(ids) == all:
        raise typer.BadParameter("Pass either server ids from `tritonbuild ps` or --all.")
    from tritonbuild.server.container.registry import list_servers, stop_server

    for run in ids or [entry.id for entry in list_servers() if entry.detached]:
        stop_server(run)
        print(run)
