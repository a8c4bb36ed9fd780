"""The /docs and /openapi.json routes."""

import asyncio
import json

from starlette.requests import Request
from starlette.responses import HTMLResponse, Response

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.docs import openapi
from tritonbuild.gateway.docs.examples import Example, example_of
from tritonbuild.gateway.docs.page import Page
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.responses import JSON
from tritonbuild.gateway.upstream import Upstream

_POLICY = {"Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'"}


async def page(upstream: Upstream, request: Request) -> Response:
    writer = Page(_origin(request), request.app.state.has_key)
    return HTMLResponse(writer.render(await _with_examples(upstream)), headers=_POLICY)


async def schema(upstream: Upstream, request: Request) -> Response:
    document = openapi.document(await _with_examples(upstream), _origin(request), request.app.state.has_key)
    return Response(json.dumps(document), media_type=JSON)


async def example(upstream: Upstream, request: Request) -> Response:
    found = await _example(upstream, await upstream.catalog.model(request.path_params["model"]))
    if found is None:
        raise Failure(
            404, "This model has no example, because its inputs exceed the gateway's limit 'elements'."
        )
    return Response(found.body, media_type=JSON)


def _origin(request: Request) -> str:
    """Return the gateway's address as the caller sees it, which uses HTTPS behind a proxy that ends TLS."""
    scheme = "https" if request.headers.get("x-forwarded-proto") == "https" else "http"
    return f"{scheme}://{request.url.netloc}"


async def _with_examples(upstream: Upstream) -> dict[Codec, Example | None]:
    return {model: await _example(upstream, model) for model in await upstream.catalog.listed()}


async def _example(upstream: Upstream, model: Codec) -> Example | None:
    return await asyncio.to_thread(example_of, model, upstream.triton.repository, upstream.limits.elements)
