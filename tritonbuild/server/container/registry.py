"""Finds tritonbuild's containers by their labels, in order to list them or remove them and their files."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import docker.errors
from filelock import FileLock, Timeout

from tritonbuild.errors import ServeError
from tritonbuild.host.files import remove_tree
from tritonbuild.server.container.engine import connect

RUN_LABEL = "tritonbuild.run"
ABOUT_LABEL = "tritonbuild.about"
IN_USE = "in-use.lock"  # A lock file in the run's folder, held for as long as the owning process is alive.
RUN_PREFIX = "tritonbuild-"


@dataclass(frozen=True)
class Entry:
    id: str
    status: str
    url: str | None
    image: str
    repository: str
    models: list[str]
    detached: bool


def list_servers() -> list[Entry]:
    entries = []
    with contextlib.closing(connect()) as engine:
        sweep(engine)
        for found in _labeled_containers(engine):
            about = json.loads(found["Labels"][ABOUT_LABEL])
            ports = [p for p in found["Ports"] if p["PrivatePort"] == about["port"] and "PublicPort" in p]
            url = f"http://127.0.0.1:{ports[0]['PublicPort']}" if ports else None
            served = about["repository"], about["models"], about["detached"]
            entries.append(Entry(found["Labels"][RUN_LABEL], found["Status"], url, found["Image"], *served))
    return entries


def read_logs(run: str) -> str:
    with contextlib.closing(connect()) as engine:
        return engine.api.logs(_find(engine, run)["Id"]).decode(errors="replace")


def stop_server(run: str) -> None:
    with contextlib.closing(connect()) as engine:
        found = _find(engine, run)
        engine.api.stop(found["Id"], timeout=2)
        remove_run(engine, Path(json.loads(found["Labels"][ABOUT_LABEL])["folder"]))


def remove_run(engine: Any, folder: Path) -> None:
    """Remove a run's folder and its container, which has the same name as the folder."""
    if folder.name.startswith(RUN_PREFIX):
        with contextlib.suppress(docker.errors.APIError):  # It is already removed or being removed.
            engine.api.remove_container(folder.name, force=True, v=True)
        remove_tree(folder)


def sweep(engine: Any) -> None:
    """Remove containers whose owning process on this machine has died, along with its reaper process."""
    for found in _labeled_containers(engine):
        about = json.loads(found["Labels"][ABOUT_LABEL])
        folder = Path(about["folder"])
        with contextlib.suppress(Timeout, OSError):
            if not about["detached"] and folder.is_dir():
                with FileLock(folder / IN_USE, timeout=0):
                    remove_run(engine, folder)


def _labeled_containers(engine: Any) -> list[dict[str, Any]]:
    return engine.api.containers(all=True, filters={"label": RUN_LABEL})


def _find(engine: Any, run: str) -> dict[str, Any]:
    matches = [
        found for found in _labeled_containers(engine) if run and found["Labels"][RUN_LABEL].startswith(run)
    ]
    if not matches:
        raise ServeError(
            f"No server has the ID '{run}'. Run `tritonbuild ps` to list the servers and their IDs."
        )
    if len(matches) > 1:
        raise ServeError(
            f"More than one server has an ID that starts with '{run}'. Use the full ID from `tritonbuild ps`."
        )
    return matches[0]
