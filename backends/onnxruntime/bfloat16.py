"""Passes BF16 tensors into and out of Triton's Python backend.

NumPy has no BF16 type, so the backend exposes these tensors only through DLPack. The functions here switch a DLPack
tensor's element type between BF16 and uint16, which does not change its bits.
"""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

_UNSIGNED, _BFLOAT = 1, 4  # DLDataTypeCode
_CPU = (1, 0)  # DLDevice
# In a DLTensor the type code follows a data pointer, a device (two int32) and a rank (one int32).
_TYPE_CODE_OFFSET = ctypes.sizeof(ctypes.c_void_p) + 12

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_rename_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_SetName", ctypes.pythonapi)
)
_CONSUMED = b"used_dltensor"  # A capsule stores only a pointer to its name, so this object must stay alive.


class _Exporter:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def bits_of(tensor: Any) -> Any:
    """Return the bits of a Triton BF16 tensor as a uint16 array."""
    return np.from_dlpack(_Exporter(_relabel(tensor.to_dlpack(), _UNSIGNED))).copy()


def tensor_of(from_dlpack: Any, name: str, bits: Any) -> Any:
    """Create a Triton BF16 tensor from a uint16 array of its bits. `from_dlpack` is `Tensor.from_dlpack`."""
    capsule = _relabel(np.array(bits, order="C").__dlpack__(), _BFLOAT)
    tensor = from_dlpack(name, capsule)
    # Triton marks the capsule as consumed with a name that NumPy does not recognize, which makes NumPy crash.
    _rename_capsule(capsule, _CONSUMED)
    return tensor


def _relabel(capsule: Any, code: int) -> Any:
    ctypes.c_uint8.from_address(_capsule_pointer(capsule, b"dltensor") + _TYPE_CODE_OFFSET).value = code
    return capsule
