"""A Keras file, or a Keras model on another backend than TensorFlow, as a source."""

import importlib.util
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tritonbuild._backends.python.arrays import Unfit, checked_array
from tritonbuild.builder.engines.network import Code, Network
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
    def network(self, examples: Any, stack: ExitStack) -> Network:
        if (backend := keras_backend(self.source)) != "torch":
            raise BuildError(
                f"A Keras model on the {backend} backend cannot be exported to ONNX. Save it, and "
                'build the .keras file with KERAS_BACKEND=tensorflow; or pass format="python".'
            )
        from tritonbuild.builder.sources.pytorch.module import open_keras_on_torch

        return stack.enter_context(open_keras_on_torch(self.source, examples, self.description))

    def code(self, job: Job) -> Code:
        try:
            calls = [
                checked_array(call) if isinstance(call, list) else call for call in self.example_calls(job)
            ]
        except Unfit as error:
            raise BuildError(f"An example {error}.") from error
        payload = {"form": "keras", "object": self.source}
        return Code(self.description, payload, calls, True, keras_backend(self.source))

    def input_names(self) -> None:
        return None


def _load(path: Path) -> Any:
    """A .keras or .h5 file's model. Keras 3 cannot read all that Keras 2 wrote, so tf-keras gets a turn."""
    require("keras", "tensorflow")
    failures = []
    for package in filter(importlib.util.find_spec, ("keras", "tf_keras")):
        try:
            return importlib.import_module(package).models.load_model(str(path), compile=False)
        except Exception as error:
            failures.append(error)
    older = "" if len(failures) > 1 else " If Keras 2 saved it, install tf-keras."
    raise BuildError(
        f"Keras cannot load {path}: {describe(failures[0])[:500]}\nA model with layers or functions of your "
        f"own needs their code: load it in a Python file, and build that as 'file.py:model'.{older}"
    ) from failures[0]
