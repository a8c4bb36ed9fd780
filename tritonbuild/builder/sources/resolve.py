"""Telling what kind of source the user gave, without importing any framework to find out."""

import contextlib
import inspect
import os
import sys
from pathlib import Path
from typing import Any

from tritonbuild.builder.sources.base import Network
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import attribute, describe, import_file, require, split_reference

_KINDS = (
    "a torch.nn.Module, an ExportedProgram, the path of a .onnx or .pt2 file, an InferenceSpec, a function, "
    "a Pipeline, or 'file.py:object'"
)


def load_reference(source: Any, examples: Any) -> tuple[Any, Any]:
    """For "file.py:object", the object and the examples, which default to the file's `examples`."""
    reference = split_reference(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if reference is None:
        return source, examples
    module = import_file(reference[0])
    found = attribute(module, reference[1])
    if inspect.isclass(found) or (inspect.isroutine(found) and _takes_nothing(found)):
        try:
            found = found()
        except Exception as error:
            raise BuildError(f"Calling {source} with no arguments failed: {describe(error)}") from error
    return found, getattr(module, "examples", None) if examples is None else examples


def open_network(source: Any, examples: Any) -> contextlib.AbstractContextManager[Network]:
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source), examples)
    if _is_keras(source):
        raise BuildError(
            'A Keras model cannot be exported to ONNX. Pass format="python" to serve it as it is.'
        )
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram):
        from tritonbuild.builder.sources.torch_module import open_module, open_program

        return (open_module if isinstance(source, torch.nn.Module) else open_program)(source, examples)
    raise BuildError(f"A source is {_KINDS}. Got {type(source).__name__}.")


def input_names(source: Any) -> tuple[list[str], list[str]] | None:
    """A network's required inputs and its optional ones. None for a source that takes what it is given."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.nn.Module) and not _is_keras(source):
        from tritonbuild.builder.sources.torch_module import parameter_names

        return parameter_names(source)
    if _is_keras(source):
        return None
    with open_network(source, None) as network:
        return [spec.name for spec in network.declared or ()], []


def _is_keras(source: Any) -> bool:
    return "keras" in sys.modules and isinstance(source, sys.modules["keras"].Layer)


def _takes_nothing(function: Any) -> bool:
    """Whether a function makes the source. One that takes an input is the source."""
    try:
        inspect.signature(function).bind()
    except TypeError:
        return False
    return True


def _open_file(path: Path, examples: Any) -> contextlib.AbstractContextManager[Network]:
    suffix = path.suffix.lower()
    if not path.exists():
        raise BuildError(f"There is no file {path}. A source is {_KINDS}.")
    if suffix == ".onnx" and path.is_file():
        from tritonbuild.builder.sources.onnx_file import open_onnx

        return contextlib.nullcontext(open_onnx(path, examples))
    if suffix == ".pt2":
        require("torch", "torch")
        from tritonbuild.builder.sources.torch_module import open_saved_program

        return open_saved_program(path, examples)
    if suffix == ".py":
        raise BuildError(f"Name the object in the file, as in {path}:model.")
    if suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".bin"):
        raise BuildError(
            f"{path} is a checkpoint, which needs the model's code. Load it in a Python file, and build "
            "that as 'file.py:model'."
        )
    raise BuildError(f"Cannot tell what {path} holds. A source is {_KINDS}.")
