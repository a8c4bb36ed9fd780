"""The /predict route, which takes any model's inputs as plain JSON or as uploaded files."""

import contextlib
from collections.abc import AsyncGenerator
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from tritonbuild.client.codec import Call, Codec, is_one_row
from tritonbuild.gateway import values
from tritonbuild.gateway.bodies import BODY, handled, read_object
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.responses import EventStream, event, json_response
from tritonbuild.gateway.uploads import is_form, read_form, read_parts
from tritonbuild.gateway.upstream import Upstream
from tritonbuild.repository.dtypes import Tensors

_FIELDS = ("inputs", "parameters", "stream")


async def predict(upstream: Upstream, request: Request) -> Response:
    model, body = await upstream.catalog.model(request.path_params["model"]), request[BODY]
    parts = await read_parts(request, upstream.limits) if is_form(request) else None

    def read() -> tuple[Call, bool]:
        if parts is None:
            inputs, options = _read_json(read_object(body, upstream.limits), model)
        else:
            inputs, options = read_form(parts, model, upstream.limits)
        call = model.encode_named(inputs, _option(options, "parameters", dict, "an object"))
        return call, bool(_option(options, "stream", bool, "true or false"))

    call, is_streamed = await handled(body, read)
    if is_streamed:
        return EventStream(_events(upstream, await upstream.streaming_model(model), call))
    if model.decoupled:
        message = f"Model '{model.name}' only streams its responses. Set the field 'stream' to true."
        raise Failure(400, message, param="stream")
    return json_response(_outputs(model, call, await upstream.answer(model, call)))


def _read_json(body: dict[str, Any], model: Codec) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs by name, and the other fields."""
    if "inputs" not in body:
        message = (
            """The request has no field 'inputs'. Send {"inputs": ...}. The page /docs shows examples."""
        )
        raise Failure(400, message, param="inputs")
    for name in body.keys() - _FIELDS:
        message = (
            f"The request has an unknown field {name[:100]!r}. Use only these fields: {', '.join(_FIELDS)}."
        )
        raise Failure(400, message, param=name[:100])
    given, specs = body["inputs"], {spec.name: spec for spec in model.signature.inputs}
    is_one_file = isinstance(given, dict) and list(given) == ["base64"] and "base64" not in specs
    named = dict.fromkeys(specs, given) if is_one_file and len(specs) == 1 else model.by_name([given])
    return {name: values.from_json(value, specs[name]) for name, value in named.items()}, body


def _option(options: dict[str, Any], name: str, kind: type, description: str) -> Any:
    if not isinstance(value := options.get(name), kind | None):
        raise Failure(400, f"The field '{name}' must be {description}.", param=name)
    return value


async def _events(upstream: Upstream, model: Codec, call: Call) -> AsyncGenerator[bytes, None]:
    """A model that does not stream sends all of its outputs as one event."""
    if not model.decoupled:
        yield event(_outputs(model, call, await upstream.answer(model, call)))
        return
    if len(call.requests) > 1:
        raise Failure(
            400,
            f"Model '{model.name}' streams at most {model.signature.max_batch_size} rows at a time. Split the batch "
            "into several requests.",
            param="inputs",
        )
    async with contextlib.aclosing(upstream.chunks(model, call, upstream.deadline())) as chunks:
        async for chunk in chunks:
            yield event(_outputs(model, call, chunk))


def _outputs(model: Codec, call: Call, tensors: Tensors) -> dict[str, Any]:
    outputs = {}
    for spec in model.signature.outputs:
        if (array := tensors.get(spec.name)) is not None:
            outputs[spec.name] = values.to_json(
                array[0, ...] if is_one_row(array, spec, call) else array, spec
            )
    return {"outputs": outputs}
