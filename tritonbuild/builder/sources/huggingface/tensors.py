"""Helpers that declare a task's tensors and convert values to and from them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.signature import BATCH, TensorSpec


def tensor(name: str, dtype: str, *row: int) -> TensorSpec:
    """Declare a tensor with a batch axis. `dtype` is a Triton type, or a kind of BYTES such as "text"."""
    kind = dtype if dtype.islower() else None
    return TensorSpec(name, "BYTES" if kind else dtype, (-1, *row), kind, (BATCH, *[None] * len(row)))


def encoded(items: Sequence[str | bytes]) -> Array:
    return object_array([item.encode() if isinstance(item, str) else item for item in items], -1)


def decoded(array: Array) -> list[str]:
    return [item.decode() for item in array]


def floats(values: Any) -> Array:
    return np.asarray(values, np.float32)
