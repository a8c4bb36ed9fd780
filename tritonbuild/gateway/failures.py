"""Turns any error into a status and a message that is safe to show to a caller."""

import logging
import re
import traceback
from collections.abc import Mapping
from typing import Any

from starlette.exceptions import HTTPException

from tritonbuild._backends.common.parameters import INVALID_REQUEST
from tritonbuild.client.transport import QUEUE_FULL
from tritonbuild.errors import (
    InferenceError,
    InferenceTimeout,
    Overloaded,
    RequestError,
    ServerError,
    Unreachable,
)

logger = logging.getLogger(__name__)

_MAX_MESSAGE = 2000
_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
# Python's own traceback, and the one that Triton's Python backend appends to an uncaught exception.
_TRACEBACK = re.compile(r"Traceback \(most recent call last\):(\n +.*)*\n?|\n+At:(\n +.*)*")
_PATH = re.compile(r"(?<![\w/])(/[\w.@+~-]+){2,}/?")


class Failure(Exception):
    """A request that cannot be answered. `code` and `param` are the fields of OpenAI's error format."""

    def __init__(
        self,
        status: int,
        message: str,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message if len(message) <= _MAX_MESSAGE else f"{message[:_MAX_MESSAGE]}...")
        self.status, self.code, self.param = status, code, param
        self.headers = {**({"Retry-After": "1"} if status in (429, 503) else {}), **(headers or {})}

    def body(self) -> dict[str, Any]:
        kind = _TYPES.get(self.status, "invalid_request_error" if self.status < 500 else "server_error")
        return {"error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}}


def as_failure(error: Exception) -> Failure:
    if isinstance(error, Failure):
        return error
    if isinstance(error, HTTPException):
        message = f"{error.detail.rstrip('.')}. The page /docs shows the routes and how to call them."
        return Failure(error.status_code, message, headers=error.headers)
    if isinstance(error, RequestError):
        return Failure(400, str(error))
    if isinstance(error, Overloaded):
        return Failure(429, f"The model is overloaded ({QUEUE_FULL}). Try again in a second.", "overloaded")
    if isinstance(error, ServerError):
        # Triton's 401 or 403 would be about the gateway's own access, which the caller cannot fix.
        return Failure(502 if error.status in (401, 403) else error.status, without_internals(error.reason))
    if isinstance(error, InferenceTimeout):
        message = (
            "The model did not answer within the gateway's limit 'seconds'. Send less, or try again later."
        )
        return Failure(504, message, "timeout")
    if isinstance(error, Unreachable):
        return Failure(503, "The gateway cannot reach Triton. Try again later.", "unavailable")
    if isinstance(error, InferenceError):
        return Failure(502, without_internals(str(error)))
    # The exception's message is not logged, because it may quote the request.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("The gateway failed with %s at:\n%s", type(error).__name__, frames)
    return Failure(500, f"The gateway failed with {type(error).__name__}. Its log shows where.")


def without_internals(message: str) -> str:
    """Remove tracebacks and file paths from a message that Triton or a model wrote."""
    return _PATH.sub("<path>", _TRACEBACK.sub("", message)).replace(INVALID_REQUEST, "", 1).strip()


def past_limit(what: str, name: str, limit: int) -> Failure:
    """`what` describes the excess, as in "The request has 12,000 rows"."""
    return Failure(
        413,
        f"{what}, but the gateway's limit '{name}' is {limit:,}. Send less in one request, or ask for the limit "
        "to be raised.",
        "limit_exceeded",
    )
