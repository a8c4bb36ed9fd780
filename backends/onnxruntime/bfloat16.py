"""BF16 tensors in and out of Triton's Python backend.

NumPy has no such type, so the backend offers them only through DLPack. These functions relabel a
DLPack tensor's element type between BF16 and uint16, which leaves its bits alone.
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
_TAKEN = b"used_dltensor"  # A capsule keeps only a pointer to its name.


class _Exporter:
    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **options: Any) -> Any:
        return self._capsule

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CPU


def bits_of(tensor: Any) -> Any:
    """The bits of a BF16 tensor of Triton's, as a uint16 array."""
    return np.from_dlpack(_Exporter(_relabel(tensor.to_dlpack(), _UNSIGNED))).copy()


def tensor_of(from_dlpack: Any, name: str, bits: Any) -> Any:
    """A BF16 tensor of these bits, made by Triton's `Tensor.from_dlpack`."""
    capsule = _relabel(np.array(bits, order="C").__dlpack__(), _BFLOAT)
    tensor = from_dlpack(name, capsule)
    # Triton marks the capsule as taken under a name that NumPy does not know, and crashes on.
    _rename_capsule(capsule, _TAKEN)
    return tensor


def _relabel(capsule: Any, code: int) -> Any:
    ctypes.c_uint8.from_address(_capsule_pointer(capsule, b"dltensor") + _TYPE_CODE_OFFSET).value = code
    return capsule
