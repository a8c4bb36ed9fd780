"""Checks a request in Triton's own format. Triton 24.10 trusts the shapes in it, and recurses into its lists."""

import math
import struct
from collections.abc import Iterator
from typing import Any

from tritonbuild.client.codec import Codec
from tritonbuild.gateway.bodies import read_object
from tritonbuild.gateway.contents import check_items, check_rows
from tritonbuild.gateway.failures import Failure, past_limit
from tritonbuild.gateway.settings import Limits
from tritonbuild.repository.signature import TensorSpec


def check_infer(body: bytes, json_size: int, model: Codec, limits: Limits) -> None:
    specs = {spec.name: spec for spec in model.signature.inputs}
    if json_size == 0 and body:  # The whole body is the value of the only input.
        check_items([(spec, body) for spec in specs.values() if spec.dtype == "BYTES"], limits)
        return
    request = read_object(body[:json_size], limits)
    _tensors(request, "outputs")
    binary, elements = memoryview(body)[json_size:], 0
    items: list[tuple[TensorSpec, bytes]] = []
    for tensor in _tensors(request, "inputs"):
        if (spec := specs.pop(tensor["name"], None)) is None:
            names = ", ".join(own.name for own in model.signature.inputs)
            raise Failure(
                400, f"Input {tensor['name'][:100]!r} is unknown or repeated. The inputs are: {names}."
            )
        count = _count(tensor, spec, limits)
        if (elements := elements + count) > limits.elements:
            raise past_limit(f"The request's shapes have {elements:,} elements", "elements", limits.elements)
        size = tensor.get("parameters", {}).get("binary_data_size")
        if size is not None and not (type(size) is int and 0 <= size <= len(binary) and "data" not in tensor):
            raise Failure(400, f"Input '{spec.name}' has a 'binary_data_size' that does not match the body.")
        data, binary = binary[: size or 0], binary[size or 0 :]
        if spec.dtype == "BYTES":
            check_rows(count, limits)
            strings = _strings(tensor.get("data")) if size is None else _unpacked(data, count, spec)
            items += [(spec, item) for item in strings]
    check_items(items, limits)


def check_generate(body: bytes, model: Codec, limits: Limits) -> None:
    request = read_object(body, limits)
    items: list[tuple[TensorSpec, bytes]] = []
    for spec in model.signature.inputs:
        strings = list(_strings(request.get(spec.name)))
        check_rows(len(strings), limits)
        items += [(spec, item) for item in strings]
    check_items(items, limits)


def _tensors(request: dict[str, Any], side: str) -> list[dict[str, Any]]:
    tensors = request.get(side, [])
    if not isinstance(tensors, list) or not all(map(_is_tensor, tensors)):
        raise Failure(400, f"The field '{side}' must be a list of tensors, each an object with a 'name'.")
    if any(key.startswith("shared_memory") for tensor in tensors for key in tensor.get("parameters", ())):
        raise Failure(
            403, "Shared memory is not available through the gateway. Send the data in the request."
        )
    return tensors


def _is_tensor(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and isinstance(value.get("name"), str)
        and isinstance(value.get("parameters", {}), dict)
    )


def _count(tensor: dict[str, Any], spec: TensorSpec, limits: Limits) -> int:
    """Return the number of elements that a tensor claims to have."""
    if tensor.get("datatype") != spec.dtype:
        raise Failure(400, f"Input '{spec.name}' must have the 'datatype' {spec.dtype}.")
    shape: Any = tensor.get("shape")
    is_list = isinstance(shape, list) and len(shape) <= len(spec.shape) + 1
    if not is_list or not all(type(size) is int and size >= 0 for size in shape):
        raise Failure(400, f"The 'shape' of input '{spec.name}' must be a list of sizes that matches {spec}.")
    # One empty axis must not hide the size of the others, because a model's outputs can depend on them.
    if math.prod(filter(None, shape)) > limits.elements:
        what = f"Input '{spec.name}' claims the shape {str(shape)[:200]}"
        raise past_limit(what, "elements", limits.elements)
    return math.prod(shape)


def _strings(data: Any) -> Iterator[bytes]:
    if isinstance(data, str):
        yield data.encode()
    elif isinstance(data, list):
        for item in data:
            yield from _strings(item)


def _unpacked(data: memoryview, count: int, spec: TensorSpec) -> list[bytes]:
    """Split a binary BYTES tensor, in which each element follows its length."""
    items: list[bytes] = []
    end = 0
    while len(items) < count and end + 4 <= len(data):
        start = end + 4
        end = start + struct.unpack_from("<I", data, end)[0]
        items.append(bytes(data[start:end]))
    if (len(items), end) != (count, len(data)):
        raise Failure(
            400, f"The binary data of input '{spec.name}' does not contain {count:,} whole elements."
        )
    return items
