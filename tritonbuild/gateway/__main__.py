"""The process that `GatewayProcess` starts.

It reads its settings as one line of JSON, and answers with one line that has its URL or an error. It stops when it
reads a second line, which is the time that running requests get to finish, or when its parent exits.
"""

import contextlib
import io
import json
import os
import sys
import threading
import time

from tritonbuild.errors import TritonBuildError
from tritonbuild.gateway.listener import Listener
from tritonbuild.gateway.settings import Limits, Settings, Triton


def main() -> None:
    parent = os.getppid()
    _yield_to_models()
    job = json.loads(io.FileIO(0, closefd=False).readline())  # Unbuffered, so the next line stays unread.
    settings = Settings(**{**job["settings"], "limits": Limits(**job["settings"]["limits"])})
    try:
        listener = Listener(settings, Triton(**job["triton"]))
    except TritonBuildError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        return

    def stop_when_asked() -> None:
        listener.stop(float(os.read(0, 64) or 0))

    def stop_when_orphaned() -> None:
        """A forked copy of the parent keeps the pipe open, so its end is not always seen there."""
        while os.getppid() == parent:
            time.sleep(0.2)
        listener.stop(0)

    for watch in (stop_when_asked, stop_when_orphaned):
        threading.Thread(target=watch, daemon=True).start()
    print(json.dumps({"url": listener.url}), flush=True)
    listener.run()


def _yield_to_models() -> None:
    """Do not interrupt Triton's busy threads for each request. Handling several at once takes less CPU time."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
            os.nice(3)


if __name__ == "__main__":
    main()
