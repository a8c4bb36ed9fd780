"""Reads a multipart form into the same fields as a JSON request to /predict."""

from typing import Any

from starlette.datastructures import UploadFile
from starlette.requests import Request

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.bodies import count_values, read_json, read_text
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits
from tritonbuild.gateway.values import FILE_KINDS, from_json
from tritonbuild.repository.signature import TensorSpec

Parts = dict[str, list[bytes | str]]  # The contents by field name. A file is bytes.
_OPTIONS = ("parameters", "stream")


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").lower().startswith("multipart/form-data")


async def read_parts(request: Request, limits: Limits) -> Parts:
    parts: Parts = {}
    try:
        sizes = {"max_files": limits.rows, "max_fields": limits.rows, "max_part_size": limits.body_bytes}
        async with request.form(**sizes) as form:
            for name, part in form.multi_items():
                parts.setdefault(name, []).append(await part.read() if isinstance(part, UploadFile) else part)
    except ValueError as error:
        raise Failure(400, f"The multipart form cannot be read: {error}.") from None
    return parts


def read_form(parts: Parts, model: Codec, limits: Limits) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the inputs by name, and the other fields. A field that is repeated is a batch."""
    specs = {spec.name: spec for spec in model.signature.inputs}
    if len(specs) == 1:
        specs = dict.fromkeys((*specs, "file", "inputs"), model.signature.inputs[0])
    rows: dict[str, list[Any]] = {}
    options: dict[str, Any] = {}
    reader = _Reader(limits)
    for name, contents in parts.items():
        if name in specs:
            rows.setdefault(specs[name].name, []).extend(reader.row(own, specs[name]) for own in contents)
        elif name in _OPTIONS:
            options[name] = reader.json(contents[-1], name)
        else:
            fields = ", ".join(dict.fromkeys((*specs, *_OPTIONS)))
            raise Failure(400, f"The form has an unknown field {name[:100]!r}. Use these fields: {fields}.")
    for spec in model.signature.inputs:
        if spec.name not in rows and not spec.optional:
            raise Failure(
                400, f"The form is missing the required input '{spec.name}'. Add a field with that name."
            )
    return {name: own[0] if len(own) == 1 else own for name, own in rows.items()}, options


class _Reader:
    """Reads the fields of one form. The limit on elements applies to all of its JSON together."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._values = limits, 0

    def row(self, content: bytes | str, spec: TensorSpec) -> Any:
        if spec.kind == "text" and isinstance(content, bytes):
            return read_text(content, f"the file for input '{spec.name}'").removesuffix("\n")
        if spec.dtype == "BYTES" and spec.kind in (*FILE_KINDS, "text", None):
            return from_json(content, spec)
        return self.json(content, spec.name)

    def json(self, content: bytes | str, name: str) -> Any:
        data = content.encode() if isinstance(content, str) else content
        self._values += count_values(data, self._limits)
        if self._values > self._limits.elements:
            raise past_limit(
                f"The form has at least {self._values:,} values", "elements", self._limits.elements
            )
        return read_json(data, self._limits, f"the field '{name}'")
