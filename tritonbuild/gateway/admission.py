"""What happens around every route: the key, the number of requests in flight, the body's size, and cancellation."""

import asyncio
import base64
import contextlib
import hmac
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from starlette.requests import ClientDisconnect
from starlette.routing import Route, Router
from starlette.types import Message, Receive, Scope, Send

from tritonbuild.gateway.bodies import BODY
from tritonbuild.gateway.failures import Failure, as_failure, past_limit
from tritonbuild.gateway.metrics import Metrics
from tritonbuild.gateway.responses import error_response
from tritonbuild.gateway.settings import Settings

OPEN_PATHS = ("/health/live", "/health/ready", "/metrics")
_STOPPING = "The gateway is stopping. Try again later."
_CALLER_LEFT = 499  # The status that nginx records for this.
# A model's call times out first, with an error for the caller. This ends a request whose caller has stopped reading.
_EXTRA_SECONDS = 2


class Admission:
    """ASGI middleware. A route finds the whole body in `request[BODY]`, and is canceled if its caller disconnects."""

    def __init__(
        self, router: Router, settings: Settings, metrics: Metrics, count_abandoned: Callable[[], int]
    ) -> None:
        self._app, self._limits, self._metrics = router, settings.limits, metrics
        self._patterns: dict[Any, str] = {
            route.endpoint: route.path for route in router.routes if isinstance(route, Route)
        }
        self._key = settings.key and settings.key.encode()
        self._in_flight: set[_Reply] = set()
        self._count_abandoned = count_abandoned
        metrics.in_flight.set_function(self._count_in_flight)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        reply, start = _Reply(send, self._in_flight), time.perf_counter()
        try:
            if scope["path"] in OPEN_PATHS:
                await self._app(scope, receive, reply.send)
            else:
                await self._serve(scope, receive, reply)
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:
            # uvicorn cancels the requests that are still running when its time to stop has run out.
            failure = (
                as_failure(error) if isinstance(error, Exception) else Failure(503, _STOPPING, "unavailable")
            )
            if reply.status is None:
                await error_response(failure, scope["path"])(scope, receive, reply.send)
        finally:
            self._in_flight.discard(reply)
            route = self._patterns.get(scope.get("endpoint"), "none")
            self._metrics.record(route, reply.status or _CALLER_LEFT, time.perf_counter() - start)

    def _count_in_flight(self) -> int:
        return len(self._in_flight) + self._count_abandoned()

    async def _serve(self, scope: Scope, receive: Receive, reply: "_Reply") -> None:
        headers = dict(scope["headers"])
        self._check_key(scope, headers.get(b"authorization", b""))
        if self._count_in_flight() >= self._limits.in_flight:
            raise Failure(
                429,
                f"The gateway is busy with {self._limits.in_flight:,} requests, which is its limit 'in_flight'. "
                "Try again in a second.",
                "overloaded",
            )
        self._in_flight.add(reply)
        with _Interruption(self._limits.seconds + _EXTRA_SECONDS) as interruption:
            scope[BODY] = await self._read_body(headers, receive)
            interruption.on_disconnect(receive, reply)
            await self._app(scope, partial(_whole_body, scope), reply.send)
        if interruption.is_late:
            status, what = (504, "did not finish") if BODY in scope else (408, "did not arrive")
            raise Failure(status, f"The request {what} within the gateway's limit 'seconds'.", "timeout")

    def _check_key(self, scope: Scope, header: bytes) -> None:
        if not self._key:
            return
        # A browser cannot send a bearer token for a page, but it asks for a password. It would also send that
        # password with a form on another site, so only the documentation accepts one.
        is_page = scope["method"] == "GET" and scope["path"].startswith(("/docs", "/openapi.json"))
        # The time that this takes depends only on the length of its second argument.
        if not hmac.compare_digest(self._key, _given_key(header, is_page)):
            raise Failure(
                401,
                "The API key is missing or wrong. Send it in the header 'Authorization: Bearer KEY'.",
                "invalid_api_key",
                headers={"WWW-Authenticate": 'Basic realm="API key as password"' if is_page else "Bearer"},
            )

    async def _read_body(self, headers: dict[bytes, bytes], receive: Receive) -> bytes:
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            raise Failure(415, "The gateway does not accept a compressed body. Send it uncompressed.")
        limit, parts, size = self._limits.body_bytes, [], 0
        if (declared := int(headers.get(b"content-length", 0))) > limit:
            raise past_limit(f"The request's body has {declared:,} bytes", "body_bytes", limit)
        while "body" in (message := await receive()):
            parts.append(message["body"])
            if (size := size + len(parts[-1])) > limit:
                raise past_limit(f"The request's body has at least {size:,} bytes", "body_bytes", limit)
            if not message.get("more_body"):
                return b"".join(parts)
        raise ClientDisconnect


class _Interruption:
    """Cancels the block that it guards after `seconds`, or when the caller disconnects."""

    def __init__(self, seconds: float) -> None:
        self._task: Any = asyncio.current_task()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._interrupt, True)
        self._watcher: asyncio.Task[None] | None = None
        self._is_interrupted = self.is_late = False

    def on_disconnect(self, receive: Receive, reply: "_Reply") -> None:
        async def watch() -> None:
            # With the body read, the next message is the end of the connection or of the response.
            await receive()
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


async def _whole_body(scope: Scope) -> Message:
    return {"type": "http.request", "body": scope[BODY]}


def _given_key(header: bytes, accepts_password: bool) -> bytes:
    scheme, _, value = header.partition(b" ")
    if scheme.lower() == b"basic" and accepts_password:
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip() if scheme.lower() == b"bearer" else b""
