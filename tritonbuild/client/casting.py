"""Converts a caller's value to the tensor type that a model declares. Only floating-point rounding is allowed."""

from typing import Any

from tritonbuild._backends.python import kinds
from tritonbuild._backends.python.arrays import ConversionError, cast_numbers
from tritonbuild.errors import RequestError
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array
from tritonbuild.repository.signature import TensorSpec


def cast(value: Any, spec: TensorSpec) -> Array:
    try:
        if spec.dtype == "BYTES":
            return kinds.encode(value, spec.kind, len(spec.shape), spec.schema)
        return cast_numbers(value, spec.dtype, NUMPY_TYPES[spec.dtype])
    except ConversionError as error:
        raise RequestError(f"Input '{spec.name}' {error}.") from None
