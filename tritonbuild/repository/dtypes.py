"""The one table of tensor types, and the bytes of a tensor. Types go by their name in Triton's protocol."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from tritonclient.utils import deserialize_bytes_tensor, serialize_byte_tensor

Array: TypeAlias = np.ndarray[Any, np.dtype[Any]]
# Arrays by tensor name. A BYTES tensor is an object array of `bytes`.
Tensors: TypeAlias = dict[str, Array]

NUMPY_TYPES: dict[str, np.dtype[Any]] = {
    "BOOL": np.dtype(np.bool_),
    "UINT8": np.dtype(np.uint8),
    "UINT16": np.dtype(np.uint16),
    "UINT32": np.dtype(np.uint32),
    "UINT64": np.dtype(np.uint64),
    "INT8": np.dtype(np.int8),
    "INT16": np.dtype(np.int16),
    "INT32": np.dtype(np.int32),
    "INT64": np.dtype(np.int64),
    "FP16": np.dtype(np.float16),
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "FP32": np.dtype(np.float32),
    "FP64": np.dtype(np.float64),
    "BYTES": np.dtype(object),
}
FLOATS = ("BF16", "FP16", "FP32", "FP64")  # From the least precise to the most.
_NAMES = {dtype: name for name, dtype in NUMPY_TYPES.items()}


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """Triton's name for a NumPy type, or None where Triton has no such type."""
    return "BYTES" if dtype.kind in "OSUT" else _NAMES.get(dtype if dtype.isnative else dtype.newbyteorder())


def is_float(array: Array) -> bool:
    return dtype_name(array.dtype) in FLOATS


def config_name(dtype: str) -> str:
    return "TYPE_STRING" if dtype == "BYTES" else f"TYPE_{dtype}"


def from_config_name(name: str) -> str:
    return "BYTES" if name == "TYPE_STRING" else name.removeprefix("TYPE_")


def as_array(value: Any) -> Array:
    """An array, a framework's tensor, a number, text or nested lists of those, as a NumPy array."""
    if isinstance(value, np.ndarray):
        return value
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":  # torch cannot hand these to NumPy.
            return tensor.float().numpy().astype(NUMPY_TYPES["BF16"])
        return tensor.numpy()
    first = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if isinstance(first, str | bytes):  # NumPy's own string types drop trailing NUL bytes.
        return np.array(value, dtype=object)
    if first is not value and hasattr(first, "detach"):
        return np.array([as_array(item) for item in value])
    array = np.asarray(value)
    if array.dtype.kind in "SU" or (
        array.dtype.kind == "f" and isinstance(first, int) and np.abs(array).max() >= 2**53
    ):
        return np.array(value, dtype=object)  # NumPy would turn numbers into text, or round large integers.
    return array


def to_bytes(array: Array) -> bytes:
    """Triton's raw form: row-major and little-endian, with a 4-byte length before each BYTES element."""
    if array.dtype.kind != "O":
        return array.tobytes()
    return serialize_byte_tensor(array).item() if array.size else b""


def from_bytes(data: bytes, dtype: str, shape: list[int] | tuple[int, ...]) -> Array:
    """The inverse of `to_bytes`. The array is writable."""
    if dtype == "BYTES":
        return deserialize_bytes_tensor(data).reshape(shape)
    return np.frombuffer(bytearray(data), NUMPY_TYPES[dtype]).reshape(shape)
