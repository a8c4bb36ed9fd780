"""Converts between JSON and the tensors that JSON has no form for: bytes, images and DataFrames."""

import base64
import json
import re
from typing import Any

from tritonbuild._backends.python import frames
from tritonbuild._backends.python.arrays import object_array
from tritonbuild.errors import InferenceError
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.responses import serializable
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.signature import TensorSpec

FILE_KINDS = ("bytes", "image")
_DATA_URL = re.compile(r"\Adata:[^,]{0,200};base64,")


def from_json(value: Any, spec: TensorSpec) -> Any:
    """Decode the base64 in an input. A string is base64 if the input takes files, and otherwise it is text."""
    if spec.dtype != "BYTES" or spec.kind not in (*FILE_KINDS, None):
        return value
    if isinstance(value, list):
        return [from_json(item, spec) for item in value]
    if isinstance(value, dict) and list(value) == ["base64"]:
        return _decoded(value["base64"], spec)
    return _decoded(value, spec) if spec.kind and not isinstance(value, bytes) else value


def to_json(array: Array, spec: TensorSpec) -> Any:
    """Return a tensor in the form that `dumps` writes and `from_json` reads."""
    if spec.dtype != "BYTES":
        return serializable(array)
    try:
        items = object_array([_item(item, spec.kind) for item in array.flat], array.shape)
    except (ValueError, AttributeError):
        raise InferenceError(f"The model's '{spec.name}' cannot be read as {spec.kind}.") from None
    return serializable(items.tolist())


def _decoded(text: Any, spec: TensorSpec) -> bytes:
    try:
        # The `base64` command wraps its lines.
        return base64.b64decode("".join(_DATA_URL.sub("", text).split()), validate=True)
    except (ValueError, TypeError):
        raise Failure(
            400,
            f"Input '{spec.name}' contains a value that is not base64. Send each file as a base64 string, or "
            "upload it as multipart/form-data. The gateway does not download URLs.",
            param="inputs",
        ) from None


def _item(data: bytes, kind: str | None) -> Any:
    if kind in FILE_KINDS:
        return base64.b64encode(data).decode()
    if kind == "frame":
        return {name: cell for name, cell in json.loads(data).items() if name != frames.NOTES}
    if kind == "json":
        return json.loads(data)
    try:
        return data.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(data).decode()}
