"""A task's tensors, and its values as those tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.signature import BATCH, TensorSpec


def tensor(name: str, dtype: str, *row: int) -> TensorSpec:
    """One with a batch axis. `dtype` may be a kind of BYTES."""
    kind = dtype if dtype.islower() else None
    return TensorSpec(name, "BYTES" if kind else dtype, (-1, *row), kind, (BATCH, *[None] * len(row)))


def encoded(items: Sequence[str | bytes]) -> Array:
    return object_array([item.encode() if isinstance(item, str) else item for item in items], -1)


def decoded(array: Array) -> list[str]:
    return [item.decode() for item in array]


def floats(values: Any) -> Array:
    return np.asarray(values, np.float32)
