"""Runs a baseline server as a process that can be paused."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import psutil
import urllib3


@dataclass(frozen=True)
class Rival:
    """A running server. It is paused outside its turns, because it may poll, which takes CPU time from the others."""

    call: Callable[[Any], Any]
    processes: list[psutil.Process]

    def pause(self) -> None:
        for process in self.processes:
            process.suspend()

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        for process in self.processes:
            process.resume()
        time.sleep(0.3)  # Let it close the connections that timed out while it was paused.
        yield
        self.pause()


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return int(free.getsockname()[1])


@contextlib.contextmanager
def running(
    command: Sequence[Any], port: int, call: Callable[[Any], Any], env: Mapping[str, str] | None = None
) -> Iterator[Rival]:
    """Start a server, wait until its /health route answers, and pause it."""
    process = psutil.Popen(command, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        while not _is_healthy(port):
            if process.poll() is not None:
                raise RuntimeError(f"This server did not start: {' '.join(map(str, command))}")
            time.sleep(0.5)
        rival = Rival(call, [process, *process.children(recursive=True)])
        rival.pause()
        yield rival
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            for member in (*process.children(recursive=True), process):
                with contextlib.suppress(psutil.NoSuchProcess):
                    member.kill()
        process.wait()


def _is_healthy(port: int) -> bool:
    try:
        return urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=False).status == 200
    except urllib3.exceptions.HTTPError:
        return False
