"""Converts array-like values to NumPy arrays, and casts them without any loss other than float rounding."""

from __future__ import annotations

import numbers
from typing import Any

import numpy as np

from ..common import BadRequest

# NumPy dtypes, keyed by Triton's type names. NumPy has no BF16 type.
NUMPY_TYPES: dict[str, Any] = {
    "BOOL": np.dtype(np.bool_),
    **{f"UINT{bits}": np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{f"INT{bits}": np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"FP{bits}": np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    "BYTES": np.dtype(object),
}
MAX_AXES = 32  # The maximum in NumPy 1.


class ConversionError(BadRequest):
    """A value cannot be converted to or from a tensor.

    Unless the message is a full sentence, it continues one that starts with the tensor, such as "Input 'x' ...".
    """


class OutputError(ConversionError):
    """A spec's result does not match its signature."""

    blames_request = False


def as_array(value: Any) -> Any:
    """Convert an array, a framework tensor, a number, a string, or nested lists of these, to a NumPy array."""
    if isinstance(value, np.ndarray):
        return _unmasked(value)
    if is_series(value) and not isinstance(value.dtype, np.dtype) and value.hasnans:
        # pandas would otherwise convert NA to NaN, and the integers to floats.
        return value.astype(object).to_numpy()
    if hasattr(value, "detach") and hasattr(value, "cpu"):
        tensor = value.detach().cpu()
        if str(tensor.dtype) == "torch.bfloat16":  # torch cannot convert bfloat16 to NumPy.
            return _bfloat16(tensor.float().numpy())
        return tensor.numpy()
    first, depth = value, 0
    while isinstance(first, (list, tuple)) and first:
        first, depth = first[0], depth + 1
        if depth > MAX_AXES:
            raise ValueError(f"it is nested more than {MAX_AXES} levels deep")
    # NumPy's own string types drop trailing NUL bytes, and give every element the size of the longest.
    if isinstance(value, (str, bytes)) or (depth and _has_strings(value, depth)):
        return np.array(value, dtype=object)
    if first is not value and hasattr(first, "detach"):
        return np.array([as_array(item) for item in value])
    array = np.asarray(value)
    rounded = array.dtype.kind == "f" and isinstance(first, int) and np.abs(array).max() >= 2**53
    if rounded or array.dtype.kind in "SU":  # NumPy rounded large integers, or converted numbers to strings.
        return np.array(value, dtype=object)
    return array


def checked_array(value: Any) -> Any:
    try:
        return as_array(value)
    except ConversionError:
        raise
    except (ValueError, TypeError) as error:
        raise ConversionError(
            "must be an array, or nested lists that have equal lengths at each level. Pad the rows to the same "
            f"length ({str(error).rstrip('.')})"
        ) from error


def cast_numbers(value: Any, name: str, wanted: Any) -> Any:
    """Cast `value` to an array of the NumPy dtype `wanted`. `name` is the name of that type in error messages."""
    array = value if type(value) is np.ndarray else checked_array(value)
    if array.dtype == wanted:
        return array
    if not array.size:
        return np.empty(array.shape, wanted)
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        for item in array.flat:
            if not isinstance(item, (numbers.Real, np.bool_)) or isinstance(item, np.timedelta64):
                raise ConversionError(f"requires {name} numbers, but got {show(item)}")
    return _to_integer(array, name, wanted) if wanted.kind in "biu" else _to_float(array, name, wanted)


def object_array(items: Any, shape: Any) -> Any:
    """Create an object array of exactly these items. `numpy.array` would unpack lists and images."""
    array = np.empty(len(items), dtype=object)
    for index, item in enumerate(items):
        array[index] = item
    return array.reshape(shape)


def is_series(value: Any) -> bool:
    return type(value).__name__ == "Series" and type(value).__module__.startswith("pandas")


def check_labels(value: Any) -> None:
    """Reject a Series that has labels. Only its values are sent, which is acceptable only for an integer index."""
    if is_series(value) and len(value) and value.index.dtype.kind not in "iu":
        raise ConversionError(
            "contains a pandas Series, whose index labels would be lost. Convert it with `to_frame()`, "
            "`to_dict()` or `to_numpy()`"
        )


def check_keys(mapping: Any) -> None:
    for key in mapping:
        if not isinstance(key, str):
            raise ConversionError(
                f"contains the dict key {show(key)}, but JSON keys must be strings. Use string keys, or a list of "
                "pairs"
            )


def listed(array: Any) -> Any:
    """Convert an array, a tensor or a scalar from one of them to built-in Python types."""
    # `tolist` would turn these times into integers.
    if isinstance(array, (np.ndarray, np.generic)) and array.dtype.kind in "mM":
        raise ConversionError(
            f"contains NumPy {array.dtype} values, which are not supported here. Convert them to strings, or put "
            "them in a DataFrame column of that type"
        )
    check_labels(array)
    return _unmasked(array).tolist()


def show(item: object) -> str:
    return f"{type(item).__name__} {repr(item)[:60]}"


def _unmasked(array: Any) -> Any:
    """Convert a subclass of ndarray to a plain array, because some, such as `numpy.matrix`, reshape differently."""
    if type(array) is np.ndarray or not isinstance(array, np.ndarray):
        return array
    # `any` fails on the mask of a structured array.
    if isinstance(array, np.ma.MaskedArray) and array.mask.tobytes().strip(b"\0"):
        raise ConversionError(
            "contains a masked array, whose mask would be lost. Fill the masked values, for example with "
            "`filled(numpy.nan)`, or pass the mask as a separate array"
        )
    return np.asarray(array)


def _has_strings(items: Any, depth: int) -> bool:
    """Whether nested lists contain a string. Reject masked arrays, whose masks NumPy would silently drop."""
    types = set(map(type, items))
    found = any(issubclass(kind, (str, bytes)) for kind in types)
    if not types <= {int, float, bool, str, bytes}:
        for item in items:
            if isinstance(item, (list, tuple)) and depth:
                found |= _has_strings(item, depth - 1)
            else:
                _unmasked(item)
    return found


def _bfloat16(array: Any) -> Any:
    try:
        import ml_dtypes
    except ImportError:  # A server may not have ml_dtypes. float32 represents the same values exactly.
        return array
    return array.astype(ml_dtypes.bfloat16)


def _to_float(array: Any, name: str, wanted: Any) -> Any:
    try:
        exact = array.astype(np.float64) if array.dtype.kind == "O" else array
    except OverflowError as error:
        raise ConversionError(f"contains a number that is too large for {name}") from error
    with np.errstate(over="ignore"):
        result = exact.astype(wanted)
    if np.isinf(result).any():
        overflowed = exact[np.isinf(result) & np.isfinite(exact)]
        if overflowed.size:
            raise ConversionError(
                f"has type {name}, but the value {overflowed.flat[0]} is outside the range of that type"
            )
    return result


def _to_integer(array: Any, name: str, wanted: Any) -> Any:
    low, high = (0, 1) if wanted.kind == "b" else (np.iinfo(wanted).min, np.iinfo(wanted).max)
    # Compare in Python, which compares integers with floats exactly. NumPy would first round one of them.
    if array.dtype.kind == "O":
        suspects = list(array.flat)
    elif array.dtype.kind in "biu":
        suspects = [int(array.min()), int(array.max())]
    else:
        flat = array.astype(np.float64).ravel()
        suspects = [*flat[flat != np.rint(flat)][:1].tolist(), float(flat.min()), float(flat.max())]
    for value in suspects:
        if not low <= value <= high or value != int(value):
            raise ConversionError(
                f"has type {name}, which requires integers from {low} to {high}, but got {value}"
            )
    return array.astype(wanted)
