"""The /v1/audio/transcriptions route."""

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from tritonbuild.gateway.bodies import BODY, handled
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.openai import roles
from tritonbuild.gateway.openai.schemas import TranscriptionRequest, validated
from tritonbuild.gateway.responses import json_response
from tritonbuild.gateway.uploads import is_form, read_parts
from tritonbuild.gateway.upstream import Upstream


async def transcribe(upstream: Upstream, request: Request) -> Response:
    asked = await _read(upstream, request)
    roles.TRANSCRIPTIONS.require(model := await upstream.catalog.model(asked.model))
    parameters = {"language": asked.language} if asked.language else None
    call = await handled(request[BODY], lambda: model.encode_named({"audio": [asked.file]}, parameters))
    output = roles.transcript_output(model)
    assert output is not None
    rows = (await upstream.answer(model, call))[output.name]
    if rows.size != 1:
        raise Failure(502, f"Model '{model.name}' did not return one text for the file.")
    text = rows.item().decode(errors="replace")
    if asked.response_format == "text":
        return PlainTextResponse(f"{text}\n", headers={"X-Content-Type-Options": "nosniff"})
    return json_response({"text": text})


async def _read(upstream: Upstream, request: Request) -> TranscriptionRequest:
    if not is_form(request):
        raise Failure(400, "Send the request as multipart/form-data, with the fields 'model' and 'file'.")
    parts = await read_parts(request, upstream.limits)
    # The `openai` package sends a list as fields whose names end with brackets.
    fields = {name.removesuffix("[]"): contents[-1] for name, contents in parts.items()}
    asked = validated(TranscriptionRequest, fields)
    if len(parts.get("file", ())) != 1:
        message = f"Send exactly one field 'file'. For several files, use /predict/{asked.model[:100]}."
        raise Failure(400, message, "invalid_value", "file")
    return asked
