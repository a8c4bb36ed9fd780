"""Returning unused memory to the operating system."""

import contextlib
import ctypes
import gc

# A full garbage collection takes up to half a second once torch is imported, which is not worth it for less.
_MIN_BYTES = 64 << 20


def make_room(size: int) -> None:
    """Release this process's unused memory before a model of `size` bytes is loaded, here or in another process.

    ONNX graphs contain reference cycles, so only the garbage collector frees their weights. glibc then keeps the
    freed blocks for reuse, and they still count as memory in use.
    """
    if size >= _MIN_BYTES:
        gc.collect()
        with contextlib.suppress(AttributeError):  # Only glibc has this function.
            ctypes.CDLL(None).malloc_trim(0)
