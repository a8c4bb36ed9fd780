"""Turning what a caller passes into the tensor type that a model declares, losing only float rounding."""

import numbers
from typing import Any

import numpy as np

from tritonbuild.errors import RequestError
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, Array, as_array, is_float
from tritonbuild.repository.signature import TensorSpec


def cast(value: Any, spec: TensorSpec) -> Array:
    wanted = NUMPY_TYPES[spec.dtype]
    if type(value) is np.ndarray and value.dtype == wanted and spec.dtype != "BYTES":
        return value
    try:
        array = as_array(value)
    except (ValueError, TypeError) as error:
        raise RequestError(
            f"Input '{spec.name}' must be an array, or lists of equal length at each level: {error}"
        ) from error
    if spec.dtype == "BYTES":
        return _to_bytes(array, spec)
    if array.dtype == wanted:
        return array
    if array.dtype.kind not in "biu" and not is_float(array):
        for item in array.flat:
            if not isinstance(item, numbers.Real):
                raise RequestError(f"Input '{spec.name}' takes {spec.dtype} numbers, but got {_show(item)}.")
    return _to_float(array, spec) if spec.dtype in FLOATS else _to_integer(array, spec)


def _to_float(array: Array, spec: TensorSpec) -> Array:
    try:
        exact = array.astype(np.float64) if array.dtype.kind == "O" else array
    except OverflowError as error:
        raise RequestError(f"Input '{spec.name}' holds a number too large for {spec.dtype}.") from error
    with np.errstate(over="ignore"):
        result = exact.astype(NUMPY_TYPES[spec.dtype])
    overflowed = np.isinf(result)
    if overflowed.any() and (overflowed := overflowed & np.isfinite(exact)).any():
        raise RequestError(
            f"Input '{spec.name}' is {spec.dtype}, which cannot hold {exact[overflowed].flat[0]}. "
            "Scale the values down."
        )
    return result


def _to_integer(array: Array, spec: TensorSpec) -> Array:
    wanted = NUMPY_TYPES[spec.dtype]
    low, high = (0, 1) if spec.dtype == "BOOL" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
    # Python compares integers and floats exactly, where NumPy would first round one of them.
    if array.dtype.kind in "biu":
        suspects = [int(array.min()), int(array.max())] if array.size else []
    elif array.dtype.kind == "O":
        suspects = list(array.flat)
    else:
        flat = array.astype(np.float64).ravel()
        suspects = (
            [*flat[flat != np.rint(flat)][:1].tolist(), *np.sort(flat)[[0, -1]].tolist()] if flat.size else []
        )
    for value in suspects:
        if not low <= value <= high or value != int(value):
            raise RequestError(
                f"Input '{spec.name}' is {spec.dtype}, which holds whole numbers from {low} to {high}, "
                f"but got {value}. Cast it yourself if that loss is meant."
            )
    return array.astype(wanted)


def _to_bytes(array: Array, spec: TensorSpec) -> Array:
    encoded = np.empty(array.size, dtype=object)
    for index, item in enumerate(array.flat):
        try:
            if isinstance(item, str) and spec.kind != "bytes":
                encoded[index] = item.encode()
            elif isinstance(item, bytes | bytearray):
                encoded[index] = bytes(item)
                if spec.kind == "text":
                    item.decode()
            else:
                wanted = {"bytes": "bytes", "text": "text"}.get(spec.kind or "", "text or bytes")
                raise RequestError(f"Input '{spec.name}' takes {wanted}, but got {_show(item)}.")
        except UnicodeError as error:
            raise RequestError(f"Input '{spec.name}' takes text that is valid UTF-8: {error}") from error
    return encoded.reshape(array.shape)


def _show(item: object) -> str:
    return f"{type(item).__name__} {repr(item)[:60]}"
