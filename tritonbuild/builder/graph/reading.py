"""Reading an ONNX file without loading the weights of a large model into memory."""

from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from tritonbuild.builder.graph import onnx_graph
from tritonbuild.checks.onnx_header import NotOnnx, Span, WireReader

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
        try:
            _read_into(model, WireReader(file), (0, size), path.name)
        except NotOnnx as error:
            raise DecodeError(str(error)) from None
    return model


def _read_into(message: Any, reader: WireReader, span: Span, location: str) -> None:
    """Parse a part of the file named `location`, one field at a time."""
    start = span[0]
    for number, value, end in reader.fields_with_ends(span):
        offset, field = value[0] if isinstance(value, tuple) else end, (type(message), number)
        is_large = end - offset >= onnx_graph.MIN_EXTERNAL_BYTES
        if is_large and field == _GRAPH:
            _read_into(message.graph, reader, (offset, end), location)
        elif is_large and field == _INITIALIZER:
            _read_into(message.initializer.add(), reader, (offset, end), location)
        elif is_large and field == _RAW_DATA:
            for key, own in {"location": location, "offset": offset, "length": end - offset}.items():
                message.external_data.add(key=key, value=str(own))
        else:
            message.MergeFromString(reader.read(start, end))
        start = end
    # This comes last, because the file may state the default location after the data.
    if isinstance(message, onnx.TensorProto) and message.external_data:
        message.data_location = onnx.TensorProto.EXTERNAL
