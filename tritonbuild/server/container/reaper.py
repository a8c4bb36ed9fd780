"""Removes a container and its folder when the process that owns them dies.

It runs as `python -m tritonbuild.server.container.reaper FOLDER OWNER_PID`. If it receives a line on standard
input, it exits without removing anything.
"""

import os
import sys
import threading
from pathlib import Path


def main(folder: Path, owner: int) -> None:
    received: list[bytes] = []
    reader = threading.Thread(target=lambda: received.append(os.read(0, 1)), daemon=True)
    reader.start()
    while reader.is_alive() and os.getppid() == owner:  # A forked copy of the owner keeps the pipe open.
        reader.join(0.2)
    if not any(received):
        from tritonbuild.server.container.engine import connect
        from tritonbuild.server.container.registry import remove_run

        remove_run(connect(), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
