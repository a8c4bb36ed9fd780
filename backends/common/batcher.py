"""Works around a race in Triton's dynamic batcher. The ONNX backend has a link to this file."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any


def prevent_stalls(config: dict[str, Any]) -> None:
    """Keep the batcher of a model with a queue policy from sleeping for half a second while requests are waiting.

    An instance that has finished first wakes the batcher, and only then marks itself as free. If the batcher preempts
    it in between, the batcher finds no free instance and goes back to sleep. Linux does not let a waking thread of the
    class SCHED_BATCH preempt another, and gives it the same share of the CPU as before.

    Call this while the model loads. The batcher's thread starts afterwards, and inherits the class from another.
    """
    if not config.get("dynamic_batching", {}).get("default_queue_policy"):
        return
    with contextlib.suppress(OSError):
        for thread in Path(f"/proc/{os.getppid()}/task").iterdir():
            _change_class(int(thread.name), os.SCHED_OTHER, os.SCHED_BATCH)
    _change_class(0, os.SCHED_BATCH, os.SCHED_OTHER)  # This process may have inherited it too.


def _change_class(thread: int, old: int, new: int) -> None:
    with contextlib.suppress(OSError):
        if os.sched_getscheduler(thread) == old:
            os.sched_setscheduler(thread, new, os.sched_param(0))
