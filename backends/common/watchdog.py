"""Ends the process of a model whose code hangs, so that the server's supervisor replaces it.

The supervisor sets the limit. Without one the watchdog is off, because nothing would start the process again.
"""

from __future__ import annotations

import faulthandler
import os
import threading
import time

LIMIT_VARIABLE = "TRITONBUILD_HANG_SECONDS"
_BEAT_SECONDS = 0.25


class _Working:
    """A context manager around one call of a model's code. It is cheap enough to use for every request."""

    def __init__(self) -> None:
        self.since: float | None = None

    def __enter__(self) -> None:
        self.since = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        self.since = None


working = _Working()


def start() -> None:
    """Start watching. Call this after the model has loaded, since loading may take longer than the limit."""
    if limit := float(os.environ.get(LIMIT_VARIABLE) or 0):
        threading.Thread(target=_watch, args=(limit,), name="watchdog", daemon=True).start()


def _watch(limit: float) -> None:
    """Keep postponing faulthandler's timer, which prints every thread's traceback and exits with code 1.

    That timer does not need the GIL, so it also ends native code that hangs while it holds the GIL.
    """
    while True:
        since = working.since
        left = limit + _BEAT_SECONDS if since is None else since + limit - time.monotonic()
        faulthandler.dump_traceback_later(max(left, 0.001), exit=True, file=2)
        time.sleep(_BEAT_SECONDS)
