"""The gateway's routes."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from functools import partial
from typing import NoReturn

from fastapi import FastAPI, Request, Response
from fastapi.responses import RedirectResponse
from starlette.exceptions import HTTPException

from tritonbuild.gateway.admission import Admission
from tritonbuild.gateway.catalog import Recent
from tritonbuild.gateway.docs import routes as docs
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.metrics import Metrics
from tritonbuild.gateway.openai import completions, embeddings, models, roles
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

    # The routes read their own bodies, within the limits, and the schema depends on the models. So FastAPI's own
    # schema is off.
    app = FastAPI(openapi_url=None, redirect_slashes=False, lifespan=lifespan)
    app.state.has_key = settings.key is not None
    app.add_middleware(Admission, settings=settings, metrics=metrics)
    app.exception_handler(HTTPException)(_refuse)
    for methods, path, route in _ROUTES:
        app.add_route(path, partial(route, upstream), methods.split())
    app.get("/")(_to_docs)
    _add_probes(app, upstream, metrics)
    return app


def _add_probes(app: FastAPI, upstream: Upstream, metrics: Metrics) -> None:
    # These routes need no key, so their callers share one request to Triton at a time.
    is_ready, triton_metrics = Recent(upstream.is_ready), Recent(upstream.metrics)

    @app.get("/health/live")
    async def live() -> Response:
        return json_response({"live": True})

    @app.get("/health/ready")
    async def ready() -> Response:
        answer = await is_ready.get()
        return json_response({"ready": answer}, 200 if answer else 503)

    @app.get("/metrics")
    async def scrape() -> Response:
        return Response(metrics.text() + await triton_metrics.get(), media_type="text/plain; version=0.0.4")


async def _to_docs() -> Response:
    return RedirectResponse("docs")


async def _refuse(request: Request, error: HTTPException) -> NoReturn:
    """Give the framework's own errors, such as an unknown route, the same format as all others."""
    message = f"{error.detail.rstrip('.')}. The page /docs shows the routes and how to call them."
    raise Failure(error.status_code, message, headers=error.headers)
