"""The order in which batches of text generation start and take turns. A stub takes the engine's place."""

import queue
import threading

import pytest

from tritonbuild._backends.generation.parameters import Decoding
from tritonbuild._backends.generation.rows import Row
from tritonbuild._backends.generation.scheduler import Scheduler

pytestmark = pytest.mark.fast


class Engine:
    """Generates nothing until `finish` is called, so that a test can first put the scheduler into a known state."""

    def __init__(self, max_rows=32):
        self.scheduler = Scheduler(lambda rows: [rows], self._run, max_rows)
        self.started, self.tokens = queue.Queue(), []
        self._go, self._other_threads = threading.Event(), set(threading.enumerate())

    def submit(self, name, limit, generated=0, is_abandoned=False):
        row = Row(name, [1], Decoding(), limit, (), lambda tokens: "", ())
        row.generated, row.is_abandoned = generated, lambda: is_abandoned
        self.scheduler.submit({row: name})

    def finish(self):
        """Let all rows run to their end, and return the batches in alphabetical order."""
        self._go.set()
        while threads := set(threading.enumerate()) - self._other_threads:
            for thread in threads:
                if thread.is_alive():  # It is listed a moment before it starts.
                    thread.join()
        return sorted(self.started.queue)

    def _run(self, requests, pause):
        self.started.put("".join(requests.values()))
        self._go.wait(60)
        pause()
        while rows := [row for row in requests if not row.is_done]:
            for row in rows:
                self.tokens.append(row.prompt)
                row.add(1)
            pause()


def test_rows_wait_for_a_batch_that_ends_soon_and_start_together():
    engine = Engine()
    for name in "abcd":
        engine.submit(name, 64)
    assert engine.finish() == ["a", "bcd"]
    assert engine.tokens[:64] == ["a"] * 64


def test_only_short_rows_pass_a_new_batch():
    engine = Engine()
    for name, limit in {"a": 100, "b": 100, "c": 8, "d": 100}.items():
        engine.submit(name, limit)
    assert engine.finish() == ["a", "bd", "c"]


def test_long_batches_leave_a_place_for_a_short_row():
    engine = Engine()
    for name in "abcde":
        engine.submit(name, 1000, generated=500)
    engine.submit("f", 8)
    assert sorted(engine.started.get(timeout=60) for _ in range(4)) == ["a", "b", "c", "f"]
    assert engine.finish() == ["de"]


@pytest.mark.parametrize(("max_rows", "expected"), [(0, ["a", "b", "c", "d"]), (2, ["a", "bc", "d"])])
def test_the_maximum_batch_size_applies(max_rows, expected):
    engine = Engine(max_rows)
    for name in "abcd":
        engine.submit(name, 4)
    assert engine.finish() == expected


def test_a_row_that_is_abandoned_while_it_waits_never_starts():
    engine = Engine()
    engine.submit("a", 4)
    engine.submit("b", 4, is_abandoned=True)
    assert engine.finish() == ["a"]
