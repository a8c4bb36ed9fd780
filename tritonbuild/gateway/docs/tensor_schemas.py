"""Describes the /predict request and response of one model as JSON Schema."""

import json
from typing import Any

import numpy as np

from tritonbuild._backends.python import columns
from tritonbuild.client.codec import Codec
from tritonbuild.gateway.values import FILE_KINDS
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES
from tritonbuild.repository.signature import TensorSpec

Schema = dict[str, Any]

_TEXT: Schema = {"type": "string"}


def object_of(properties: dict[str, Schema], required: list[str] | None = None) -> Schema:
    """Describe an object. By default, all of its properties are required."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) if required is None else required,
        "additionalProperties": False,
    }


def list_of(item: Schema, size: int = -1) -> Schema:
    return {"type": "array", "items": item, **({"minItems": size, "maxItems": size} if size >= 0 else {})}


def request_schema(model: Codec) -> Schema:
    specs = model.signature.inputs
    inputs = _tensor(specs[0]) if len(specs) == 1 else _by_name(specs)
    if model.takes_conversations:
        conversation = list_of(object_of({"role": _TEXT, "content": _TEXT}))
        inputs = {"anyOf": [inputs, conversation, list_of(conversation)]}
    fields = {
        "inputs": inputs,
        "parameters": {"type": "object"},
        "stream": {"type": "boolean", "default": False},
    }
    return object_of(fields, ["inputs"])


def form_schema(model: Codec) -> Schema | None:
    """Describe the multipart form of a model that takes files."""
    specs = model.signature.inputs
    if not any(spec.kind in FILE_KINDS for spec in specs):
        return None
    fields = {
        spec.name: {**_TEXT, "format": "binary"} if spec.kind in FILE_KINDS else _TEXT for spec in specs
    }
    return object_of({"parameters": _TEXT, **fields}, [spec.name for spec in specs if not spec.optional])


def response_schema(model: Codec) -> Schema:
    return object_of({"outputs": _by_name(model.signature.outputs)})


def _by_name(specs: tuple[TensorSpec, ...]) -> Schema:
    return object_of({s.name: _tensor(s) for s in specs}, [s.name for s in specs if not s.optional])


def _tensor(spec: TensorSpec) -> Schema:
    """Describe nested lists. A single row can leave out the batch axis."""
    row = whole = element(spec)
    for size in reversed(spec.shape):
        row, whole = whole, list_of(whole, size)
    return {"title": str(spec), **({"anyOf": [whole, row]} if spec.shape[:1] in ((-1,), (1,)) else whole)}


def element(spec: TensorSpec) -> Schema:
    if spec.dtype in FLOATS:
        return {"type": "number"}
    if spec.dtype == "BOOL":
        return {"type": "boolean"}
    if spec.dtype != "BYTES":
        limits = np.iinfo(NUMPY_TYPES[spec.dtype])
        return {"type": "integer", "minimum": limits.min, "maximum": limits.max}
    if spec.kind == "frame":
        entries = json.loads(spec.schema or "[]")
        return object_of({str(name): _cell(columns.from_json(rest)) for name, *rest in entries})
    if spec.kind in FILE_KINDS:
        return {**_TEXT, "contentEncoding": "base64"}
    if spec.kind is None:
        return {"anyOf": [_TEXT, object_of({"base64": {**_TEXT, "contentEncoding": "base64"}})]}
    return _TEXT if spec.kind == "text" else {}


def _cell(column: columns.Column) -> Schema:
    if column.is_number:
        kind = "boolean" if column.dtype.startswith("bool") else "number"
    elif column.is_time or column.holds or column.dtype in columns.TEXT:
        kind = "string"
    else:
        return {"title": column.dtype, **({"examples": column.categories[:8]} if column.categories else {})}
    return {"title": column.dtype, "type": [kind, "null"]}
