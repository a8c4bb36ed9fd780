"""The /v2 routes: Triton's own protocol for inference, streaming, metadata, config and health.

The caller's path and headers are never forwarded. The request to Triton is built from the parts that were recognized.
"""

import contextlib
import json
import re
from collections.abc import AsyncGenerator
from functools import partial
from urllib.parse import quote

from starlette.requests import Request
from starlette.responses import Response

from tritonbuild._backends.common.parameters import LINE_KEY
from tritonbuild.client.body import error_text, http_error
from tritonbuild.client.codec import Codec, Parameters
from tritonbuild.client.http import JSON_SIZE, lines_of
from tritonbuild.gateway import over_grpc
from tritonbuild.gateway.bodies import BODY, handled
from tritonbuild.gateway.failures import Failure, without_internals
from tritonbuild.gateway.responses import EventStream
from tritonbuild.gateway.tensor_requests import check_generate, check_raw, read_infer
from tritonbuild.gateway.upstream import Upstream, to_the_end

_SERVER_PATHS = ("/v2", "/v2/health/live", "/v2/health/ready")
# /v2/models/stats is not a model, but the statistics of all models.
_MODEL_PATH = re.compile(
    r"/v2/models/(?!stats\Z)(?P<name>[^/]+)(?P<versions>/versions/(?P<version>[0-9]{1,18}))?(?P<action>/[a-z_]+)?"
)
_ACTIONS = {"GET": ("", "/ready", "/config"), "POST": ("/infer", "/generate", "/generate_stream")}


async def pass_through(upstream: Upstream, request: Request) -> Response:
    given = request.scope["path"]
    if request.method == "GET" and given in _SERVER_PATHS:
        return await _forward(upstream, given, None, {})
    match = _MODEL_PATH.fullmatch(given)
    if not match or (action := match["action"] or "") not in _ACTIONS.get(request.method, ()):
        raise Failure(
            404,
            "The gateway does not offer this route. Of Triton's routes, it passes through only inference, "
            "streaming, metadata, config and health.",
        )
    model = await upstream.catalog.model(match["name"])
    path = f"/v2/models/{quote(model.name, safe='')}{match['versions'] or ''}{action}"
    if request.method == "GET":
        return await _forward(upstream, path, None, {})
    if model.decoupled and action != "/generate_stream":
        raise Failure(400, f"Model '{model.name}' only streams its responses. Use its generate_stream route.")
    if action == "/infer":
        return await _infer(upstream, request, model, match["version"] or "", path)
    body = request[BODY]
    await handled(body, partial(check_generate, body, model, upstream.limits))
    if action == "/generate_stream":
        return EventStream(_events(upstream, model, path, body), lambda failure: {"error": str(failure)})
    return await to_the_end(_forward(upstream, path, body, {}))


async def _infer(upstream: Upstream, request: Request, model: Codec, version: str, path: str) -> Response:
    body = request[BODY]
    header = request.headers.get(JSON_SIZE, str(len(body)))
    if not re.fullmatch("[0-9]{1,10}", header) or (size := int(header)) > len(body):
        raise Failure(400, f"The header {JSON_SIZE} must be the length of the JSON at the start of the body.")
    if body and not size:
        await handled(body, partial(check_raw, body, model, upstream.limits))
    else:
        asked = await handled(body, partial(read_infer, body, size, model, upstream.limits))
        # A wrapper model from an earlier build, which has no queue policy, finishes its stream even if it is canceled.
        if (transport := upstream.grpc()) and (model.drops_expired or not model.stream_model):
            sent = over_grpc.write_request(model.name, version, asked)
            return over_grpc.read_response(
                await transport.exchange(model.name, sent, upstream.deadline()), asked
            )
    return await to_the_end(_forward(upstream, path, body, {JSON_SIZE: str(size)}))


async def _forward(upstream: Upstream, path: str, body: bytes | None, headers: dict[str, str]) -> Response:
    async with upstream.http().request(path, body, headers, upstream.deadline()) as response:
        content = await response.read()
    if response.status != 200 and content:
        raise http_error("", response.status, content)
    kept = {name: response.headers[name] for name in ("Content-Type", JSON_SIZE) if name in response.headers}
    return Response(content, response.status, kept)


async def _events(upstream: Upstream, model: Codec, path: str, body: bytes) -> AsyncGenerator[bytes, None]:
    async with contextlib.AsyncExitStack() as stack:
        waiting = stack.enter_context(upstream.waiting_over_http(model))
        if model.decoupled and model.watches_caller:
            body = await handled(body, partial(_with_caller, body, waiting.parameters))
        response = await stack.enter_async_context(
            upstream.http().request(path, body, {}, upstream.deadline())
        )
        if response.status != 200:
            raise http_error("", response.status, (await response.read()).removeprefix(b"data:"))
        async for line in lines_of(response):
            if line.startswith(b'data: {"error":'):
                line = (
                    b"data: " + json.dumps({"error": without_internals(error_text(500, line[5:]))}).encode()
                )
            if line:
                waiting.acknowledge()
                yield line + b"\n\n"


def _with_caller(body: bytes, told: Parameters) -> bytes:
    """Make the gateway the caller that a streaming model watches."""
    request = json.loads(body)
    given = {name: value for name, value in request.get("parameters", {}).items() if name != LINE_KEY}
    return json.dumps({**request, "parameters": {**told, **given}}).encode()
