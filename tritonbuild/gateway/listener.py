"""Accepts the gateway's connections with uvicorn."""

import asyncio
import gc
import ipaddress
import os
import socket
from typing import Any

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from tritonbuild.errors import ServeError
from tritonbuild.gateway.app import create_app
from tritonbuild.gateway.settings import Settings, Triton

_HEAD_BYTES = 65_536
_HEAD_SECONDS = 10
# Longer than the 60 s for which load balancers usually keep a connection, so that they never reuse a closed one.
_IDLE_SECONDS = 75
_BACKLOG = 2048


class Listener:
    """A gateway whose port is open. Connections wait until `run` is called."""

    def __init__(self, settings: Settings, triton: Triton) -> None:
        config = uvicorn.Config(
            create_app(settings, triton),
            http=_BoundedProtocol,
            ws="none",
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            backlog=_BACKLOG,
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=settings.limits.seconds,
        )
        self._server = uvicorn.Server(config)
        self._socket = _listen(settings.host, settings.port)
        host, port = self._socket.getsockname()[:2]
        if ipaddress.ip_address(host).is_unspecified:
            host = "::1" if ":" in host else "127.0.0.1"
        self.url = f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def run(self) -> None:
        """Serve until `stop` is called or a signal arrives, and then let the running requests finish."""
        os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # Leave the CPU cores to the models.
        gc.freeze()  # Each full collection would otherwise visit all the objects of the imported modules.
        self._server.run([self._socket])

    def stop(self, grace: float) -> None:
        config: Any = self._server.config
        config.timeout_graceful_shutdown = max(grace, 0.01)
        self._server.should_exit = True


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=_BACKLOG)
    except (OSError, OverflowError) as error:
        number = getattr(error, "errno", None) or 0
        raise ServeError(
            f"The gateway cannot listen on {host}, port {port}: {os.strerror(number) if number > 0 else error}. "
            "Use a port that is free, and a host that is an address of this machine, such as 0.0.0.0."
        ) from error


class _BoundedProtocol(HttpToolsProtocol):
    """Limits the size of a request's headers and the time to send them.

    uvicorn limits neither, and they are read before the key is checked.
    """

    _timer: asyncio.TimerHandle | None = None
    _unparsed = 0

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._wait_for_head()

    def connection_lost(self, error: Exception | None) -> None:
        self._stop_waiting()
        super().connection_lost(error)

    def data_received(self, data: bytes) -> None:
        self._unparsed += len(data)
        super().data_received(data)
        if self._unparsed > _HEAD_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The request's headers exceed the limit of {_HEAD_BYTES:,} bytes.")
        elif self.cycle is None or self.cycle.response_complete:
            self._wait_for_head()

    def on_headers_complete(self) -> None:
        self._unparsed = 0
        self._stop_waiting()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unparsed = 0
        super().on_body(body)

    def _wait_for_head(self) -> None:
        self._timer = self._timer or self.loop.call_later(_HEAD_SECONDS, self.transport.close)

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
