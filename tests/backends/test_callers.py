"""Tests the limits on a stream that its reader does not keep up with. tests/system/test_overload.py uses Triton."""

import contextlib
import itertools

import pytest
from naming import naming

from tritonbuild._backends.common import callers
from tritonbuild._backends.common.callers import Caller, Line, StreamEnded
from tritonbuild._backends.common.parameters import LINE_KEY, TIMEOUT_KEY

pytestmark = pytest.mark.fast


@pytest.fixture
def ends():
    with contextlib.closing(Line()) as line, contextlib.closing(Caller(line.parameters, bool)) as caller:
        yield line, caller


def test_a_reader_that_pauses_for_too_long_loses_its_stream(ends, monkeypatch):
    monkeypatch.setattr(callers, "_MAX_PAUSE_SECONDS", 0.2)
    line, caller = ends
    caller.keep_pace(40_000_000)  # A single chunk may exceed the limit.
    line.acknowledge()
    caller.keep_pace(40_000_000)
    with pytest.raises(StreamEnded, match=naming("0.2", "80 MB")):
        caller.keep_pace(40_000_000)


def test_acknowledgements_that_did_not_fit_into_the_socket_are_sent_later(ends, monkeypatch):
    monkeypatch.setattr(callers, "_MAX_PAUSE_SECONDS", 0)
    line, caller = ends
    for _ in range(3):
        for _ in range(5000):
            caller.keep_pace(1)
        for _ in range(5000):
            line.acknowledge()
        assert not caller.has_left()
        line.acknowledge()


def test_a_line_from_another_machine_is_ignored():
    assert not Caller({LINE_KEY: "elsewhere/1", TIMEOUT_KEY: "soon"}, bool).has_left()


def test_a_caller_that_closed_its_line_early_has_left():
    line = Line()
    line.close()
    assert Caller(line.parameters, bool).has_left()


@pytest.mark.parametrize(("growth", "chunks"), [(0, 50), (20_000_000, 9), (400_000_000, 2)])
def test_a_huge_stream_is_ended_only_if_triton_keeps_it(monkeypatch, growth, chunks):
    monkeypatch.setattr(callers, "_triton_memory", itertools.count(1, growth).__next__)
    caller, sent = Caller({}, bool), 0
    with contextlib.suppress(StreamEnded):
        while sent < 50:
            caller.keep_pace(100_000_000)
            sent += 1
    assert sent == chunks
