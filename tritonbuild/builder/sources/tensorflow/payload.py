"""Prepares a TensorFlow model for pickling: as a SavedModel if it can be traced, and otherwise as the model itself."""

import io
import logging
import zipfile
from pathlib import Path
from typing import Any

import tensorflow as tf

from tritonbuild._backends.python import kinds
from tritonbuild.builder.engines.network import Code
from tritonbuild.builder.examples import check_examples
from tritonbuild.builder.settings import Checking
from tritonbuild.builder.sources.callee import Callee
from tritonbuild.builder.sources.keras_inputs import is_keras
from tritonbuild.builder.sources.tensorflow.export import FlatFunction, quietly, tensor_specs
from tritonbuild.builder.sources.tensorflow.model import tensorflow_callee
from tritonbuild.host.files import remove_tree
from tritonbuild.parity.axes import find_axes

logger = logging.getLogger(__name__)


class _Saved:
    """Calls the source model, but is pickled as its SavedModel's bytes, so that the parity check compares the two."""

    def __init__(self, flat: FlatFunction, data: bytes) -> None:
        self._flat, self._data = flat, data

    def __call__(self, tensors: dict[str, Any]) -> dict[str, Any]:
        return self._flat(tensors)

    def __reduce__(self) -> tuple[Any, ...]:
        return bytes, (self._data,)


def tensorflow_code(source: Any, description: str, checking: Checking, scratch: Path) -> Code:
    callee = tensorflow_callee(source, checking.examples, description)
    check_examples(callee.examples)
    flat = FlatFunction(source, callee)
    # Referring to a TensorFlow class makes the pickle import TensorFlow, so a packed environment includes it.
    payload: dict[str, Any] = {"form": "tensorflow", "needs": tf.TensorSpec}
    if (data := _saved(flat, callee, checking, scratch)) is None:
        payload.update(object=callee.function, arguments=callee.layout.arguments, paths=callee.layout.paths)
    else:
        names = list(callee.examples[0])
        payload.update(
            object=_Saved(flat, data),
            arguments=((dict.fromkeys(names),), {}),
            paths={name: (0, 0, name) for name in names},
        )
    calls = [{name: _as_text(array) for name, array in call.items()} for call in callee.examples]
    backend = "tensorflow" if is_keras(payload["object"]) else None
    return Code(description, payload, calls, True, backend, callee.notes)


def _saved(flat: FlatFunction, callee: Callee, checking: Checking, folder: Path) -> bytes | None:
    """Return the zipped SavedModel, or None if the model needs Python code to run."""
    about_inputs = {name: axes for name, axes in checking.dynamic.items() if name in callee.examples[0]}
    axes = find_axes(callee.examples, about_inputs, free=callee.declared)
    root = tf.Module()
    try:
        with quietly():
            root.__call__ = tf.function(
                flat.__call__, input_signature=[tensor_specs(callee.examples[0], axes)]
            )
            traced = root.__call__.get_concrete_function()
            graph = traced.graph.as_graph_def()
            nodes = [
                *graph.node,
                *(node for function in graph.library.function for node in function.node_def),
            ]
            if any("PyFunc" in node.op for node in nodes):
                return None
            root.weights, root.tables = list(traced.variables), _tables(flat.source)
            tf.saved_model.save(root, str(folder), signatures={})
        return _zipped(folder)
    except OSError:
        raise
    except Exception:
        logger.debug("The model cannot be saved as a SavedModel", exc_info=True)
        return None
    finally:
        remove_tree(folder)


def _tables(source: Any) -> list[Any]:
    """The lookup tables and asset files. TensorFlow saves them only if they are attributes of the saved object."""
    owners = list(source._flatten_layers()) if hasattr(source, "_flatten_layers") else []
    found = [value for owner in owners for value in vars(owner).values()]
    if isinstance(source, tf.__internal__.tracking.Trackable) and not owners:
        found += tf.train.TrackableView(source).descendants()
    return [
        v
        for v in found
        if isinstance(v, tf.saved_model.experimental.TrackableResource | tf.saved_model.Asset)
    ]


def _zipped(folder: Path) -> bytes:
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for file in sorted(filter(Path.is_file, folder.rglob("*"))):
            archive.writestr(zipfile.ZipInfo(file.relative_to(folder).as_posix()), file.read_bytes())
    return stream.getvalue()


def _as_text(array: Any) -> Any:
    try:
        return kinds.decode(array, "text") if array.dtype.kind == "O" else array
    except ValueError:  # The bytes are not text. They may be encoded images, for example.
        return array
