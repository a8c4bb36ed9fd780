"""The adapter for a Keras file, or for a Keras model on a backend other than TensorFlow."""

import importlib.util
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tritonbuild._backends.python.arrays import ConversionError, checked_array
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.engines.python.engine import Python
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import NetworkAdapter, has_suffix
from tritonbuild.builder.sources.keras_inputs import is_keras, keras_backend
from tritonbuild.builder.sources.tensorflow.adapter import TensorFlowAdapter
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe, require


def is_keras_source(source: Any) -> bool:
    return is_keras(source) or has_suffix(source, ".keras", ".h5", ".hdf5")


def keras_adapter(source: Any) -> NetworkAdapter:
    model = source if is_keras(source) else _load(Path(source))
    kind = TensorFlowAdapter if keras_backend(model) == "tensorflow" else _OtherBackend
    return kind(source, model)


class _OtherBackend(NetworkAdapter):
    def build(self, job: Job) -> list[Artifact]:
        backend = keras_backend(self.source)
        if backend != "torch" and job.conversion.format != Python.name:
            raise BuildError(
                f"The Keras model {self.description} uses the {backend} backend, which cannot be exported to ONNX. "
                "Save it as a .keras file, and build that with the environment variable KERAS_BACKEND=tensorflow. "
                f"To serve the model without exporting it, use {job.python_format_advice()}."
            )
        return super().build(job)

    def network(self, examples: Any, stack: ExitStack) -> Network:
        from tritonbuild.builder.sources.pytorch.module import open_keras_on_torch

        return stack.enter_context(open_keras_on_torch(self.source, examples, self.description))

    def code(self, job: Job) -> Code:
        try:
            calls = [
                checked_array(call) if isinstance(call, list) else call for call in self.example_calls(job)
            ]
        except ConversionError as error:
            raise BuildError(f"An example for {self.description} {error}.") from error
        payload = {"form": "keras", "object": self.source}
        return Code(self.description, payload, calls, True, keras_backend(self.source))

    def input_names(self) -> None:
        return None


def _load(path: Path) -> Any:
    """Load a .keras or .h5 file. Keras 3 cannot read every Keras 2 file, so tf-keras is tried as a fallback."""
    require("keras", "tensorflow")
    failures = []
    for package in filter(importlib.util.find_spec, ("keras", "tf_keras")):
        try:
            return importlib.import_module(package).models.load_model(str(path), compile=False)
        except Exception as error:
            failures.append(error)
    older = "" if len(failures) > 1 else " If the file was saved with Keras 2, install tf-keras."
    raise BuildError(
        f"Keras cannot load {path}: {describe(failures[0])[:500]}\nIf the model has custom layers or functions, "
        f"Keras needs their code. Load the model in a Python file, and build it as 'file.py:model'.{older}"
    ) from failures[0]
