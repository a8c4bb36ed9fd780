"""Runs Triton until the parent process stops it or exits, and then removes everything that Triton left.

This is a separate script so that it can still clean up after the parent is killed. It runs as
`python supervisor.py` and reads one line of JSON from standard input. The server stops when that input
closes or the parent exits. This file may import only the standard library.
"""

import contextlib
import ctypes
import io
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36


class _BackendScratch:
    """Finds the folder that Triton's Python backend creates in /tmp and does not remove when it is killed.

    The folder's name is random and never logged, but the folder exists by the time this server creates its
    first shared memory region. If it is the only new folder at that time, it belongs to this server. If two
    servers start at the same time, neither claims a folder.
    """

    def __init__(self, region_prefix: str) -> None:
        self.owned: set[Path] = set()
        self._regions = f"{region_prefix}*"
        self._before: set[Path] | None = self._list()

    def watch(self) -> None:
        if self._before is not None and any(Path("/dev/shm").glob(self._regions)):
            new, self._before = self._list() - self._before, None
            self.owned = new if len(new) == 1 else set()

    @staticmethod
    def _list() -> set[Path]:
        return set(Path("/tmp").glob("python_env_*"))


def main() -> int:
    job = json.loads(io.FileIO(0, closefd=False).readline())  # Unbuffered, so the next line stays unread.
    libc = ctypes.CDLL(None)
    # Adopt orphaned Python backend stubs, so that this process can wait for them.
    libc.prctl(_SET_CHILD_SUBREAPER, 1)
    stopping: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda number, frame: stopping.append(number))
    scratch = _BackendScratch(job["shared_memory_prefix"])
    server = subprocess.Popen(
        job["command"],
        stdin=subprocess.DEVNULL,
        start_new_session=True,
        preexec_fn=lambda: libc.prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL),
    )
    grace = job["grace"]
    # A forked copy of the parent keeps the pipe open, so also check that the parent is alive.
    while server.poll() is None and os.getppid() == job["parent"] and not stopping:
        scratch.watch()
        if select.select([0], [], [], 0.05)[0]:
            grace = float(os.read(0, 64) or grace)
            break
    ended_by_itself = server.poll() is not None
    server.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        server.wait(grace)
    with contextlib.suppress(ProcessLookupError):
        os.killpg(server.pid, signal.SIGKILL)
    code = server.wait()
    _end_descendants()
    for region in Path("/dev/shm").glob(f"{job['shared_memory_prefix']}*"):
        region.unlink(missing_ok=True)
    for folder in (job["folder"], *scratch.owned):
        shutil.rmtree(folder, ignore_errors=True)
    return (code if code >= 0 else 128 - code) if ended_by_itself else 0


def _end_descendants() -> None:
    """Kill and reap any remaining processes, such as one that a model started in a new session."""
    children = Path(f"/proc/self/task/{os.getpid()}/children")
    deadline = time.monotonic() + 10
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            if os.waitpid(-1, os.WNOHANG)[0] == 0:
                with contextlib.suppress(OSError):
                    for child in children.read_text().split():
                        os.kill(int(child), signal.SIGKILL)
                time.sleep(0.005)


if __name__ == "__main__":
    sys.exit(main())
