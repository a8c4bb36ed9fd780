"""Keeps the state of the sequences that Triton's sequence batcher sends. The ONNX backend has a link to this file."""

from __future__ import annotations

import collections
import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

_START, _END = 1, 2  # The bits of TRITONSERVER_RequestFlag.
_MIN_GRACE_SECONDS = 60


class Position(NamedTuple):
    """A request's place in its sequence."""

    id: int | str
    start: bool
    end: bool


class Sequence(NamedTuple):
    """What a hook receives as `sequence`. All requests of one sequence have the same `state` dict."""

    id: int | str
    start: bool
    end: bool
    state: dict[Any, Any]


class Sequences:
    """The state of the open sequences in one model instance.

    Triton does not tell a model when it ends an idle sequence, so the state is dropped by time. That happens well after
    Triton's own limit, because a request that Triton accepted in time may still be in its queue.
    """

    def __init__(self, idle_seconds: float = math.inf, clock: Callable[[], float] = time.monotonic) -> None:
        self._keep_seconds = idle_seconds + max(idle_seconds, _MIN_GRACE_SECONDS)
        self._clock = clock
        self._open: collections.OrderedDict[int | str, tuple[float, dict[Any, Any]]] = (
            collections.OrderedDict()
        )

    def enter(self, position: Position) -> Sequence:
        """Return the sequence for a request. As in Triton, a request starts or ends it even if that request fails."""
        now, previous = self._clock(), self._open.pop(position.id, None)
        while self._open and next(iter(self._open.values()))[0] < now - self._keep_seconds:
            self._open.popitem(last=False)
        if previous is None and not position.start:
            raise LookupError(
                f"Sequence {position.id!r} was not started, has ended or was idle for too long. Start it with the "
                "request parameter `sequence_start`"
            )
        state = {} if previous is None or position.start else previous[1]
        if not position.end:
            self._open[position.id] = now, state
        return Sequence(*position, state)


def sequences_for(config: dict[str, Any]) -> Sequences:
    """`config` is the one that Triton passes to a model, in which it has filled in the default idle time."""
    return Sequences(int(config.get("sequence_batching", {}).get("max_sequence_idle_microseconds", 0)) / 1e6)


def position_of(request: Any) -> Position:
    """A warmup request has the ID 0, which no caller can use. It counts as a whole sequence."""
    number, flags = request.correlation_id(), request.flags()
    return Position(number, bool(flags & _START), bool(flags & _END)) if number else Position(0, True, True)


def is_filler(request: Any) -> bool:
    """Whether the `direct` strategy made up this request to fill an idle batch slot. Its inputs are garbage."""
    return not request.correlation_id() and not request.requested_output_names()
