"""Manages one Triton container, from its creation to its removal."""

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import docker.errors
import docker.types
from filelock import FileLock

from tritonbuild.errors import ServeError
from tritonbuild.host.cache import cached
from tritonbuild.server.container import reaper
from tritonbuild.server.container.engine import ensure_image
from tritonbuild.server.container.registry import (
    ABOUT_LABEL,
    IN_USE,
    RUN_LABEL,
    RUN_PREFIX,
    remove_run,
    sweep,
)
from tritonbuild.server.runtime import Launch, Ports
from tritonbuild.server.view import cpu_advice

# The exit code of a killed container. It is also used for a removed container, which has no exit code.
_KILLED = 137
_NO_GPU_DRIVER = "could not select device driver"
_OTHER_PORT = "Choose another port, or leave the port unset to use a free one."
_FIXES = {
    _NO_GPU_DRIVER: "Install the NVIDIA Container Toolkit, so that Docker can use the GPU.",
    "address already in use": _OTHER_PORT,
    "port is already allocated": _OTHER_PORT,
    "bind source path does not exist": "Use a Docker engine on this machine, and allow it to share that path.",
    "executable file not found": "Check that the image is a Triton image.",
}


@dataclass(frozen=True)
class Blueprint:
    """The settings to create a container with.

    Attributes:
        mounts: Maps each path in the container to a path on this machine. All mounts are read-only.
        ports: The HTTP, gRPC and metrics ports inside the container, with 0 for a port that it does not have.
        gpus: The IDs of the GPUs that the container can use.
    """

    image: str
    command: Sequence[str]
    environment: Mapping[str, str]
    mounts: Mapping[str, Path]
    ports: Ports
    shared_memory: int
    gpus: Sequence[int] = field(default_factory=tuple)


class Container:
    """A running container. It owns the Docker client `engine` and closes it.

    Until `release` is called, a reaper process removes the container if this process dies.
    """

    def __init__(self, engine: Any, launch: Launch | None, plan: Callable[[Path], Blueprint]) -> None:
        """`plan` receives a private folder for the files that it mounts. The folder is removed with the container.

        `launch` is None for a container that runs a one-off job instead of a server.
        """
        self._engine = engine
        self._lock = threading.Lock()
        self._owner = os.getpid()
        self._last: tuple[int, bytes] | None = None
        sweep(engine)
        # The cache is in the user's home folder, which Docker Desktop shares with its virtual machine.
        self._folder = Path(tempfile.mkdtemp(prefix=RUN_PREFIX, dir=cached("runs", lambda folder: None)))
        self.id: str | None = self._folder.name.removeprefix(RUN_PREFIX)
        self._in_use = FileLock(self._folder / IN_USE, thread_local=False)
        self._in_use.acquire()
        self._reaper = subprocess.Popen(
            [sys.executable, "-m", reaper.__name__, str(self._folder), str(self._owner)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
            start_new_session=True,
        )
        try:
            self.ports = self._start(plan(self._folder), launch)
        except BaseException:
            self._remove()
            raise

    def exit_code(self) -> int | None:
        if self._last is not None:
            return self._last[0]
        try:
            state = self._engine.api.inspect_container(self._folder.name)["State"]
        except (docker.errors.NotFound, OSError):
            return _KILLED
        return None if state["Running"] else state["ExitCode"]

    def logs(self, start: int = 0) -> bytes:
        if self._last is not None:
            return self._last[1][start:]
        try:
            return self._engine.api.logs(self._folder.name)[start:]
        except (docker.errors.APIError, OSError):
            return b""

    def fetch(self, path: str, destination: Path) -> bool:
        """Copy a file out of the container, which may have exited. Return False if there is no such file."""
        try:
            chunks, _ = self._engine.api.get_archive(self._folder.name, path)
        except docker.errors.NotFound:
            return False
        with tempfile.TemporaryFile(dir=destination.parent) as packed:
            packed.writelines(chunks)
            packed.seek(0)
            with tarfile.open(fileobj=packed) as archive:
                member = archive.next()
                if member is None or not member.isfile() or (content := archive.extractfile(member)) is None:
                    return False
                with destination.open("wb") as file:
                    shutil.copyfileobj(content, file)
        return True

    def stop(self, grace: float) -> None:
        with self._lock:
            if self._last is None and self._owner == os.getpid():
                code = self.exit_code()
                with contextlib.suppress(docker.errors.APIError, OSError):
                    self._engine.api.stop(self._folder.name, timeout=math.floor(grace))
                self._last = (code or 0, self.logs())
                self._remove()

    def refresh(self, launch: Launch, changed: Sequence[str]) -> None:
        raise NotImplementedError("Only a container that runs tritonserver directly can be watched.")

    def release(self) -> None:
        """Let the container outlive this process."""
        if self._reaper.returncode is None:
            self._reaper.communicate(b"\n")
        self._in_use.release()

    def _remove(self) -> None:
        with contextlib.suppress(OSError):  # The Docker engine has stopped, and so has the container.
            remove_run(self._engine, self._folder)
        self.release()
        self._engine.close()

    def _start(self, blueprint: Blueprint, launch: Launch | None) -> Ports:
        about = {
            "folder": str(self._folder),
            "repository": str(launch.repository.path) if launch else "",
            "models": list(launch.configs) if launch else [],
            "port": blueprint.ports.http,
            "detached": launch is not None and launch.detach,
        }
        wanted = launch.ports if launch else Ports(0, 0, 0)
        published = {own: asked for own, asked in zip(blueprint.ports, wanted, strict=True) if own}
        gpus = docker.types.DeviceRequest(device_ids=list(map(str, blueprint.gpus)), capabilities=[["gpu"]])
        try:
            ensure_image(self._engine, blueprint.image)
            container = self._engine.containers.create(
                blueprint.image,
                list(blueprint.command),
                name=self._folder.name,
                labels={RUN_LABEL: self.id, ABOUT_LABEL: json.dumps(about)},
                # NVIDIA's images get every GPU if NVIDIA's container runtime is Docker's default.
                environment={
                    **({} if blueprint.gpus else {"NVIDIA_VISIBLE_DEVICES": "void"}),
                    **blueprint.environment,
                },
                mounts=[
                    docker.types.Mount(at, str(path.resolve()), "bind", True)
                    for at, path in blueprint.mounts.items()
                ],
                ports={f"{own}/tcp": ("127.0.0.1", asked or None) for own, asked in published.items()},
                shm_size=blueprint.shared_memory,
                device_requests=[gpus] if blueprint.gpus else None,
                detach=True,
            )
            container.start()
            container.reload()
        except docker.errors.APIError as error:
            raise ServeError(
                f"Docker could not start the image {blueprint.image}: {_with_advice(str(error.explanation), launch)}"
            ) from error
        # A container that has already exited has no ports. `wait_until_ready` reports why it exited.
        bound = [container.ports.get(f"{own}/tcp") or [{"HostPort": 0}] for own in blueprint.ports]
        return Ports(*(int(bindings[0]["HostPort"]) for bindings in bound))


def _with_advice(message: str, launch: Launch | None) -> str:
    """Add advice to a Docker error. Docker has no error codes, so the cause is detected from the text."""
    advice = next((fix for text, fix in _FIXES.items() if text in message), None)
    if launch is not None and _NO_GPU_DRIVER in message:
        advice = f"{advice} {cpu_advice(launch)}"
    return f"{message}. {advice}" if advice else message
