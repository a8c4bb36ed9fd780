"""A pool of HTTP connections that any thread can use.

urllib3 opens each connection, including TLS and proxies, and geventhttpclient parses the responses. Neither
library's full client is suitable: urllib3's adds 45% to the time of a small request, and geventhttpclient's
can be used from only one thread.
"""

import contextlib
import os
import time
import weakref
from collections.abc import Iterator
from typing import Any

from geventhttpclient.response import HTTPParseError, HTTPSocketResponse
from urllib3.connection import HTTPConnection, HTTPException, HTTPSConnection, ProxyConfig
from urllib3.exceptions import HTTPError
from urllib3.util import parse_url

from tritonbuild.client.route import Route
from tritonbuild.client.transport import Address, Deadline

_BLOCK = 1 << 16
# A load balancer picks a replica for each connection. Renewing connections moves a busy client to new replicas, and
# away from one that is shutting down.
MAX_AGE_SECONDS = 5


class Ages:
    """Remembers when each connection was first seen."""

    def __init__(self) -> None:
        self._first_seen: weakref.WeakKeyDictionary[Any, float] = weakref.WeakKeyDictionary()

    def add(self, connection: Any) -> None:
        self._first_seen.setdefault(connection, time.monotonic())

    def is_old(self, connection: Any) -> bool:
        self.add(connection)
        return time.monotonic() - self._first_seen[connection] > MAX_AGE_SECONDS


class _Timed:
    """A connection whose sends and receives time out at the deadline of the current call."""

    def __init__(self, connection: HTTPConnection, deadline: Deadline) -> None:
        self.sock, self.close, self.deadline = connection.sock, connection.close, deadline

    def send(self, data: bytes) -> None:
        self.sock.settimeout(self.deadline.remaining())
        self.sock.sendall(data)

    def recv(self, size: int) -> bytes:
        self.sock.settimeout(self.deadline.remaining())
        return self.sock.recv(size)


class ConnectionPool:
    def __init__(self, address: Address) -> None:
        self._idle: list[HTTPConnection] = []  # `append` and `pop` are atomic.
        self._process, self._ages = os.getpid(), Ages()
        self._address = address
        self._route = route = Route(address)
        self._prefix = (route.origin if route.proxy and not address.secure else "") + address.base_path
        headers = {"Host": address.authority, **route.headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())

    @contextlib.contextmanager
    def request(self, path: str, body: bytes | None, headers: str, deadline: Deadline) -> Iterator[Any]:
        """Send a POST request with `body`, or a GET request if it is None, and yield the response.

        `headers` consists of complete header lines. A request is never retried, because a model may keep state.
        """
        method, length = ("GET", "") if body is None else ("POST", f"Content-Length: {len(body)}\r\n")
        head = f"{method} {self._prefix}{path} HTTP/1.1\r\n{length}{self._headers}{headers}\r\n".encode()
        connection = None
        try:
            connection = self._take() or self._new(deadline)
            if connection.is_closed:
                connection.connect()
                self._ages.add(connection)
            timed: Any = _Timed(connection, deadline)
            for part in (head, body) if body and len(body) > _BLOCK else (head + (body or b""),):
                timed.send(part)
            response = HTTPSocketResponse(timed, _BLOCK)
            yield response
            if not response.should_close():
                self._idle.append(connection)
                connection = None
        except (OSError, HTTPError, HTTPException, HTTPParseError) as error:
            reason = error.__cause__ or error  # urllib3 wraps the system's error.
            if isinstance(reason, TimeoutError):
                raise deadline.expired() from None
            raise self._address.unreachable(reason, self._route.proxy) from error
        finally:
            # A late response could still arrive on this connection, and the next caller must not read it.
            if connection is not None:
                connection.close()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    __del__ = close

    def _take(self) -> HTTPConnection | None:
        if self._process != os.getpid():  # A forked child must not read its parent's responses.
            self.close()
            self._process = os.getpid()
        with contextlib.suppress(IndexError):
            # The server may have closed a connection while it was idle.
            while self._ages.is_old(connection := self._idle.pop()) or not connection.is_connected:
                connection.close()
            return connection
        return None

    def _new(self, deadline: Deadline) -> HTTPConnection:
        route, server = self._route, parse_url(self._route.origin)
        first = route.proxy or server
        host, port = str(first.host).strip("[]"), first.port or (443 if first.scheme == "https" else 80)
        if route.tls is None:
            return HTTPConnection(host, port, timeout=deadline.remaining())
        connection = HTTPSConnection(host, port, timeout=deadline.remaining(), ssl_context=route.tls)
        if route.proxy and self._address.secure:
            connection.proxy_config = ProxyConfig(route.tls, False, None, None)
            connection.set_tunnel(str(server.host), server.port, route.tunnel_headers, str(first.scheme))
        return connection
