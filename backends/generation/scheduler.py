"""Decides when waiting rows start as a batch, and lets the running batches take turns token by token.

Neither CTranslate2 nor transformers can add a row to a running batch, so a row can only pass a long batch by running
beside it. That has a price, because two batches take much longer than one batch with the same rows. A row therefore
waits if the running batches will soon end, and then starts together with the others that have arrived.
"""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from .rows import Row

# The number of batches that can run side by side. The last place is kept for short rows.
MAX_BATCHES = 4
_MAX_WAITING_ROWS = 32
# A row is short if each running batch has this many times the row's limit still to generate.
_SHORT_RATIO = 2
# A row with a high limit may still end early. So any row can pass a batch that has generated the first number of
# tokens and has the second number left.
_LONG_DONE, _LONG_LEFT = 128, 256
_SWEEP_SECONDS = 0.2
# The longest wait for callers to return after a batch: in seconds, and as a share of the time that the batch took.
_RETURN_SECONDS, _RETURN_SHARE = 0.05, 0.05
_BURST_SECONDS = 0.015  # The wait for the rest of a burst, after several requests have arrived together.


@dataclass(eq=False)
class _Batch:
    requests: dict[Row, Any]
    seconds: float = 0.0  # The length of its turns so far, which decides who has the next one.

    def tokens_left(self) -> int:
        return max((row.limit - row.generated for row in self.requests if not row.is_done), default=0)

    def last_rows(self) -> int:
        """Return the number of rows that were still generating at the end."""
        lengths = [row.generated for row in self.requests]
        return lengths.count(max(lengths))

    def is_long(self) -> bool:
        return max(row.generated for row in self.requests) >= _LONG_DONE and self.tokens_left() >= _LONG_LEFT


class Scheduler:
    """Runs each batch in a thread of its own. The threads are not daemons, so Python waits for them when it exits.

    Args:
        batches: Groups rows that can be generated together.
        run: Generates a batch, given as each row's request, and reports its own errors. Its second argument is the
            `pause` function that `Generator` describes.
        max_rows: The most rows in a batch. If it is 0, rows of different requests are never combined.
    """

    def __init__(
        self,
        batches: Callable[[list[Row]], Iterable[list[Row]]],
        run: Callable[[dict[Row, Any], Callable[[], None]], None],
        max_rows: int,
    ) -> None:
        self._batches, self._run, self._max_rows = batches, run, max_rows
        self._changed = threading.Condition()
        self._waiting: dict[Row, Any] = {}
        self._expected = 0
        self._running: list[_Batch] = []
        self._taking_turns: list[_Batch] = []
        self._computing: _Batch | None = None
        self._turn_started = self._swept = 0.0

    def submit(self, requests: dict[Row, Any]) -> None:
        """Accept rows, each with its request. Return once there is room for more, so Triton keeps the backlog."""
        with self._changed:
            if len(set(requests.values())) > 1 and not self._running and not self._expected:
                self._gather(_MAX_WAITING_ROWS, _BURST_SECONDS)
            self._waiting.update(requests)
            self._start_batches()
            self._changed.wait_for(lambda: len(self._waiting) < _MAX_WAITING_ROWS)

    def _start_batches(self) -> None:
        if len(self._waiting) < self._expected:
            return
        self._expected = 0
        while self._waiting and (ready := self._ready_rows()):
            first = ready[0]
            if self._max_rows:
                ready = ready[: self._max_rows]
            else:
                ready = [row for row in ready if self._waiting[row] is self._waiting[first]]
            rows = next(rows for rows in self._batches(ready) if first in rows)
            batch = _Batch({row: self._waiting[row] for row in rows})
            threading.Thread(target=self._work, args=(batch,), daemon=False).start()
            self._running.append(batch)
            for row in rows:
                del self._waiting[row]
            self._changed.notify_all()

    def _ready_rows(self) -> list[Row]:
        """Return the waiting rows that no running batch holds back, oldest first."""
        free = MAX_BATCHES - len(self._running)
        ahead = [batch for batch in self._running if free == 1 or not batch.is_long()]
        left = min((batch.tokens_left() for batch in ahead), default=math.inf)
        return [row for row in self._waiting if free and row.limit * _SHORT_RATIO <= left]

    def _work(self, batch: _Batch) -> None:
        started = time.monotonic()
        try:
            self._run(batch.requests, lambda: self._pause(batch))
        finally:
            with self._changed:
                if batch in self._taking_turns:
                    self._taking_turns.remove(batch)
                    self._pass_turn()
                self._running.remove(batch)
                if not self._running:  # The callers that were just answered often send more.
                    seconds = min(_RETURN_SECONDS, _RETURN_SHARE * (time.monotonic() - started))
                    self._gather(len(self._waiting) + batch.last_rows(), seconds)
                self._start_batches()

    def _gather(self, rows: int, seconds: float) -> None:
        """Start nothing until this many rows wait or the time is up, so that early rows do not get a batch alone."""

        def give_up() -> None:
            with self._changed:
                self._expected = 0
                self._start_batches()

        threading.Timer(seconds, give_up).start()
        self._expected = min(rows, _MAX_WAITING_ROWS)

    def _pause(self, batch: _Batch) -> None:
        """Wait for the batch's next turn. Only one batch computes at a time, so they do not fight for the cores."""
        with self._changed:
            self._drop_abandoned()
            self._start_batches()
            if batch not in self._taking_turns:
                batch.seconds = min((other.seconds for other in self._taking_turns), default=0.0)
                self._taking_turns.insert(0, batch)
            if self._computing in (batch, None):
                self._pass_turn()
            self._changed.wait_for(lambda: self._computing is batch)

    def _pass_turn(self) -> None:
        """Give the turn to the batch that has had the least time, so that a large batch does not slow a small one."""
        now, previous = time.monotonic(), self._computing
        if previous is not None:
            previous.seconds += now - self._turn_started
        self._computing = min(self._taking_turns, key=lambda batch: batch.seconds, default=None)
        self._turn_started = now
        if self._computing is not previous:
            self._changed.notify_all()

    def _drop_abandoned(self) -> None:
        """Asking Triton about every waiting row is too slow to do at every token."""
        if self._waiting and time.monotonic() > self._swept + _SWEEP_SECONDS:
            self._waiting = {row: request for row, request in self._waiting.items() if not row.is_abandoned()}
            self._swept = time.monotonic()
            self._changed.notify_all()
