"""The adapter for a `tf.Module`, a `tf.function`, a SavedModel, or a Keras model on the TensorFlow backend."""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import NetworkAdapter
from tritonbuild.builder.sources.binding import InputNames
from tritonbuild.builder.sources.keras_inputs import is_keras, keras_backend
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe, require


def is_tensorflow(source: Any) -> bool:
    if is_keras(source):
        return keras_backend(source) == "tensorflow"
    if (tf := sys.modules.get("tensorflow")) is None:
        return False
    functions = tf.types.experimental.PolymorphicFunction, tf.types.experimental.ConcreteFunction
    return isinstance(source, (tf.__internal__.tracking.AutoTrackable, *functions))


def is_tensorflow_source(source: Any) -> bool:
    return is_tensorflow(source) or _saved_model(source) is not None


class TensorFlowAdapter(NetworkAdapter):
    def __init__(self, source: Any, loaded: Any = None) -> None:
        if folder := _saved_model(source):
            tf, source = require("tensorflow", "tensorflow"), folder.resolve()
            try:
                loaded = tf.saved_model.load(str(folder))
            except Exception as error:
                raise BuildError(
                    f"TensorFlow cannot load the SavedModel {folder}: {describe(error)}. Check that the folder is "
                    "complete, and that the installed TensorFlow supports its operators."
                ) from error
        super().__init__(source, loaded)

    def network(self, examples: Any, stack: ExitStack) -> Network:
        from tritonbuild.builder.sources.tensorflow.model import open_tensorflow

        return open_tensorflow(self.source, examples, self.description)

    def code(self, job: Job) -> Code:
        from tritonbuild.builder.sources.tensorflow.payload import tensorflow_code

        return tensorflow_code(
            self.source, self.description, job.checking, job.workspace.stage / "saved-model"
        )

    def input_names(self) -> InputNames:
        from tritonbuild.builder.sources.tensorflow.model import input_names

        return input_names(self.source)


def _saved_model(source: Any) -> Path | None:
    if not isinstance(source, str | os.PathLike):
        return None
    folder = Path(source).parent if Path(source).name == "saved_model.pb" else Path(source)
    return folder if (folder / "saved_model.pb").is_file() else None
