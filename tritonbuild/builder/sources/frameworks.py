"""Telling which framework an object is from, without importing any to find out."""

import sys
from typing import Any


def is_keras(source: Any) -> bool:
    return keras_backend(source) is not None


def keras_backend(source: Any) -> str | None:
    """What a Keras model computes with. None for anything else."""
    for package in ("keras", "tf_keras"):
        if (keras := sys.modules.get(package)) is not None and isinstance(source, keras.layers.Layer):
            return keras.backend.backend()
    return None


def is_tensorflow(source: Any) -> bool:
    """Whether it is a module, a function, a loaded SavedModel, or a Keras model that runs on TensorFlow."""
    if is_keras(source):
        return keras_backend(source) == "tensorflow"
    tf = sys.modules.get("tensorflow")
    if tf is None:
        return False
    functions = tf.types.experimental
    kinds = (
        tf.__internal__.tracking.AutoTrackable,
        functions.PolymorphicFunction,
        functions.ConcreteFunction,
    )
    return isinstance(source, kinds)


def is_torch_module(source: Any) -> bool:
    """Keras models are not counted, although on the torch backend they are such modules too."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module) and not is_keras(source)


def is_exported_program(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.export.ExportedProgram)
