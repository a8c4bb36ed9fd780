"""Keeping a running server in step with its repository.

Triton itself polls its view, and swaps a model only once the new one has loaded. This keeps that view current.
"""

import contextlib
import logging
import os
import threading
from collections.abc import Callable
from pathlib import Path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import locked_folder
from tritonbuild.server.readiness import load_failures
from tritonbuild.server.runtime import Launch, Running

logger = logging.getLogger(__name__)

FLAGS = ("--model-control-mode=poll", "--repository-poll-secs=1")
_SECONDS = 0.25
State = dict[str, frozenset[tuple[str, int, int, int]]]


def state_of(repository: Path) -> State:
    """For each model, what changes when one of its files does."""
    with contextlib.suppress(OSError):
        return {model.name: _files(model) for model in repository.iterdir() if model.is_dir()}
    return {}


class Watcher:
    def __init__(
        self, running: Running, repository: Path, seen: State, read: Callable[[], Launch], models: list[str]
    ) -> None:
        """`read` checks the repository as it is now. `models` is kept current."""
        self._running, self._repository, self._read, self._models = running, repository, read, models
        self._seen = self._served = seen
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._watch, name="tritonbuild-watcher", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(1)  # It may be waiting for a build's lock.

    def _watch(self) -> None:
        logged = 0
        while not self._stopping.wait(_SECONDS):
            if state_of(self._repository) != self._seen:
                try:
                    self._refresh()
                except (TritonBuildError, OSError) as error:
                    logger.warning("The repository has changed, and cannot be served as it is. %s", error)
            fresh = self._running.logs(logged).rpartition(b"\n")[0]
            logged += len(fresh)
            for failure in load_failures(fresh.decode(errors="replace")):
                logger.warning("Triton %s", failure)

    def _refresh(self) -> None:
        with locked_folder(self._repository):  # A build holds this until all of its models are in place.
            self._seen = state_of(self._repository)
            launch = self._read()
            changed = [
                n for n in launch.configs if n not in self._models or self._seen.get(n) != self._served.get(n)
            ]
            if not self._stopping.is_set():
                self._running.refresh(launch, changed)
        self._served, self._models[:] = self._seen, launch.configs
        if changed:
            logger.info("Loading %s anew", ", ".join(changed))


def _files(model: Path) -> frozenset[tuple[str, int, int, int]]:
    found = set()
    for folder, folders, names in os.walk(model):
        folders[:] = [name for name in folders if name != "__pycache__"]
        for path in (Path(folder, name) for name in names):
            with contextlib.suppress(OSError):
                status = path.stat()
                found.add((str(path), status.st_ino, status.st_size, status.st_mtime_ns))
    return frozenset(found)
