"""Pickling a spec, and noting which modules the pickle needs."""

import dis
import sys
import types
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import cloudpickle

from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe

_PROTOCOL = 4  # Under protocol 5, NumPy 2 writes arrays in a way that NumPy 1 cannot read.


@dataclass(frozen=True)
class Pickle:
    """A pickle on disk.

    Attributes:
        modules: The modules that it refers to, or that its code imports.
        python: The Python version that it is tied to, where it holds code by value.
    """

    path: Path
    modules: frozenset[str]
    python: str | None


class _Recorder(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=_PROTOCOL)
        self.modules: set[str] = set()
        self.has_code = False

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, types.ModuleType):
            self.modules.add(value.__name__)
        elif isinstance(value, types.CodeType):
            self.has_code = True
            self.modules.update(_imports(value))
        elif isinstance(value, type | types.FunctionType) and reduced is NotImplemented:  # By reference.
            self.modules.add(value.__module__ or "builtins")
        return reduced


def write_pickle(payload: dict[str, Any], path: Path, by_value: types.ModuleType | None = None) -> Pickle:
    """Classes and functions of importable modules go by reference, except those of `by_value`."""
    try:
        if by_value is not None:
            cloudpickle.register_pickle_by_value(by_value)
        with path.open("wb") as stream:
            recorder = _Recorder(stream)
            recorder.dump(payload)
    except OSError:
        raise
    except Exception as error:
        raise BuildError(
            f"The spec cannot be pickled: {describe(error)}. Create things such as open files, locks and "
            "sessions in `load`, not in `__init__` or at the top of the script."
        ) from error
    finally:
        if by_value is not None:
            cloudpickle.unregister_pickle_by_value(by_value)
    python = "{}.{}".format(*sys.version_info) if recorder.has_code else None
    return Pickle(path, frozenset(recorder.modules), python)


def _imports(code: types.CodeType) -> Iterator[str]:
    module = ""
    for instruction in dis.get_instructions(code):
        if instruction.opname == "IMPORT_NAME":
            module = instruction.argval
            yield module
        elif instruction.opname == "IMPORT_FROM":  # It may be a submodule.
            yield f"{module}.{instruction.argval}"
