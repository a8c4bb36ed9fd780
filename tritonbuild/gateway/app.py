"""The gateway's routes."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse

from tritonbuild.gateway.admission import OPEN_PATHS, Admission
from tritonbuild.gateway.catalog import Recent
from tritonbuild.gateway.docs import routes as docs
from tritonbuild.gateway.metrics import Metrics
from tritonbuild.gateway.openai import completions, embeddings, models, roles, transcriptions
from tritonbuild.gateway.passthrough import pass_through
from tritonbuild.gateway.predict import predict
from tritonbuild.gateway.responses import json_response
from tritonbuild.gateway.settings import Settings, Triton
from tritonbuild.gateway.upstream import Upstream

_Route = Callable[[Upstream, Request], Awaitable[Response]]

# The methods, the path and the function of each route that needs the key.
_ROUTES: list[tuple[str, str, _Route]] = [
    ("POST", roles.EMBEDDINGS.path, embeddings.embeddings),
    ("POST", roles.RERANK.path, embeddings.rerank),
    ("POST", roles.COMPLETIONS.path, completions.completions),
    ("POST", roles.CHAT.path, completions.chat),
    ("POST", roles.TRANSCRIPTIONS.path, transcriptions.transcribe),
    ("POST", "/predict/{model}", predict),
    ("GET", "/v1/models", models.list_models),
    ("GET", "/v1/models/{model}", models.show_model),
    ("GET POST", "/v2{rest:path}", pass_through),
    ("GET", "/docs", docs.page),
    ("GET", "/docs/{model}.json", docs.example),
    ("GET", "/openapi.json", docs.schema),
]


def create_app(settings: Settings, triton: Triton) -> FastAPI:
    upstream, metrics = Upstream(triton, settings.limits), Metrics()

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await upstream.close()

    # The routes read their own bodies, within the limits, and the schema depends on the models, so FastAPI's own
    # schema is off. So is its telemetry, which could record what a request contains.
    telemetry: Any = {"tracing": False, "metrics": False, "logs": False}
    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=lifespan, telemetry=telemetry)
    app.state.has_key = settings.key is not None
    for methods, path, route in _ROUTES:
        app.add_route(path, partial(route, upstream), methods.split())
    app.add_route("/", _to_docs)
    _add_probes(app, upstream, metrics)
    # `Admission` handles every error, so it replaces FastAPI's middleware, which would only slow each request.
    app.middleware_stack = Admission(app.router, settings, metrics, upstream.count_abandoned)
    return app


def _add_probes(app: FastAPI, upstream: Upstream, metrics: Metrics) -> None:
    # These routes need no key, so their callers share one request to Triton at a time.
    is_ready, triton_metrics = Recent(upstream.is_ready), Recent(upstream.metrics)

    async def live(_: Request) -> Response:
        return json_response({"live": True})

    async def ready(_: Request) -> Response:
        answer = await is_ready.get()
        return json_response({"ready": answer}, 200 if answer else 503)

    async def scrape(_: Request) -> Response:
        return Response(metrics.text() + await triton_metrics.get(), media_type="text/plain;version=0.0.4")

    for path, route in zip(OPEN_PATHS, (live, ready, scrape), strict=True):
        app.add_route(path, route)


async def _to_docs(_: Request) -> Response:
    return RedirectResponse("docs")
