"""Lets NumPy 1 read pickles written by NumPy 2, both in the spec and in any file that the spec loads."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

import numpy as np

_CORE_MODULES = (
    "multiarray",
    "_multiarray_umath",
    "numeric",
    "numerictypes",
    "umath",
    "records",
    "fromnumeric",
)


def accept_numpy2_pickles() -> None:
    if not np.__version__.startswith("1."):
        return
    # NumPy 2 renamed numpy.core to numpy._core. NumPy 1.26 has only some of the new names, and earlier releases have
    # none.
    with contextlib.suppress(ImportError):
        importlib.import_module("numpy._core")
    for name in ("", *(f".{module}" for module in _CORE_MODULES)):
        sys.modules.setdefault(f"numpy._core{name}", importlib.import_module(f"numpy.core{name}"))
    # NumPy 2 pickles pass a class or an instance to these functions, whereas NumPy 1 passed a name.
    constructors = vars(importlib.import_module("numpy.random._pickle"))
    for name, build in (
        ("__bit_generator_ctor", _bit_generator),
        ("__generator_ctor", np.random.Generator),
        ("__randomstate_ctor", np.random.RandomState),
    ):
        constructors[name] = _either(constructors[name], build)


def _either(old: Any, new: Any) -> Any:
    def construct(first: Any = "MT19937", *others: Any) -> Any:
        return old(first, *others) if isinstance(first, str) else new(first)

    # Keep the original name, so that objects pickled in this process still refer to the original function.
    construct.__module__, construct.__qualname__ = old.__module__, old.__qualname__
    return construct


def _bit_generator(kind: Any) -> Any:
    def set_state(self: Any, state: Any) -> None:
        self.state = state[0] if isinstance(state, tuple) else state  # NumPy 2 adds the seed sequence.

    return type(kind.__name__, (kind,), {"__setstate__": set_state})()
