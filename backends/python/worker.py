"""Runs a built spec in its own process, without Triton, as `python model.py [MODULE_TO_HIDE ...]`.

The process reads requests from standard input and writes responses to standard output. Both are pickles of built-in
types, because the two processes may have different NumPy versions. Pickle is safe here because both processes belong
to the same user.
"""

from __future__ import annotations

import os
import pickle
import sys
import traceback
from collections.abc import Iterator
from typing import IO, Any

import numpy as np

from ..common.sequences import Position, Sequences
from .arrays import ConversionError, object_array
from .hooks import close
from .loading import Checked, WrongPython, load


def main(checked: Checked) -> None:
    requests, responses = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Send anything that the spec prints to standard error.
    if sys.argv[1:]:
        _hide(sys.argv[1:])
    before, unpickled = set(sys.modules), set()
    sys.addaudithook(lambda event, args: unpickled.add(args[0]) if event == "pickle.find_class" else None)
    try:
        hooks, interface = load(checked, "cpu")
    except BaseException as error:
        send(responses, "error", _failure(error))
        return
    send(responses, "done", None)
    sequences = Sequences()
    while requests.peek(1):
        kind, content = pickle.load(requests)
        try:
            if kind == "modules":
                found = (set(sys.modules) - before, unpickled)
                send(responses, "done", [{name.split(".")[0] for name in names} for names in found])
                continue
            position = content.get("position")
            sequence = sequences.enter(Position(*position)) if position and hooks.takes_sequence else None
            result = hooks(interface.arguments(unpack(content["tensors"])), content["parameters"], sequence)
            for chunk in result if isinstance(result, Iterator) else [result]:
                send(responses, "piece", pack(interface.tensors(chunk, content["rows"])))
                if pickle.load(requests)[0] == "cancel":
                    close(result)
                    break
            send(responses, "done", None)
        except (Exception, SystemExit) as error:
            send(responses, "error", _failure(error))


def send(stream: IO[bytes], kind: str, content: Any) -> None:
    pickle.dump((kind, content), stream, protocol=4)
    stream.flush()


def pack(tensors: dict[str, Any]) -> dict[str, Any]:
    return {
        name: (array.dtype.str, array.shape, list(array.flat) if array.dtype.kind == "O" else array.tobytes())
        for name, array in tensors.items()
    }


def unpack(packed: dict[str, Any]) -> dict[str, Any]:
    return {
        name: object_array(data, shape)
        if isinstance(data, list)
        else np.frombuffer(bytearray(data), dtype).reshape(shape)
        for name, (dtype, shape, data) in packed.items()
    }


def _hide(names: list[str]) -> None:
    """Make these modules appear not to be installed, both to an import and to a lookup of their version."""
    import importlib.metadata
    from importlib.machinery import PathFinder

    # An entry of None in `sys.modules` would stop an import too, but libraries also look there for loaded modules.
    class Finder(PathFinder):
        @classmethod
        def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
            return None if fullname in names else super().find_spec(fullname, path, target)

    sys.meta_path[:] = [Finder if finder is PathFinder else finder for finder in sys.meta_path]
    for name in names:
        sys.modules.pop(name, None)
    distribution: Any = importlib.metadata.Distribution
    discover = distribution.discover
    distribution.discover = lambda **query: iter(()) if query.get("name") in names else discover(**query)


def _failure(error: BaseException) -> dict[str, Any]:
    is_explained = isinstance(error, (ConversionError, WrongPython))
    message = str(error) if is_explained else f"{type(error).__name__}: {error}"
    module = error.name if isinstance(error, ModuleNotFoundError) else None
    return {"message": message, "traceback": traceback.format_exc(), "module": module}
