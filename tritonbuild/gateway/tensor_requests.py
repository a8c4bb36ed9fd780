"""Reads and checks a request in Triton's own format.

Triton 24.10 trusts the shapes in a request, reports bad data as its own fault, and crashes on a batch without rows or
when asked to classify strings.
"""

import math
import struct
from dataclasses import dataclass
from typing import Any

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.client.casting import cast
from tritonbuild.client.codec import Codec, Parameters
from tritonbuild.gateway.bodies import read_object
from tritonbuild.gateway.contents import check_items, check_parameters, check_rows, check_strings
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits
from tritonbuild.gateway.values import FILE_KINDS
from tritonbuild.repository.config import wire_shape
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors, from_bytes
from tritonbuild.repository.signature import TensorSpec, fits

_OUTPUT_PARAMETERS: dict[str, Any] = {"binary_data": bool, "classification": int}


@dataclass(frozen=True)
class InferRequest:
    """A request to the `infer` route. `outputs` has the parameters of each output that it asks for."""

    id: str
    parameters: Parameters
    inputs: Tensors
    outputs: dict[str, Parameters]


def read_infer(body: bytes, json_size: int, model: Codec, limits: Limits) -> InferRequest:
    request = read_object(body[:json_size], limits)
    binary, elements, inputs = memoryview(body)[json_size:], 0, {}
    for spec, tensor in _tensors(request, "inputs", model.signature.inputs):
        shape = _shape(tensor, spec, model, limits)
        if (elements := elements + math.prod(shape)) > limits.elements:
            raise past_limit(f"The request's shapes have {elements:,} elements", "elements", limits.elements)
        if spec.dtype == "BYTES":
            check_rows(math.prod(shape), limits)
        if (size := tensor.get("parameters", {}).get("binary_data_size")) is None:
            inputs[spec.name] = _from_data(tensor.get("data"), shape, spec)
        elif type(size) is int and 0 <= size <= len(binary) and "data" not in tensor:
            inputs[spec.name], binary = _from_binary(binary[:size], shape, spec), binary[size:]
        else:
            raise Failure(400, f"Input '{spec.name}' has a 'binary_data_size' that does not match the body.")
    _check_inputs(inputs, model, limits)
    if not isinstance(identifier := request.get("id", ""), str):
        raise Failure(400, "The field 'id' must be a string.")
    asked = _tensors(request, "outputs", model.signature.outputs)
    outputs = {spec.name: _output_parameters(tensor, spec) for spec, tensor in asked}
    return InferRequest(identifier, _parameters(request), inputs, outputs)


def check_raw(body: bytes, model: Codec, limits: Limits) -> None:
    """Check a request without JSON, whose whole body is the value of the model's only input."""
    if len(specs := model.signature.inputs) != 1:
        raise Failure(400, f"Model '{model.name}' has several inputs, so its request must start with JSON.")
    if specs[0].dtype == "BYTES":
        check_items([(specs[0], body)], limits)
    elif len(body) > limits.elements * NUMPY_TYPES[specs[0].dtype].itemsize:
        raise past_limit(f"The input has {len(body):,} bytes", "elements", limits.elements)


def check_generate(body: bytes, model: Codec, limits: Limits) -> None:
    """In a request to the `generate` routes, an input is a value or a flat list, and other fields are parameters."""
    if any(spec.kind in FILE_KINDS for spec in model.signature.outputs):
        raise Failure(
            400, f"Model '{model.name}' returns files, which this route cannot hold. Use /predict instead."
        )
    request, inputs = read_object(body, limits), {}
    for spec in model.signature.inputs:
        if spec.name in request:
            data = request.pop(spec.name)
            data = data if isinstance(data, list) else [data]
            if not data or any(isinstance(item, list) for item in data):
                raise Failure(
                    400, f"Input '{spec.name}' must be a value, or a flat list with at least one value."
                )
            inputs[spec.name] = _from_data(data, [len(data)], spec)
    _check_inputs(inputs, model, limits)
    _parameters(request)
    check_parameters({name: value for name, value in request.items() if name != "parameters"})


def _tensors(
    request: dict[str, Any], side: str, specs: tuple[TensorSpec, ...]
) -> list[tuple[TensorSpec, dict[str, Any]]]:
    tensors, unused = request.get(side, []), {spec.name: spec for spec in specs}
    if not isinstance(tensors, list) or not all(map(_is_tensor, tensors)):
        raise Failure(400, f"The field '{side}' must be a list of tensors, each an object with a 'name'.")
    if any(key.startswith("shared_memory") for tensor in tensors for key in tensor.get("parameters", ())):
        raise Failure(
            403, "Shared memory is not available through the gateway. Send the data in the request."
        )
    try:
        return [(unused.pop(tensor["name"]), tensor) for tensor in tensors]
    except KeyError as name:
        names = ", ".join(spec.name for spec in specs)
        raise Failure(
            400, f"The tensor {name!s:.100} is unknown or repeated. The {side} are: {names}."
        ) from None


def _is_tensor(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("name"), str)
        and isinstance(value.get("parameters", {}), dict)
    )


def _shape(tensor: dict[str, Any], spec: TensorSpec, model: Codec, limits: Limits) -> list[int]:
    if tensor.get("datatype") != spec.dtype:
        raise Failure(400, f"Input '{spec.name}' must have the 'datatype' {spec.dtype}.")
    shape, wanted = tensor.get("shape"), wire_shape(model.config, spec.name)
    if not (
        isinstance(shape, list) and all(type(n) is int and n >= 0 for n in shape) and fits(shape, wanted)
    ):
        raise Failure(
            400, f"The 'shape' of input '{spec.name}' must match {wanted}, where -1 means any size."
        )
    # One empty axis must not hide the size of the others, because a model's outputs can depend on them.
    if math.prod(size or 1 for size in shape) > limits.elements:
        raise past_limit(f"Input '{spec.name}' claims the shape {shape!s:.200}", "elements", limits.elements)
    if model.config.max_batch_size > 0 and shape[0] == 0:
        raise Failure(400, f"Input '{spec.name}' has no rows. Send at least one row.")
    return shape


def _from_data(data: Any, shape: list[int], spec: TensorSpec) -> Array:
    if isinstance(data, list):
        array = cast(data, TensorSpec(spec.name, spec.dtype, spec.shape))
        if array.size == math.prod(shape):
            return array.reshape(shape)
    raise Failure(
        400, f"The 'data' of input '{spec.name}' must be a list of as many values as its shape {shape} has."
    )


def _from_binary(data: memoryview, shape: list[int], spec: TensorSpec) -> Array:
    count = math.prod(shape)
    if spec.dtype != "BYTES" and len(data) == count * NUMPY_TYPES[spec.dtype].itemsize:
        return from_bytes(bytes(data), spec.dtype, shape)
    items: list[bytes] = []
    end = 0
    # Each element of a BYTES tensor follows its length.
    while spec.dtype == "BYTES" and len(items) < count and end + 4 <= len(data):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        items.append(bytes(data[start:end]))
    if (len(items), end) != (count, len(data)):
        raise Failure(400, f"The binary data of input '{spec.name}' does not match its shape {shape}.")
    return object_array(items, shape)


def _check_inputs(inputs: Tensors, model: Codec, limits: Limits) -> None:
    for spec in model.signature.inputs:
        if spec.name not in inputs and not spec.optional:
            raise Failure(400, f"The request is missing the required input '{spec.name}'.")
    if model.config.max_batch_size > 0 and not inputs:
        raise Failure(400, "The request has no rows. Send at least one input.")
    check_strings(inputs, model.signature, limits)


def _parameters(request: dict[str, Any]) -> Parameters:
    if not isinstance(parameters := request.get("parameters", {}), dict):
        raise Failure(400, "The field 'parameters' must be an object.")
    check_parameters(parameters)
    return parameters


def _output_parameters(tensor: dict[str, Any], spec: TensorSpec) -> Parameters:
    parameters: dict[str, Any] = tensor.get("parameters", {})
    if not all(
        isinstance(own, _OUTPUT_PARAMETERS.get(name, ())) and 0 <= own < 2**31
        for name, own in parameters.items()
    ):
        raise Failure(
            400,
            f"Output '{spec.name}' takes only the parameters 'binary_data' (true or false) and 'classification' (a "
            "whole number).",
        )
    if parameters.get("classification") and spec.dtype == "BYTES":
        raise Failure(400, f"Output '{spec.name}' does not contain scores, so remove its 'classification'.")
    return parameters
