"""Makes a float32 copy of a module with 16-bit weights, for a user who asks for FP32."""

import copy
import itertools
from typing import Any

import numpy as np
import torch

from tritonbuild._backends.python import nesting
from tritonbuild.builder.sources.pytorch.module import HALF_TYPES, runs_on, unwrapped
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe
from tritonbuild.repository.dtypes import dtype_name


def in_float32(module: Any, calls: list[Any], description: str) -> tuple[Any, list[Any], list[str]]:
    """Return the module and the examples to build, and notes for the report. The arguments are not changed."""
    module = unwrapped(module)
    tensors = itertools.chain(module.parameters(), module.buffers())
    types = " and ".join(sorted({str(own.dtype).removeprefix("torch.") for own in tensors if _is_half(own)}))
    if not types or not calls:
        return module, calls, []
    widened, wide_calls = _copy(module, description), [_widened_example(call) for call in calls]
    if not runs_on(widened, wide_calls[0]) and runs_on(module, calls[0]):
        note = (
            f"the {types} weights were not converted to float32, because the model then fails on example 1; remove "
            f"any casts to {types} from its code"
        )
        return module, calls, [note]
    note = (
        f"the {types} weights were converted to float32, as were any 16-bit examples, because FP32 was requested; "
        f"the parity check compares with that float32 copy, whose outputs can differ slightly from those in {types}"
    )
    return widened, wide_calls, [note]


def _copy(module: Any, description: str) -> Any:
    """Unlike `Module.float`, this keeps float64 weights, and also converts tensors that are plain attributes."""
    try:
        with torch.no_grad():
            result = copy.deepcopy(module)._apply(_widened)
    except Exception as error:
        raise BuildError(
            f"{description} cannot be copied to convert it to float32: {describe(error)}. Convert it yourself with "
            "`model.float()`, and use float32 examples."
        ) from error
    for part in result.modules():
        vars(part).update({name: _widened(value) for name, value in vars(part).items() if _is_half(value)})
    return result


def _widened_example(call: Any) -> Any:
    found = nesting.leaves(call, _is_half)
    return nesting.substitute(call, {path: _widened(leaf) for path, leaf in found if _is_half(leaf)})


def _is_half(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic):
        return dtype_name(value.dtype) in ("FP16", "BF16")
    return torch.is_tensor(value) and value.dtype in HALF_TYPES


def _widened(value: Any) -> Any:
    if not _is_half(value):
        return value
    return value.float() if torch.is_tensor(value) else value.astype(np.float32)
