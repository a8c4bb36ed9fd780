"""Runs the embedded Triton until the parent process stops it or exits, and then removes the run's folder.

This is a separate script so that it can still clean up after the parent is killed. It runs as
`python supervisor.py` and reads one line of JSON from standard input. The server stops when that input
closes or the parent exits. This file may import only the standard library and health.py.
"""

import io
import json
import os
import select
import shutil
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING or __package__:
    from tritonbuild.server import health
else:
    import health


def main() -> int:
    job = json.loads(io.FileIO(0, closefd=False).readline())  # Unbuffered, so the next line stays unread.

    def has_input() -> bool:
        return bool(select.select([0], [], [], 0)[0])

    try:
        return health.supervise(
            job["command"],
            http_port=job["http_port"],
            grace=lambda: float((has_input() and os.read(0, 64)) or job["grace"]),
            # A forked copy of the parent keeps the pipe open, so also check that the parent is alive.
            keep_going=lambda: os.getppid() == job["parent"] and not has_input(),
        )
    finally:
        shutil.rmtree(job["folder"], ignore_errors=True)


if __name__ == "__main__":
    sys.exit(main())
