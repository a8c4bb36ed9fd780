"""Sends a request for Triton's HTTP `infer` route over gRPC, the only protocol on which Triton cancels requests.

Both protocols have the same fields, so the response is the one that the HTTP route would give.
"""

import json
from typing import Any

from starlette.responses import Response
from tritonclient.grpc import service_pb2

from tritonbuild.client.grpc import set_parameters
from tritonbuild.client.http import JSON_SIZE
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.responses import JSON
from tritonbuild.gateway.tensor_requests import InferRequest
from tritonbuild.repository.dtypes import dtype_name, from_bytes, to_bytes

_ALL_BINARY = "binary_data_output"


def write_request(model: str, version: str, request: InferRequest) -> bytes:
    message = service_pb2.ModelInferRequest(model_name=model, model_version=version, id=request.id)
    set_parameters(message, {name: own for name, own in request.parameters.items() if name != _ALL_BINARY})
    for name, array in request.inputs.items():
        message.inputs.add(name=name, datatype=dtype_name(array.dtype), shape=array.shape)
        message.raw_input_contents.append(to_bytes(array))
    for name, parameters in request.outputs.items():
        classes = parameters.get("classification")
        set_parameters(message.outputs.add(name=name), {"classification": classes} if classes else {})
    return message.SerializeToString()


def read_response(message: Any, request: InferRequest) -> Response:
    outputs, binary = [], []
    for tensor, data in zip(message.outputs, message.raw_output_contents, strict=True):
        output: dict[str, Any] = {
            "name": tensor.name,
            "datatype": tensor.datatype,
            "shape": list(tensor.shape),
        }
        if request.outputs.get(tensor.name, {}).get("binary_data", request.parameters.get(_ALL_BINARY)):
            binary.append(data)
            outputs.append({**output, "parameters": {"binary_data_size": len(data)}})
        else:
            outputs.append({**output, "data": _listed(tensor, data)})
    parameters = {
        name: getattr(own, own.WhichOneof("parameter_choice")) for name, own in message.parameters.items()
    }
    fields = {"id": message.id, "model_name": message.model_name, "model_version": message.model_version}
    fields = {name: value for name, value in {**fields, "parameters": parameters}.items() if value}
    head = json.dumps({**fields, "outputs": outputs}, separators=(",", ":")).encode()
    if not binary:
        return Response(head, media_type=JSON)
    return Response(b"".join([head, *binary]), 200, {JSON_SIZE: str(len(head))}, "application/octet-stream")


def _listed(tensor: Any, data: bytes) -> list[Any]:
    items = from_bytes(data, tensor.datatype, [-1]).tolist()
    try:
        return [item.decode() for item in items] if tensor.datatype == "BYTES" else items
    except UnicodeDecodeError:
        message = (
            f"Output '{tensor.name}' is not text, so JSON cannot hold it. Ask for it with 'binary_data'."
        )
        raise Failure(400, message) from None
