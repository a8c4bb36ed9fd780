"""Loads source models that are given as "file.py:object"."""

import inspect
import os
from typing import Any

from tritonbuild.builder.sources.tensorflow.adapter import is_tensorflow
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import attribute, describe, import_file, split_reference


def load_reference(source: Any, examples: Any) -> tuple[Any, Any]:
    """Resolve "file.py:object" to the object and its examples, which default to the file's `examples` variable."""
    reference = split_reference(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if reference is None:
        return source, examples
    module = import_file(reference[0])
    found = attribute(module, reference[1])
    is_factory = inspect.isroutine(found) and not is_tensorflow(found) and _takes_nothing(found)
    if inspect.isclass(found) or is_factory:
        try:
            found = found()
        except Exception as error:
            raise BuildError(
                f"tritonbuild called {source} with no arguments to create the model, and the call failed: "
                f"{describe(error)}. Fix that error, or create the model in the file and name that variable "
                "instead."
            ) from error
    return found, getattr(module, "examples", None) if examples is None else examples


def _takes_nothing(function: Any) -> bool:
    """Whether a function is a factory for the source model. A function that requires an input is the model itself."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True
