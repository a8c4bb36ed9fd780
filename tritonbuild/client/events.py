"""Streaming over HTTP through Triton's `generate_stream` route, which uses JSON and does not send shapes."""

import json
import math

import numpy as np

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.client.codec import Parameters
from tritonbuild.client.transport import server_error
from tritonbuild.errors import InferenceError, RequestError
from tritonbuild.repository.dtypes import MALFORMED, NUMPY_TYPES, Tensors
from tritonbuild.repository.signature import Signature, TensorSpec

_USE_GRPC = (
    "Stream over gRPC instead. Connect to the server's gRPC port with a URL such as grpc://host:8001, or use "
    "that URL only for streams with `tb.Client(stream_url=...)`."
)


def write_request(signature: Signature, tensors: Tensors, parameters: Parameters) -> bytes:
    for spec in (*signature.inputs, *signature.outputs):
        if spec.dtype in ("FP16", "BF16") or spec.kind in ("bytes", "image"):
            raise RequestError(
                f"Streaming over HTTP uses JSON, which does not support the data type of {spec}. {_USE_GRPC}"
            )
    for spec in signature.outputs:
        if sum(size == -1 for size in spec.shape[1 if spec.labels[:1] == ("batch",) else 0 :]) > 1:
            raise RequestError(
                f"Streaming over HTTP does not send shapes, so it does not support the output {spec}, which has "
                f"several dynamic axes. {_USE_GRPC}"
            )
    body: dict[str, object] = {"parameters": parameters} if parameters else {}
    for spec in signature.inputs:
        if (array := tensors.get(spec.name)) is not None:
            read_as = _shape(spec, array.size)
            if math.prod(read_as) != array.size or read_as != array.shape[: len(spec.shape)]:
                raise RequestError(
                    f"Streaming over HTTP does not send shapes, and Triton cannot infer the shape {list(array.shape)} "
                    f"for the input {spec}. {_USE_GRPC}"
                )
            try:
                body[spec.name] = [
                    item.decode() if isinstance(item, bytes) else item for item in array.ravel().tolist()
                ]
            except UnicodeDecodeError:
                raise RequestError(
                    f"Input '{spec.name}' contains bytes that are not UTF-8 text, which cannot be streamed over HTTP. "
                    f"{_USE_GRPC}"
                ) from None
    return json.dumps(body).encode()


def read_event(model: str, signature: Signature, line: bytes) -> Tensors:
    """Return the outputs in one line of the event stream, or an empty dict if the line has none."""
    try:
        return _read_event(model, signature, line)
    except MALFORMED as error:
        raise InferenceError(
            f"The stream from model '{model}' is not in Triton's format ({error}). Check that the URL points to a "
            f"Triton server. The invalid line starts with {line[:200]!r}."
        ) from error


def _read_event(model: str, signature: Signature, line: bytes) -> Tensors:
    event = json.loads(line[5:]) if line.startswith(b"data:") else {}
    if "error" in event and all(spec.name != "error" for spec in signature.outputs):
        raise server_error(model, event["error"])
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
    """Infer the shape of a flat list of `count` elements as Triton does.

    The last dynamic axis gets all the elements, and any other dynamic axes get size 1.
    """
    shape = [abs(size) for size in spec.shape]
    dynamic = [axis for axis, size in enumerate(spec.shape) if size == -1]
    if dynamic:
        shape[dynamic[-1]] = count // math.prod(shape)
    return tuple(shape)
