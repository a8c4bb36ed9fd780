"""Writes the OpenAPI document for the models that are being served."""

import json
from typing import Any
from urllib.parse import quote

from tritonbuild import __version__
from tritonbuild.client.codec import Codec
from tritonbuild.gateway.admission import OPEN_PATHS
from tritonbuild.gateway.docs.examples import Example
from tritonbuild.gateway.docs.tensor_schemas import (
    Schema,
    element,
    form_schema,
    list_of,
    object_of,
    request_schema,
    response_schema,
)
from tritonbuild.gateway.openai.roles import ROLES, Role
from tritonbuild.gateway.responses import EVENTS, JSON
from tritonbuild.repository.config import wire_shape
from tritonbuild.repository.signature import TensorSpec

_NULLABLE: Schema = {"type": ["string", "null"]}
_ERROR = object_of(
    {
        "error": object_of(
            {"message": {"type": "string"}, "type": {"type": "string"}, "param": _NULLABLE, "code": _NULLABLE}
        )
    }
)
_OPEN_SUMMARIES = ("Whether the gateway is running", "Whether the models are ready", "Prometheus metrics")


def document(models: dict[Codec, Example | None], origin: str, has_key: bool) -> dict[str, Any]:
    paths: dict[str, Any] = {}
    shared: dict[str, Schema] = {"Error": _ERROR}
    for model, example in models.items():
        name = quote(model.name, safe="")
        paths[f"/predict/{name}"] = {"post": _predict(model, example, f"{origin}/docs/{name}.json")}
        paths[f"/v2/models/{name}/infer"] = {"post": _infer(model)}
        paths[f"/v2/models/{name}/generate"] = {"post": _generate(model)}
    for role in ROLES:
        if names := [model.name for model in models if role.objection(model) is None]:
            paths[role.path] = {"post": _openai(role, names, shared)}
    paths["/v1/models"] = {"get": _operation("List the models")}
    for path, summary in zip(OPEN_PATHS, _OPEN_SUMMARIES, strict=True):
        paths[path] = {
            "get": {"summary": summary, "security": [], "responses": {"200": {"description": "OK"}}}
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "tritonbuild gateway", "version": __version__},
        "paths": paths,
        "components": {"schemas": shared, "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}}},
        "security": [{"key": []}] if has_key else [],
    }


def _predict(model: Codec, example: Example | None, example_url: str) -> dict[str, Any]:
    request: dict[str, Any] = {JSON: {"schema": request_schema(model)}}
    if example and example.is_short:
        request[JSON]["example"] = json.loads(example.body)
    elif example:
        request[JSON]["examples"] = {"example": {"externalValue": example_url}}
    if form := form_schema(model):
        request["multipart/form-data"] = {"schema": form}
    return _operation(f"Call {model.name}", request, {JSON: {"schema": response_schema(model)}, EVENTS: {}})


def _infer(model: Codec) -> dict[str, Any]:
    def tensor(spec: TensorSpec) -> Schema:
        fields: dict[str, Schema] = {
            "name": {"const": spec.name},
            "datatype": {"const": spec.dtype},
            "shape": list_of({"type": "integer", "minimum": 0}, len(wire_shape(model.config, spec.name))),
            "data": list_of(_plain_element(spec)),
        }
        return object_of(fields)

    inputs = list_of({"anyOf": list(map(tensor, model.signature.inputs)) or [False]})
    return _v2(f"Call {model.name} with Triton's tensor protocol", {"inputs": inputs}, ["inputs"])


def _generate(model: Codec) -> dict[str, Any]:
    specs = model.signature.inputs
    fields = {spec.name: {"anyOf": [_plain_element(spec), list_of(_plain_element(spec))]} for spec in specs}
    required = [spec.name for spec in specs if not spec.optional]
    return _v2(f"Call {model.name} with Triton's generate protocol", fields, required)


def _plain_element(spec: TensorSpec) -> Schema:
    return {"type": "string"} if spec.dtype == "BYTES" else element(spec)


def _v2(summary: str, fields: dict[str, Schema], required: list[str]) -> dict[str, Any]:
    schema = {
        "type": "object",
        "properties": {"parameters": {"type": "object"}, **fields},
        "required": required,
    }
    operation = _operation(summary, {JSON: {"schema": schema}})
    operation["responses"]["default"]["content"] = {
        JSON: {"schema": object_of({"error": {"type": "string"}})}
    }
    return operation


def _openai(role: Role, names: list[str], shared: dict[str, Schema]) -> dict[str, Any]:
    schema = role.request.model_json_schema(ref_template="#/components/schemas/{model}")
    shared.update(schema.pop("$defs", {}))
    schema["properties"]["model"]["enum"] = names
    if role.is_upload:
        text = {JSON: {"schema": object_of({"text": {"type": "string"}})}, "text/plain": {}}
        return _operation(role.summary, {"multipart/form-data": {"schema": schema}}, text)
    request = {JSON: {"schema": schema, "example": {"model": names[0], **role.example}}}
    streams: dict[str, Any] = {EVENTS: {}} if "stream" in schema["properties"] else {}
    return _operation(role.summary, request, {JSON: {"schema": {"type": "object"}}, **streams})


def _operation(
    summary: str, request: dict[str, Any] | None = None, response: dict[str, Any] | None = None
) -> dict[str, Any]:
    error = {JSON: {"schema": {"$ref": "#/components/schemas/Error"}}}
    return {
        "summary": summary,
        **({"requestBody": {"required": True, "content": request}} if request else {}),
        "responses": {
            "200": {"description": "OK", "content": response or {JSON: {"schema": {"type": "object"}}}},
            "default": {"description": "An error", "content": error},
        },
    }
