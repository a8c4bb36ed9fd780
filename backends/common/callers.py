"""Tells a streaming model whether its caller is still there, and how much of the stream the caller has read.

Triton tells a model neither how far behind a reader is, nor that an HTTP caller or another model has stopped waiting.
A caller on the same machine therefore opens a `Line` beside its request: a Unix socket on which it acknowledges each
chunk, and which it closes when it leaves. Any other caller can only be noticed by its cancellation or its timeout.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import os
import select
import socket
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from . import BadRequest
from .parameters import LINE_KEY, TIMEOUT_KEY

# Starts like Triton's own message for a request that expires in a queue, so that clients treat the two alike.
ABANDONED = "Request timeout expired, or the caller stopped waiting"
_ADDRESS = "\0tritonbuild-{}"  # An abstract address, which leaves no file behind.
_MAX_UNREAD_BYTES = 8_000_000  # Over HTTP, Triton needs up to ten times as much for their JSON.
_MAX_PAUSE_SECONDS = 60
_POLL_SECONDS = 0.1
_CHUNK_OVERHEAD_BYTES = 1000  # What Triton needs for a chunk apart from its data.
_MAX_KEPT_BYTES = 1_000_000_000
_LARGE_BYTES = 100_000_000


class StreamEnded(BadRequest):
    """A stream was ended to protect the server."""

    blames_request = False


class Line:
    """The caller's end. `parameters` go into the request, and are empty where lines are not supported."""

    def __init__(self) -> None:
        self.parameters: dict[str, Any] = {}
        self._listener: socket.socket | None = None
        self._model: socket.socket | None = None
        self._owed = 0
        if _place():
            name = f"{_place()}/{os.urandom(8).hex()}"
            with contextlib.suppress(OSError):
                self._listener = socket.socket(socket.AF_UNIX)
                self._listener.setblocking(False)
                self._listener.bind(_ADDRESS.format(name))
                self._listener.listen(1)
                self.parameters = {LINE_KEY: name}

    def acknowledge(self) -> None:
        """Report that one more chunk has been read. This never blocks."""
        self._owed += 1
        with contextlib.suppress(OSError):
            if self._listener is not None:  # A model connects before its first chunk, or not at all.
                listener, self._listener = self._listener, None
                with listener:
                    self._model = listener.accept()[0]
                self._model.setblocking(False)
            if self._model is not None:
                self._owed -= self._model.send(bytes(self._owed), socket.MSG_NOSIGNAL)

    def close(self) -> None:
        for end in (self._listener, self._model):
            if end is not None:
                end.close()


class Caller:
    """The model's end. `parameters` are those of the request, whose timeout counts from now."""

    def __init__(self, parameters: Mapping[str, Any], is_cancelled: Callable[[], bool]) -> None:
        self._is_cancelled, self._is_gone = is_cancelled, False
        timeout = parameters.get(TIMEOUT_KEY)
        self._deadline = time.monotonic() + timeout / 1e6 if isinstance(timeout, int) else float("inf")
        self._line = self._connect(str(parameters.get(LINE_KEY)))
        self._unread: collections.deque[int] = collections.deque()
        self._unread_bytes = self._acknowledged = self._sent_bytes = self._memory_before = 0

    def has_left(self) -> bool:
        if self._line is not None and not self._is_gone:
            try:
                received = len(self._line.recv(1 << 16))
                self._acknowledged += received
                self._is_gone = not received
            except BlockingIOError:
                pass
            except OSError:
                self._is_gone = True
        return self._is_gone or time.monotonic() > self._deadline or self._is_cancelled()

    def keep_pace(self, chunk_bytes: int) -> None:
        """Record that a chunk was sent, and wait while the caller is far behind."""
        size = chunk_bytes + _CHUNK_OVERHEAD_BYTES
        self._check_memory(size)
        if self._line is None:
            return
        self._unread.append(size)
        self._unread_bytes += size
        latest = time.monotonic() + _MAX_PAUSE_SECONDS
        while self._is_behind() and not self.has_left() and not self._acknowledged:
            if time.monotonic() > latest:
                raise StreamEnded(
                    f"The stream was ended, because its reader took no chunk for {_MAX_PAUSE_SECONDS} seconds while "
                    f"{self._unread_bytes / 1e6:.0f} MB were waiting. Keep reading a stream, or close it"
                )
            waiting = select.poll()
            waiting.register(self._line, select.POLLIN)
            waiting.poll(_POLL_SECONDS * 1000)

    def close(self) -> None:
        if self._line is not None:
            self._line.close()

    def _is_behind(self) -> bool:
        while self._acknowledged and self._unread:
            self._acknowledged -= 1
            self._unread_bytes -= self._unread.popleft()
        return self._unread_bytes > _MAX_UNREAD_BYTES and len(self._unread) > 1

    def _connect(self, name: str) -> socket.socket | None:
        if not _place() or not name.startswith(f"{_place()}/"):
            return None
        line = socket.socket(socket.AF_UNIX)
        line.setblocking(False)
        try:
            line.connect(_ADDRESS.format(name))
        except OSError as error:
            self._is_gone = isinstance(error, ConnectionRefusedError)
            line.close()
            return None
        return line

    def _check_memory(self, size: int) -> None:
        """End a stream that fills Triton's memory. Triton 24.10 keeps even the chunks that gRPC has delivered.

        Either figure can mislead: Triton may reuse memory that an earlier stream has freed, and JSON is larger than
        the tensors. So it is enough that one of them is over the limit, if the other is large too.
        """
        self._sent_bytes += size
        if not self._memory_before and self._sent_bytes > _MAX_UNREAD_BYTES:
            self._memory_before = _triton_memory()
        if self._sent_bytes <= _LARGE_BYTES:
            return
        growth = _triton_memory() - self._memory_before
        if growth > _LARGE_BYTES and max(growth, self._sent_bytes) > _MAX_KEPT_BYTES:
            raise StreamEnded(
                f"The stream was ended after {self._sent_bytes / 1e6:,.0f} MB, because Triton is keeping its chunks "
                "in memory. Ask for less output in one request"
            )


@functools.lru_cache(maxsize=None)
def _place() -> str:
    """Identify the machine and the network namespace, which two processes must share to connect. Empty off Linux."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot}-{Path('/proc/self/ns/net').stat().st_ino}"
    except OSError:
        return ""


def _triton_memory() -> int:
    try:
        return int(Path(f"/proc/{os.getppid()}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    except OSError:
        return 0
