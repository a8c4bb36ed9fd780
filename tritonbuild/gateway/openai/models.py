"""The /v1/models routes, and finding the model that a request names."""

import time
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.bodies import BODY, handled, read_object
from tritonbuild.gateway.contents import check_rows
from tritonbuild.gateway.openai.roles import Role
from tritonbuild.gateway.openai.schemas import validated
from tritonbuild.gateway.responses import json_response
from tritonbuild.gateway.upstream import Upstream

# OpenAI's format requires a time of creation. A repository stores none, so this is when the gateway started.
_STARTED = int(time.time())
_LISTS = ("messages", "documents")  # Each of their items takes a while to validate.


async def list_models(upstream: Upstream, request: Request) -> Response:
    return json_response({"object": "list", "data": list(map(_entry, await upstream.catalog.listed()))})


async def show_model(upstream: Upstream, request: Request) -> Response:
    return json_response(_entry(await upstream.catalog.model(request.path_params["model"])))


async def read_request(upstream: Upstream, request: Request, role: Role) -> tuple[Any, Codec]:
    """Return the validated request, and its model if that can answer the route."""
    body = request[BODY]

    def read() -> Any:
        fields = read_object(body, upstream.limits)
        check_rows(
            max((len(own) for own in map(fields.get, _LISTS) if isinstance(own, list)), default=0),
            upstream.limits,
        )
        return validated(role.request, fields)

    asked = await handled(body, read)
    role.require(model := await upstream.catalog.model(asked.model))
    return asked, model


def _entry(model: Codec) -> dict[str, Any]:
    return {"id": model.name, "object": "model", "created": _STARTED, "owned_by": "triton"}
