"""Removes a run's container when its owner dies: `python -m … FOLDER OWNER`. A line of input calls it off."""

import os
import sys
import threading
from pathlib import Path


def main(folder: Path, owner: int) -> None:
    told: list[bytes] = []
    reader = threading.Thread(target=lambda: told.append(os.read(0, 1)), daemon=True)
    reader.start()
    while reader.is_alive() and os.getppid() == owner:  # A forked copy of the owner keeps the pipe open.
        reader.join(0.2)
    if not any(told):
        from tritonbuild.server.container.engine import connect
        from tritonbuild.server.container.registry import remove_run

        remove_run(connect(), folder)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
