"""Specs that run a torch, TensorFlow or Keras model in its own framework, on the instance's device."""

from __future__ import annotations

import contextlib
import io
import numbers
import tempfile
import zipfile
from typing import Any

import numpy as np

from . import nesting
from .arrays import as_array, object_array


class Default:
    """Holds the place of an input whose argument has a default, which applies if a request leaves the input out."""

    def __init__(self, value: Any) -> None:
        self.value = value


def defaults_in(arguments: Any) -> dict[Any, Any]:
    """Return the value of each `Default` in a function's args and kwargs, by its path."""
    found = nesting.leaves(arguments, lambda leaf: isinstance(leaf, Default))
    return {path: leaf.value for path, leaf in found if isinstance(leaf, Default)}


def inputs_with_defaults(payload: dict[str, Any]) -> list[str]:
    places = defaults_in(payload.get("arguments"))
    return [name for name, path in payload.get("paths", {}).items() if path in places]


class _Network:
    def __init__(self, payload: dict[str, Any]) -> None:
        self._payload = payload


class TorchSpec(_Network):
    """Runs a torch module.

    In the payload, "arguments" are the args and kwargs of `forward`, and "paths" gives each input's position in them.
    """

    def load(self, model_dir: str, device: str) -> Any:
        self._defaults = defaults_in(self._payload["arguments"])
        return self._payload["object"].to(device)

    def invoke(self, inputs: dict[str, Any], model: Any, device: str) -> dict[str, Any]:
        import torch

        paths = self._payload["paths"]
        tensors = {paths[name]: torch.tensor(array, device=device) for name, array in inputs.items()}
        args, kwargs = nesting.substitute(self._payload["arguments"], {**self._defaults, **tensors})
        with torch.inference_mode():
            result = model(*args, **kwargs)
        return _named(result, torch.is_tensor, as_array)


class TensorflowSpec(_Network):
    """Runs a TensorFlow model. The payload is as for `TorchSpec`, but "object" may be a zipped SavedModel."""

    def load(self, model_dir: str, device: str) -> Any:
        import tensorflow as tf

        model = self._payload["object"]
        if not isinstance(model, bytes):
            return model
        with tempfile.TemporaryDirectory() as folder, tf.device(_tensorflow_device(device)):
            zipfile.ZipFile(io.BytesIO(self._payload.pop("object"))).extractall(folder)
            return tf.saved_model.load(folder)

    def invoke(self, inputs: dict[str, Any], model: Any, device: str) -> dict[str, Any]:
        import tensorflow as tf

        paths = self._payload["paths"]
        with tf.device(_tensorflow_device(device)):
            tensors = {paths[name]: tf.constant(array) for name, array in inputs.items()}
            args, kwargs = nesting.substitute(self._payload["arguments"], tensors)
            result = model(*args, **kwargs)
        return _named(result, tf.is_tensor, _from_tensorflow)


def _tensorflow_device(device: str) -> str:
    return "cpu:0" if device == "cpu" else device.replace("cuda", "gpu")


def _from_tensorflow(tensor: Any) -> Any:
    if tensor.dtype.name != "string":
        return np.asarray(tensor)
    items = np.array(tensor.numpy(), object)
    try:
        return object_array([item.decode() for item in items.flat], items.shape)
    except UnicodeDecodeError:
        return items


class KerasSpec(_Network):
    """Runs a Keras model that uses a backend other than TensorFlow."""

    def load(self, model_dir: str) -> Any:
        return self._payload["object"]

    def invoke(self, inputs: Any, model: Any, device: str) -> dict[str, Any]:
        import keras

        with keras_device(device):
            result = model(list(inputs) if isinstance(inputs, tuple) else inputs, training=False)
        return _named(result, keras.ops.is_tensor, keras.ops.convert_to_numpy)


def keras_device(device: str) -> Any:
    import keras

    # With the torch backend, `keras.device` breaks Dropout. KERAS_TORCH_DEVICE selects the device instead.
    if keras.backend.backend() == "torch":
        return contextlib.nullcontext()
    return keras.device(_tensorflow_device(device))


def _named(result: Any, is_tensor: Any, to_numpy: Any) -> dict[str, Any]:
    outputs = {}
    for path, leaf in nesting.leaves(result, is_tensor):
        name = nesting.output_name(path)
        if is_tensor(leaf) or isinstance(leaf, numbers.Real):
            outputs[name] = to_numpy(leaf) if is_tensor(leaf) else np.asarray(leaf)
    return outputs


ADAPTERS: dict[str, Any] = {"torch": TorchSpec, "tensorflow": TensorflowSpec, "keras": KerasSpec}
