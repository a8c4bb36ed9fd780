"""Telling what kind of source the user gave, and opening it."""

import contextlib
import inspect
import os
from pathlib import Path
from typing import Any

from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.sources.binding import parameter_names
from tritonbuild.builder.sources.frameworks import (
    is_exported_program,
    is_keras,
    is_tensorflow,
    is_torch_module,
    keras_backend,
)
from tritonbuild.builder.sources.keras_model import load_keras
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import attribute, describe, import_file, require, split_reference

_KINDS = (
    "a torch.nn.Module or ExportedProgram; a Keras model, tf.Module or tf.function; the path of a .onnx, .pt2, "
    ".keras or .h5 file or of a SavedModel; a Hugging Face folder or 'hf:org/name'; an InferenceSpec, a function "
    "or a Pipeline; or 'file.py:object'"
)


def load_reference(source: Any, examples: Any) -> tuple[Any, Any]:
    """For "file.py:object", the object and the examples, which default to the file's `examples`."""
    reference = split_reference(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    if reference is None:
        return source, examples
    module = import_file(reference[0])
    found = attribute(module, reference[1])
    if inspect.isclass(found) or (
        inspect.isroutine(found) and not is_tensorflow(found) and _takes_nothing(found)
    ):
        try:
            found = found()
        except Exception as error:
            raise BuildError(f"Calling {source} with no arguments failed: {describe(error)}") from error
    return found, getattr(module, "examples", None) if examples is None else examples


def load_saved(source: Any) -> tuple[Any, str]:
    """The model in a Keras file or a SavedModel, or any other source as it is; and what to call it."""
    if not isinstance(source, str | os.PathLike):
        return source, getattr(source, "__name__", type(source).__name__)
    path = Path(source)
    if path.suffix.lower() in (".keras", ".h5", ".hdf5") and path.exists():
        return load_keras(path), path.name
    folder = path.parent if path.name == "saved_model.pb" else path
    if (folder / "saved_model.pb").is_file():
        require("tensorflow", "tensorflow")
        from tritonbuild.builder.sources.tensorflow.model import load_saved_model

        return load_saved_model(folder), folder.resolve().name
    return source, path.name


def open_network(source: Any, examples: Any) -> contextlib.AbstractContextManager[Network]:
    source, description = load_saved(source)
    if isinstance(source, str | os.PathLike):
        return _open_file(Path(source), examples)
    if is_tensorflow(source):
        from tritonbuild.builder.sources.tensorflow.model import open_tensorflow

        return contextlib.nullcontext(open_tensorflow(source, examples, description))
    if is_keras(source) and keras_backend(source) != "torch":
        raise BuildError(
            f"A Keras model on the {keras_backend(source)} backend cannot be exported to ONNX. Save it, and "
            'build the .keras file with KERAS_BACKEND=tensorflow; or pass format="python".'
        )
    if is_keras(source) or is_torch_module(source) or is_exported_program(source):
        from tritonbuild.builder.sources.pytorch.module import open_keras_on_torch, open_module, open_program

        if is_keras(source):
            return open_keras_on_torch(source, examples, description)
        return (open_module if is_torch_module(source) else open_program)(source, examples)
    raise BuildError(f"A source is {_KINDS}. Got {type(source).__name__}.")


def input_names(source: Any) -> tuple[list[str], list[str]] | None:
    """A network's required inputs and its optional ones. None for a source that takes what it is given."""
    source, _ = load_saved(source)
    if is_torch_module(source):
        from tritonbuild.builder.sources.pytorch.module import forward_signature

        return parameter_names(forward_signature(source))
    if is_tensorflow(source):
        from tritonbuild.builder.sources.tensorflow.model import parameters_of

        taken = parameters_of(source)
        return (
            parameter_names(taken) if isinstance(taken, inspect.Signature) else ([s.name for s in taken], [])
        )
    if is_keras(source):
        return None
    with open_network(source, None) as network:
        return [spec.name for spec in network.declared or ()], []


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
        from tritonbuild.builder.sources.pytorch.module import open_saved_program

        return open_saved_program(path, examples)
    if suffix == ".py":
        raise BuildError(f"Name the object in the file, as in {path}:model.")
    if suffix in (".pt", ".pth", ".ckpt", ".safetensors", ".bin"):
        raise BuildError(
            f"{path} is a checkpoint, which needs the model's code. Load it in a Python file, and build "
            "that as 'file.py:model'."
        )
    raise BuildError(f"Cannot tell what {path} holds. A source is {_KINDS}.")
