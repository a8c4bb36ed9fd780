"""Reading an ONNX file without loading the weights of a large model into memory."""

from pathlib import Path
from typing import Any, BinaryIO

import onnx
from google.protobuf.message import DecodeError

from tritonbuild.builder.graph import onnx_graph

_VARINT, _LENGTH_PREFIXED = 0, 2  # Protobuf's wire types.
_FIXED_SIZES = {1: 8, 5: 4}
_GRAPH = (onnx.ModelProto, onnx.ModelProto.GRAPH_FIELD_NUMBER)
_INITIALIZER = (onnx.GraphProto, onnx.GraphProto.INITIALIZER_FIELD_NUMBER)
_RAW_DATA = (onnx.TensorProto, onnx.TensorProto.RAW_DATA_FIELD_NUMBER)


def read_model(path: Path) -> onnx.ModelProto:
    """Read the graph. The large weights of a large file become external data whose location is that same file.

    `onnx.load` would hold them in memory twice: as the file's bytes, and in the parsed message.
    """
    size = path.stat().st_size
    if size <= onnx_graph.MAX_INLINE_BYTES:
        return onnx.load(path, format="protobuf", load_external_data=False)
    model = onnx.ModelProto()
    with path.open("rb") as file:
        _read_into(model, file, size)
    return model


def _read_into(message: Any, file: BinaryIO, end: int) -> None:
    """Parse the file from its current position up to `end`, one field at a time."""
    while (start := file.tell()) < end:
        number, size = _field_header(file)
        offset, field = file.tell(), (type(message), number)
        if offset + size > end:
            raise DecodeError("it is truncated, or is not in the ONNX format")
        is_large = size >= onnx_graph.MIN_EXTERNAL_BYTES
        if is_large and field == _GRAPH:
            _read_into(message.graph, file, offset + size)
        elif is_large and field == _INITIALIZER:
            _read_into(message.initializer.add(), file, offset + size)
        elif is_large and field == _RAW_DATA:
            for key, value in {"location": Path(file.name).name, "offset": offset, "length": size}.items():
                message.external_data.add(key=key, value=str(value))
            file.seek(offset + size)
        else:
            file.seek(start)
            message.MergeFromString(file.read(offset + size - start))
    # This comes last, because the file may state the default location after the data.
    if isinstance(message, onnx.TensorProto) and message.external_data:
        message.data_location = onnx.TensorProto.EXTERNAL


def _field_header(file: BinaryIO) -> tuple[int, int]:
    """Return the next field's number, and how many of its bytes are still to be read."""
    number, wire_type = divmod(_varint(file), 8)
    if wire_type == _LENGTH_PREFIXED:
        return number, _varint(file)
    if wire_type == _VARINT:
        _varint(file)
    return number, _FIXED_SIZES.get(wire_type, 0)


def _varint(file: BinaryIO) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1), "little")
        value |= (byte & 127) << shift
        if byte < 128:
            break
    return value
