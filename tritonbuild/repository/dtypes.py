"""Tensor data types and tensor serialization. Types are identified by their names in Triton's protocol."""

import struct
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

from tritonbuild._backends.python import arrays

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# Arrays by tensor name. A BYTES tensor is an object array of `bytes`.
Tensors: TypeAlias = dict[str, Array]

NUMPY_TYPES: dict[str, np.dtype[Any]] = {**arrays.NUMPY_TYPES, "BF16": np.dtype(ml_dtypes.bfloat16)}
FLOATS = ("BF16", "FP16", "FP32", "FP64")  # From the least precise to the most.
# The exceptions that reading a tensor from malformed JSON or bytes can raise.
MALFORMED = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
    struct.error,
)
_NAMES = {dtype: name for name, dtype in NUMPY_TYPES.items()}


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """Return Triton's name for a NumPy type, or None if Triton has no such type."""
    return "BYTES" if dtype.kind in "OSUT" else _NAMES.get(dtype if dtype.isnative else dtype.newbyteorder())


def is_float(array: Array) -> bool:
    return dtype_name(array.dtype) in FLOATS


def config_name(dtype: str) -> str:
    return "TYPE_STRING" if dtype == "BYTES" else f"TYPE_{dtype}"


def from_config_name(name: str) -> str:
    return "BYTES" if name == "TYPE_STRING" else name.removeprefix("TYPE_")


def item_size(name: str) -> int:
    """Return the size in bytes of one element of a config type. For a string, only its length prefix counts."""
    dtype = from_config_name(name)
    return 4 if dtype == "BYTES" else NUMPY_TYPES[dtype].itemsize if dtype in NUMPY_TYPES else 0


def to_bytes(array: Array) -> bytes:
    """Serialize to Triton's raw format: row-major, little-endian, with a 4-byte length before each BYTES element."""
    if array.dtype.kind != "O":
        return array.tobytes()
    if all(type(item) is bytes for item in array.flat):  # This is twice as fast as tritonclient.
        return b"".join([part for item in array.flat for part in (len(item).to_bytes(4, "little"), item)])
    return serialize_byte_tensor(array).item()


def from_bytes(data: bytes, dtype: str, shape: list[int] | tuple[int, ...]) -> Array:
    """Deserialize the result of `to_bytes` into a writable array."""
    if dtype == "BYTES":
        return deserialize_bytes_tensor(data).reshape(shape)
    return np.frombuffer(bytearray(data), NUMPY_TYPES[dtype]).reshape(shape)
