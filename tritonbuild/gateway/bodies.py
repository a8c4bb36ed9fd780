"""Parses a request's JSON, after checking that it is small and shallow enough for Python and for Triton."""

import asyncio
import json
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from tritonbuild.client.reading import parse_json
from tritonbuild.errors import TritonBuildError
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits
from tritonbuild.host.files import decode_text

_Result = TypeVar("_Result")
BODY = "tritonbuild.body"  # The key of a request's body in its ASGI scope.
SMALL_BYTES = 32_768
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))


async def handled(body: bytes, work: Callable[[], _Result]) -> _Result:
    """Run `work` on a request. For a large body it runs in a thread, so that other callers are still served."""
    return work() if len(body) <= SMALL_BYTES else await asyncio.to_thread(work)


def read_object(data: bytes, limits: Limits) -> dict[str, Any]:
    value = read_json(data, limits, "the request's body")
    if not isinstance(value, dict):
        raise Failure(400, "The request's body must be a JSON object. The page /docs shows examples.")
    return value


def read_json(data: bytes, limits: Limits, origin: str) -> Any:
    text = read_text(data, origin)
    count_values(text.encode(), limits)
    try:
        value = parse_json(text, origin)
        if "\\ud" in text or "\\uD" in text:
            json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        raise Failure(
            400, f"Cannot read {origin}, because it has half of a surrogate pair. Send valid UTF-8."
        ) from None
    except TritonBuildError as error:
        raise Failure(400, str(error)) from None
    return value


def read_text(data: bytes, origin: str) -> str:
    try:
        return decode_text(data, origin)
    except TritonBuildError as error:
        raise Failure(400, str(error)) from None


def count_values(data: bytes, limits: Limits) -> int:
    """Check JSON against the limits without parsing it, from the brackets and commas outside its strings.

    Return the number of values in it. For a short text, the result may be too high.
    """
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    if len(marks) <= min(limits.nesting, limits.elements):
        return len(marks)
    codes = np.frombuffer(marks, np.uint8)
    codes = codes[~np.logical_xor.accumulate(codes == ord('"'))]
    opens, closes = ((codes == ord(a)) | (codes == ord(b)) for a, b in ("[{", "]}"))
    # Every value but the outermost follows a comma or is the first in a list or an object.
    if (values := np.count_nonzero(opens) + np.count_nonzero(codes == ord(","))) > limits.elements:
        raise past_limit(f"The request's JSON has {values:,} values", "elements", limits.elements)
    depth = np.cumsum(np.where(opens[opens | closes], np.int8(1), np.int8(-1)), dtype=np.int32).max(initial=0)
    if depth > limits.nesting:
        raise past_limit(f"The request's JSON is nested {depth:,} levels deep", "nesting", limits.nesting)
    return int(values)
