"""Pickling a spec, and recording which modules are needed to unpickle it."""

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
    """A pickle file and its requirements.

    Attributes:
        modules: The modules that the pickle refers to, or that the code in it imports.
        python: The Python version required to load it, or None if it contains no code that was pickled by value.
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
        elif (
            isinstance(value, type | types.FunctionType) and reduced is NotImplemented
        ):  # Pickled by reference.
            self.modules.add(value.__module__ or "builtins")
        return reduced


def write_pickle(
    payload: dict[str, Any], path: Path, by_value: types.ModuleType | None = None, is_network: bool = False
) -> Pickle:
    """Pickle `payload` to `path`.

    Classes and functions from importable modules are pickled by reference, except those from the module
    `by_value`.
    """
    try:
        if by_value is not None:
            cloudpickle.register_pickle_by_value(by_value)
        with path.open("wb") as stream:
            recorder = _Recorder(stream)
            recorder.dump(payload)
    except OSError:
        raise
    except Exception as error:
        if is_network:
            raise BuildError(
                f"The model cannot be pickled, which serving it as Python code requires: {describe(error)}. "
                "Build an inference spec instead, and create or load the model in its `load` method."
            ) from error
        raise BuildError(
            f"The spec cannot be pickled: {describe(error)}. Objects such as open files, locks and sessions "
            "cannot be pickled. Create them in the `load` method of an inference spec, not in `__init__` or at the "
            "top level of the script."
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
        elif instruction.opname == "IMPORT_FROM":  # The imported name may be a submodule.
            yield f"{module}.{instruction.argval}"
