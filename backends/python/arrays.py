"""Anything array-like as a NumPy array, and casts that lose nothing but float rounding."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ..common import BadRequest

# By Triton's names. NumPy itself has no BF16.
NUMPY_TYPES: dict[str, Any] = {
    "BOOL": np.dtype(np.bool_),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
MAX_AXES = 32  # NumPy 1's limit.


class Unfit(BadRequest):
    """A value does not fit a tensor. The message continues a sentence that starts with the tensor."""


def as_array(value: Any) -> Any:
    """An array, a framework's tensor, a number, text or nested lists of those, as a NumPy array."""
    if isinstance(value, np.ndarray):
        return _unmasked(value)
    if is_series(value) and not isinstance(value.dtype, np.dtype) and value.hasnans:
        return value.astype(object).to_numpy()  # pandas would make NaN of NA, and floats of the integers.
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":  # torch cannot hand these to NumPy.
            return _bfloat16(tensor.float().numpy())
        return tensor.numpy()
    first, depth = value, 0
    while isinstance(first, (list, tuple)) and first:
        first, depth = first[0], depth + 1
        if depth > MAX_AXES:
            raise ValueError(f"it is nested over {MAX_AXES} levels deep")
    if depth:
        _check_masks(value, depth)
    if isinstance(first, (str, bytes)):  # NumPy's own string types drop trailing NUL bytes.
        return np.array(value, dtype=object)
    if first is not value and hasattr(first, "detach"):
        return np.array([as_array(item) for item in value])
    array = np.asarray(value)
    rounded = array.dtype.kind == "f" and isinstance(first, int) and np.abs(array).max() >= 2**53
    if rounded or array.dtype.kind in "SU":  # NumPy has rounded large integers, or made text of numbers.
        return np.array(value, dtype=object)
    return array


def checked_array(value: Any) -> Any:
    try:
        return as_array(value)
    except Unfit:
        raise
    except (ValueError, TypeError) as error:
        raise Unfit(f"must be an array, or lists of equal length at each level: {error}") from error


def cast_numbers(value: Any, name: str, wanted: Any) -> Any:
    """`value` as an array of the NumPy type `wanted`, which Triton calls `name`."""
    array = value if type(value) is np.ndarray else checked_array(value)
    if array.dtype == wanted:
        return array
    if not array.size:
        return np.empty(array.shape, wanted)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        for item in array.flat:
            if not isinstance(item, (numbers.Real, np.bool_)) or isinstance(item, np.timedelta64):
                raise Unfit(f"takes {name} numbers, but got {show(item)}")
    return _to_integer(array, name, wanted) if wanted.kind in "biu" else _to_float(array, name, wanted)


def object_array(items: Any, shape: Any) -> Any:
    """An array of these very objects. `numpy.array` would look inside lists and images."""
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def is_series(value: Any) -> bool:
    return type(value).__name__ == "Series" and type(value).__module__.startswith("pandas")


def check_labels(value: Any) -> None:
    """A Series travels as its values. Row numbers may stay behind, but labels are data."""
    if is_series(value) and len(value) and value.index.dtype.kind not in "iu":
        raise Unfit(
            "holds a pandas Series, whose labels would be lost. Use to_frame(), to_dict() or to_numpy()"
        )


def check_keys(mapping: Any) -> None:
    for key in mapping:
        if not isinstance(key, str):
            raise Unfit(
                f"holds the dict key {show(key)}, but JSON's keys are text. Use text keys, or a list of pairs"
            )


def listed(array: Any) -> Any:
    """An array, a tensor or one of their numbers in Python's own types."""
    if isinstance(array, (np.ndarray, np.generic)) and array.dtype.kind in "mM":  # They would be integers.
        raise Unfit(f"holds NumPy's {array.dtype}. Convert it to text, or use a frame's column of that type")
    check_labels(array)
    return _unmasked(array).tolist()


def show(item: object) -> str:
    return f"{type(item).__name__} {repr(item)[:60]}"


def _unmasked(array: Any) -> Any:
    if type(array) is np.ndarray or not isinstance(array, np.ma.MaskedArray):
        return array
    if array.mask.tobytes().strip(b"\0"):  # `any` fails on the mask of an array with fields.
        raise Unfit(
            "holds a masked array, whose mask would be lost. Fill it, as with filled(numpy.nan), or pass "
            "the mask as an array of its own"
        )
    return np.asarray(array)


def _check_masks(items: Any, depth: int) -> None:
    """NumPy drops the masks of arrays in a list without a word."""
    if not {int, float, bool, str, bytes}.issuperset(map(type, items)):
        for item in items:
            if isinstance(item, (list, tuple)) and depth:
                _check_masks(item, depth - 1)
            else:
                _unmasked(item)


def _bfloat16(array: Any) -> Any:
    try:
        import ml_dtypes
    except ImportError:  # Inside a server, where float32 holds the same values.
        return array
    return array.astype(ml_dtypes.bfloat16)


def _to_float(array: Any, name: str, wanted: Any) -> Any:
    try:
        exact = array.astype(np.float64) if array.dtype.kind == "O" else array
    except OverflowError as error:
        raise Unfit(f"holds a number too large for {name}") from error
    with np.errstate(over="ignore"):
        result = exact.astype(wanted)
    if np.isinf(result).any():
        overflowed = exact[np.isinf(result) & np.isfinite(exact)]
        if overflowed.size:
            raise Unfit(f"is {name}, which cannot hold {overflowed.flat[0]}")
    return result


def _to_integer(array: Any, name: str, wanted: Any) -> Any:
    low, high = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
    # Python compares integers and floats exactly, where NumPy would first round one of them.
    if array.dtype.kind == "O":
        suspects = list(array.flat)
    elif array.dtype.kind in "biu":
        suspects = [int(array.min()), int(array.max())]
    else:
        flat = array.astype(np.float64).ravel()
        suspects = [*flat[flat != np.rint(flat)][:1].tolist(), float(flat.min()), float(flat.max())]
    for value in suspects:
        if not low <= value <= high or value != int(value):
            raise Unfit(f"is {name}, which holds whole numbers from {low} to {high}, but got {value}")
    return array.astype(wanted)
