"""Writes JSON, errors and server-sent events."""

import contextlib
import json
from collections.abc import AsyncGenerator, Callable
from typing import Any

import numpy as np
import orjson
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tritonbuild.client.writing import to_json
from tritonbuild.gateway.failures import Failure, as_failure

JSON = "application/json"
EVENTS = "text/event-stream"


def dumps(value: Any) -> bytes:
    """Serialize a value. Each NumPy array in it must have gone through `serializable`."""
    return orjson.dumps(value, option=orjson.OPT_SERIALIZE_NUMPY)


def serializable(value: Any) -> Any:
    """Prepare an output for `dumps`, which is fast for ordinary arrays but would write NaN and infinity as null."""
    is_plain = isinstance(value, np.ndarray) and value.ndim > 0 and value.dtype.char not in "OeE"
    if is_plain and np.isfinite(value).all():
        return np.ascontiguousarray(value)
    return orjson.Fragment(json.dumps(to_json(value), separators=(",", ":")))


def json_response(value: Any, status: int = 200) -> Response:
    return Response(dumps(value), status, media_type=JSON)


def error_response(failure: Failure, path: str) -> Response:
    """Triton's clients read the /v2 routes, so those have Triton's error format. All others have OpenAI's."""
    body = {"error": str(failure)} if f"{path}/".startswith("/v2/") else failure.body()
    return Response(json.dumps(body), failure.status, failure.headers, JSON)


def event(value: Any) -> bytes:
    return b"data: %s\n\n" % dumps(value)


class EventStream(Response):
    """Server-sent events. The status waits for the first event, so that a refused request gets its own status.

    A later error becomes the last event, which `describe` writes.
    """

    media_type = EVENTS

    def __init__(
        self, events: AsyncGenerator[bytes, None], describe: Callable[[Failure], Any] = Failure.body
    ) -> None:
        self.status_code, self.background = 200, None
        self._events, self._describe = events, describe
        # The second header keeps nginx from holding the events back.
        self.init_headers({"Cache-Control": "no-cache", "X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._events) as events:
            first, last = await anext(events, b""), b""
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await send({"type": "http.response.body", "body": first, "more_body": True})
            try:
                async for data in events:
                    await send({"type": "http.response.body", "body": data, "more_body": True})
            except Exception as error:
                last = b"data: %s\n\n" % json.dumps(self._describe(as_failure(error))).encode()
        await send({"type": "http.response.body", "body": last})
