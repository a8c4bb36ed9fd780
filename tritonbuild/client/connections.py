"""A pool of HTTP connections that any thread can use.

tritonclient's own connection belongs to one thread and has one fixed timeout, and `http.client` takes a
third longer than it over a small request. So answers are read with tritonclient's parser from plain sockets.
"""

import contextlib
import os
import socket
import ssl
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

from geventhttpclient.response import HTTPParseError, HTTPSocketResponse
from urllib3.util import wait_for_read

from tritonbuild.client.transport import Address, Deadline
from tritonbuild.errors import TritonBuildError

_BLOCK = 1 << 16


class _Connection:
    """A socket on which every wait ends at the running call's deadline."""

    def __init__(self, sock: socket.socket, deadline: Deadline) -> None:
        self.sock = sock
        self.deadline = deadline

    def send(self, data: bytes) -> None:
        self.sock.settimeout(self.deadline.remaining())
        self.sock.sendall(data)

    def recv(self, size: int) -> bytes:
        self.sock.settimeout(self.deadline.remaining())
        return self.sock.recv(size)

    def close(self) -> None:
        self.sock.close()


class ConnectionPool:
    def __init__(self, address: Address) -> None:
        self._address = address
        self._tls = tls_context(address)
        headers = {"Host": address.authority, **address.headers}
        self._headers = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        self._idle: list[socket.socket] = []  # `append` and `pop` are atomic.
        self._process = os.getpid()

    @contextlib.contextmanager
    def request(self, path: str, body: bytes | None, headers: str, deadline: Deadline) -> Iterator[Any]:
        """POST `body`, or GET where it is None, and give the response. `headers` are whole lines."""
        start = (
            f"GET {path} HTTP/1.1" if body is None else f"POST {path} HTTP/1.1\r\nContent-Length: {len(body)}"
        )
        head = f"{start}\r\n{self._headers}{headers}\r\n".encode()
        sock = None
        try:
            sock = self._take() or self._open(deadline)
            connection: Any = _Connection(sock, deadline)
            for part in (head, body) if body and len(body) > _BLOCK else (head + (body or b""),):
                connection.send(part)
            response = HTTPSocketResponse(connection, _BLOCK)
            yield response
            if not response.should_close():
                self._idle.append(sock)
                sock = None
        except TimeoutError:
            raise deadline.expired() from None
        except (OSError, HTTPParseError) as error:
            raise self._address.unreachable(error) from error
        finally:
            if sock is not None:  # An answer may still come on it, and must not reach the next caller.
                sock.close()

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    def __del__(self) -> None:
        if hasattr(self, "_idle"):
            self.close()

    def _take(self) -> socket.socket | None:
        if self._process != os.getpid():  # A forked child must not read its parent's answers.
            self.close()
            self._process = os.getpid()
        while True:
            try:
                sock = self._idle.pop()
            except IndexError:
                return None
            if not wait_for_read(sock, timeout=0):
                return sock
            sock.close()  # The server hung up while it was idle.

    def _open(self, deadline: Deadline) -> socket.socket:
        parts = urlsplit(f"//{self._address.authority}")
        port = parts.port or (443 if self._tls else 80)
        sock = socket.create_connection((parts.hostname, port), deadline.remaining())
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._tls.wrap_socket(sock, server_hostname=parts.hostname) if self._tls else sock


def tls_context(address: Address) -> ssl.SSLContext | None:
    if not address.secure:
        return None
    try:
        context = ssl.create_default_context(cafile=address.ca_cert)
        if address.client_cert is not None:
            context.load_cert_chain(address.client_cert, address.client_key)
    except ssl.SSLError as error:
        raise TritonBuildError(f"Certificates and keys must be PEM files: {error}") from error
    return context
