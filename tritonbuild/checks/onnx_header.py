"""Reads the versions, inputs, outputs, operators and external files of an ONNX file without loading its weights."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO

from tritonbuild._backends.onnxruntime.onnx_rules import Graph, GraphTensor

# In the order of ONNX's TensorProto.DataType, starting at 1. Types 14 and 15 are complex, which Triton does not have.
_FIRST_TYPES = "FP32 UINT8 INT8 UINT16 INT16 INT32 INT64 STRING BOOL FP16 FP64 UINT32 UINT64"
_TYPES: dict[object, str] = {**dict(enumerate(_FIRST_TYPES.split(), 1)), 16: "BF16"}
NOT_A_TENSOR = "not a tensor type that Triton supports"
# The ai.onnx.ml opsets that release 23.12 does not support, each mapped to the main opset that was released with it.
ML_OPSETS = {4: 20, 5: 21}
_MAX_TEXT = 1 << 16
_WITH_SUBGRAPHS = ("If", "Loop", "Scan", "SequenceMap")

Span = tuple[int, int]


class NotOnnx(Exception):
    """The file is not valid ONNX. The message is a clause that says why."""


@dataclass
class Header:
    """What an ONNX file declares.

    Attributes:
        opset: The opset that a runtime must support to load the file.
        unshaped: The tensors that declare no shape. ONNX Runtime may infer their shapes.
        external: The minimum size in bytes of each external weights file, by its path relative to the ONNX file.
        operators: The domain and the name of each operator that the file uses and does not define as a function.
    """

    ir_version: int = 0
    opset: int = 0
    graph: Graph = field(default_factory=lambda: Graph({}, {}, {}))
    unshaped: set[str] = field(default_factory=set)
    external: dict[str, int] = field(default_factory=dict)
    operators: set[tuple[str, str]] = field(default_factory=set)


def read_header(path: Path) -> Header:
    header, functions = Header(), set()
    with path.open("rb") as file:
        reader = WireReader(file)
        for number, value in reader.fields((0, path.stat().st_size)):
            if number == 1 and isinstance(value, int):
                header.ir_version = value
            elif number == 7 and isinstance(value, tuple):
                _read_graph(reader, value, header)
            elif number == 25:
                entry = dict(reader.fields(value))
                functions.add((reader.text(entry.get(10)), reader.text(entry.get(1))))
                _read_operators(reader, [node for key, node in reader.fields(value) if key == 7], header)
            elif number == 8:
                entry = dict(reader.fields(value))
                domain, version = reader.text(entry.get(1)), entry.get(2, 0)
                if isinstance(version, int) and domain in ("", "ai.onnx", "ai.onnx.ml"):
                    needed = ML_OPSETS.get(version, 1) if domain == "ai.onnx.ml" else version
                    header.opset = max(header.opset, needed)
    if not header.graph.outputs:
        raise NotOnnx("it does not contain a graph with outputs")
    header.operators -= functions
    return header


class WireReader:
    """Reads protobuf's wire format. A field's value is a number, or the range of bytes that it occupies."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file

    def fields(self, span: int | Span | None) -> Iterator[tuple[int, int | Span]]:
        return ((number, value) for number, value, _ in self.fields_with_ends(span))

    def fields_with_ends(self, span: int | Span | None) -> Iterator[tuple[int, int | Span, int]]:
        """Yield each field's number and value, and the position after it."""
        place, end = span if isinstance(span, tuple) else (0, 0)
        while place < end:
            self._file.seek(place)
            head = self._file.read(20)
            key, used = _varint(head, 0)
            value: int | Span = 0
            if key & 7 in (0, 2):
                value, used = _varint(head, used)
            elif key & 7 in (1, 5):
                used += 8 if key & 7 == 1 else 4
            if not key >> 3 or key & 7 not in (0, 1, 2, 5):
                raise NotOnnx("it is not in the ONNX format")
            place += used
            if key & 7 == 2 and isinstance(value, int):
                value = (place, place := place + value)
            if place > end:
                raise NotOnnx("it is truncated, or is not in the ONNX format")
            yield key >> 3, value, place

    def read(self, start: int, end: int) -> bytes:
        self._file.seek(start)
        return self._file.read(end - start)

    def text(self, span: int | Span | None) -> str:
        start, end = span if isinstance(span, tuple) else (0, 0)
        return self.read(start, min(end, start + _MAX_TEXT)).decode(errors="replace")

    def first(self, span: int | Span | None, wanted: int) -> int | Span | None:
        return next((value for number, value in self.fields(span) if number == wanted), None)


def _read_graph(reader: WireReader, span: Span, header: Header) -> None:
    weights = set()
    inputs: dict[str, GraphTensor] = {}
    for number, value in reader.fields(span):
        if number == 1:
            _read_operators(reader, [value], header)
        elif number == 5:
            weights.add(_read_weight(reader, value, header))
        elif number in (11, 12):
            name, tensor = _read_tensor(reader, value, header)
            (inputs if number == 11 else header.graph.outputs)[name] = tensor
    for name, tensor in inputs.items():
        (header.graph.overridable if name in weights else header.graph.inputs)[name] = tensor


def _read_operators(reader: WireReader, nodes: list[int | Span], header: Header) -> None:
    """Record the operators of these nodes, and the operators and weights in their branches and loop bodies."""
    while nodes:
        fields = list(reader.fields(nodes.pop()))
        node = dict(fields)
        header.operators.add(operator := (reader.text(node.get(7)), reader.text(node.get(4))))
        for number, attribute in fields if operator[1] in _WITH_SUBGRAPHS else ():
            for key, inner in reader.fields(reader.first(attribute, 6)) if number == 5 else ():
                if key == 1:
                    nodes.append(inner)
                elif key == 5:
                    _read_weight(reader, inner, header)


def _read_weight(reader: WireReader, span: int | Span, header: Header) -> str:
    name, place = "", {}
    for number, value in reader.fields(span):
        if number == 8:
            name = reader.text(value)
        elif number == 13:
            entry = dict(reader.fields(value))
            place[reader.text(entry.get(1))] = reader.text(entry.get(2))
    if "location" in place:
        end = sum(int(place[key]) for key in ("offset", "length") if place.get(key, "").isdecimal())
        header.external[place["location"]] = max(end, header.external.get(place["location"], 0))
    return name


def _read_tensor(reader: WireReader, span: int | Span, header: Header) -> tuple[str, GraphTensor]:
    described = dict(reader.fields(span))
    name = reader.text(described.get(1))
    tensor = dict(reader.fields(reader.first(described.get(2), 1)))
    if 2 not in tensor:
        header.unshaped.add(name)
    sizes = [reader.first(dim, 1) for _, dim in list(reader.fields(tensor.get(2)))]
    shape = tuple(size if isinstance(size, int) and size < 2**63 else -1 for size in sizes)
    element = _TYPES.get(tensor.get(1))
    return name, GraphTensor(f"TYPE_{element}" if element else NOT_A_TENSOR, shape)


def _varint(data: bytes, place: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[place : place + 10]):
        value |= (byte & 127) << 7 * shift
        if byte < 128:
            return value, place + shift + 1
    raise NotOnnx("it is truncated, or is not in the ONNX format")
