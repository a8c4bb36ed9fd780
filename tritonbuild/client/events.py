"""A stream over HTTP, through Triton's `generate_stream` route. That carries JSON without shapes."""

import json
import math

import numpy as np

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.client.codec import Parameters
from tritonbuild.client.transport import refused
from tritonbuild.errors import InferenceError, RequestError
from tritonbuild.repository.dtypes import MALFORMED, NUMPY_TYPES, Tensors
from tritonbuild.repository.signature import Signature, TensorSpec

_USE_GRPC = "Connect to the server's gRPC port instead, as in grpc://host:8001, or pass that as stream_url."


def write_request(signature: Signature, tensors: Tensors, parameters: Parameters) -> bytes:
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype in ("FP16", "BF16") or spec.kind in ("bytes", "image"):
            raise RequestError(f"A stream over HTTP is JSON, which cannot carry {spec}. {_USE_GRPC}")
    for spec in signature.outputs:
        if sum(size == -1 for size in spec.shape[1 if spec.labels[:1] == ("batch",) else 0 :]) > 1:
            raise RequestError(f"A stream over HTTP cannot tell the shape of {spec}. {_USE_GRPC}")
    body: dict[str, object] = {"parameters": parameters} if parameters else {}
    for spec in signature.inputs:
        if (array := tensors.get(spec.name)) is not None:
            read_as = _shape(spec, array.size)
            if math.prod(read_as) != array.size or read_as != array.shape[: len(spec.shape)]:
                raise RequestError(
                    f"A stream over HTTP cannot carry shape {list(array.shape)} of {spec}. {_USE_GRPC}"
                )
            try:
                body[spec.name] = [
                    item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()
                ]
            except UnicodeDecodeError:
                raise RequestError(
                    f"A stream over HTTP carries only text in '{spec.name}'. {_USE_GRPC}"
                ) from None
    return json.dumps(body).encode()


def read_event(model: str, signature: Signature, line: bytes) -> Tensors:
    """The outputs in one line of the event stream. Empty for a line that holds none."""
    try:
        return _read_event(model, signature, line)
    except MALFORMED as error:
        raise InferenceError(f"The stream is not in Triton's format ({error}): {line[:200]!r}") from error


def _read_event(model: str, signature: Signature, line: bytes) -> Tensors:
    event = json.loads(line[5:]) if line.startswith(b"data:") else {}
    if "error" in event and all(spec.name != "error" for spec in signature.outputs):
        raise refused(model, event["error"])
    outputs = {}
    for spec in signature.outputs:
        if spec.name in event:
            items = event[spec.name] if isinstance(event[spec.name], list) else [event[spec.name]]
            if spec.dtype == "BYTES":
                array = object_array([item.encode() for item in items], -1)
            else:
                array = np.array(items, NUMPY_TYPES[spec.dtype])
            outputs[spec.name] = array.reshape(_shape(spec, array.size))
    return outputs


def _shape(spec: TensorSpec, count: int) -> tuple[int, ...]:
    """Triton's rule for a flat list: the last dynamic axis takes the elements, and the others have size 1."""
    shape = [abs(size) for size in spec.shape]
    dynamic = [axis for axis, size in enumerate(spec.shape) if size == -1]
    if dynamic:
        shape[dynamic[-1]] = count // math.prod(shape)
    return tuple(shape)
