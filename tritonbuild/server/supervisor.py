"""Runs Triton for as long as its parent wants it, and leaves nothing behind.

A script of its own, so that it outlives a parent that is killed: `python supervisor.py`, with one line
of JSON on standard input. The end of that input, or of the parent, stops the server. Standard library only.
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
    """Finds the folder that the Python backend makes in /tmp, which a killed Triton leaves behind.

    Its name is random and never logged, but it exists by the time of our first shared memory region. If
    it is then the only new one, it is ours. Where two servers start at once, neither claims one.
    """

    def __init__(self, region_prefix: str) -> None:
        self.ours: set[Path] = set()
        self._regions = f"{region_prefix}*"
        self._before: set[Path] | None = self._list()

    def watch(self) -> None:
        if self._before is not None and any(Path("/dev/shm").glob(self._regions)):
            new, self._before = self._list() - self._before, None
            self.ours = new if len(new) == 1 else set()

    @staticmethod
    def _list() -> set[Path]:
        return set(Path("/tmp").glob("python_env_*"))


def main() -> int:
    job = json.loads(io.FileIO(0, closefd=False).readline())  # Unbuffered, to leave the next line unread.
    libc = ctypes.CDLL(None)
    libc.prctl(_SET_CHILD_SUBREAPER, 1)  # Orphaned stubs become our children, so that we can wait for them.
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
    # A forked copy of the parent keeps the pipe open, so watch the parent too.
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
    for folder in (job["folder"], *scratch.ours):
        shutil.rmtree(folder, ignore_errors=True)
    return (code if code >= 0 else 128 - code) if ended_by_itself else 0


def _end_descendants() -> None:
    """Kill and collect what is left, such as a process that a model started in a session of its own."""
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
