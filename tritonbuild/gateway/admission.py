"""What happens around every route: the key, the number of requests in flight, the body's size, and cancellation."""

import asyncio
import base64
import contextlib
import hashlib
import hmac
import time
from typing import Any

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tritonbuild.gateway.failures import Failure, as_failure, past_limit
from tritonbuild.gateway.metrics import Metrics
from tritonbuild.gateway.responses import error_response
from tritonbuild.gateway.settings import Settings

OPEN_PATHS = ("/health/live", "/health/ready", "/metrics")
_CALLER_LEFT = 499  # The status that nginx records for this.
# A model's call times out first, with an error for the caller. This ends a request whose caller has stopped reading.
_EXTRA_SECONDS = 2


class Admission:
    """ASGI middleware. Routes receive a complete body, and are cancelled when their caller disconnects."""

    def __init__(self, app: ASGIApp, settings: Settings, metrics: Metrics) -> None:
        self._app, self._limits, self._metrics = app, settings.limits, metrics
        self._key_digest = settings.key and _digest(settings.key.encode())
        self._in_flight: set[_Reply] = set()
        metrics.in_flight.set_function(self._in_flight.__len__)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        reply, start = _Reply(send, self._in_flight), time.perf_counter()
        try:
            if scope["path"] in OPEN_PATHS:
                await self._app(scope, receive, reply.send)
            else:
                await self._serve(Request(scope, receive), reply)
        except ClientDisconnect:
            pass
        except Exception as error:
            failure = as_failure(error)
            if reply.status is None:
                await error_response(failure, scope["path"])(scope, receive, reply.send)
        finally:
            self._in_flight.discard(reply)
            route = getattr(scope.get("route"), "path", "none")
            self._metrics.record(route, reply.status or _CALLER_LEFT, time.perf_counter() - start)

    async def _serve(self, request: Request, reply: "_Reply") -> None:
        self._check_key(request)
        if len(self._in_flight) >= self._limits.in_flight:
            raise Failure(
                429,
                f"The gateway is busy with {self._limits.in_flight:,} requests, which is its limit 'in_flight'. "
                "Try again in a second.",
                "overloaded",
            )
        self._in_flight.add(reply)
        with _Interruption(self._limits.seconds) as reading:
            body = await self._read_body(request)
        if reading.is_late:
            message = "The request's body did not arrive within the gateway's limit 'seconds'. Send it again."
            raise Failure(408, message, "timeout")

        async def whole_body() -> Message:
            return {"type": "http.request", "body": body}

        with _Interruption(self._limits.seconds + _EXTRA_SECONDS) as answering:
            answering.on_disconnect(request.receive, reply)
            await self._app(request.scope, whole_body, reply.send)
        if answering.is_late:
            raise Failure(504, "The request did not finish within the gateway's limit 'seconds'.", "timeout")

    def _check_key(self, request: Request) -> None:
        if not self._key_digest:
            return
        # A browser cannot send a bearer token for a page, but it asks for a password. It would also send that
        # password with a form on another site, so only the documentation accepts one.
        is_page = request.method == "GET" and request.scope["path"].split("/")[1] in ("docs", "openapi.json")
        # Digests have one length, so the time that the comparison takes reveals nothing about the key.
        if not hmac.compare_digest(_digest(_given_key(request.headers, is_page)), self._key_digest):
            raise Failure(
                401,
                "The API key is missing or wrong. Send it in the header 'Authorization: Bearer KEY'.",
                "invalid_api_key",
                headers={"WWW-Authenticate": 'Basic realm="API key as password"' if is_page else "Bearer"},
            )

    async def _read_body(self, request: Request) -> bytes:
        if request.headers.get("content-encoding", "identity").lower() != "identity":
            raise Failure(415, "The gateway does not accept a compressed body. Send it uncompressed.")
        limit, parts, size = self._limits.body_bytes, [], 0
        if (declared := int(request.headers.get("content-length", 0))) > limit:
            raise past_limit(f"The request's body has {declared:,} bytes", "body_bytes", limit)
        async for part in request.stream():
            parts.append(part)
            if (size := size + len(part)) > limit:
                raise past_limit(f"The request's body has at least {size:,} bytes", "body_bytes", limit)
        return b"".join(parts)


class _Interruption:
    """Cancels the block that it guards after `seconds`, or when the caller disconnects."""

    def __init__(self, seconds: float) -> None:
        self._task: Any = asyncio.current_task()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._interrupt, True)
        self._watcher: asyncio.Task[None] | None = None
        self._is_interrupted = self.is_late = False

    def on_disconnect(self, receive: Receive, reply: "_Reply") -> None:
        async def watch() -> None:
            await (
                receive()
            )  # With the body read, the next message is the end of the connection or of the response.
            if not reply.is_finished:
                self._interrupt(False)

        self._watcher = asyncio.create_task(watch())

    def __enter__(self) -> "_Interruption":
        return self

    def __exit__(self, kind: object, *_: object) -> bool:
        self._timer.cancel()
        if self._watcher:
            self._watcher.cancel()
        return self._is_interrupted and kind is asyncio.CancelledError

    def _interrupt(self, is_late: bool) -> None:
        if not self._is_interrupted:
            self._is_interrupted, self.is_late = True, is_late
            self._task.cancel()


class _Reply:
    """Follows one response, and gives up its place among the requests in flight before the caller can send another."""

    def __init__(self, send: Send, in_flight: "set[_Reply]") -> None:
        self._send, self._in_flight = send, in_flight
        self.status: int | None = None
        self.is_finished = False

    async def send(self, message: Message) -> None:
        self.status = message.get("status", self.status)
        await self._send(message)
        if message["type"] == "http.response.body" and not message.get("more_body"):
            self.is_finished = True
            self._in_flight.discard(self)


def _given_key(headers: Headers, accepts_password: bool) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic" and accepts_password:
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode() if scheme.lower() == "bearer" else b""


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
