"""Loads a spec from a model's verified files."""

from __future__ import annotations

import codecs
import contextlib
import io
import json
import locale
import os
import pickle
import sys
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from .hooks import Hooks
from .interface import Interface
from .networks import keras_device
from .numpy_pickles import accept_numpy2_pickles

FILES_FOLDER = "files"
VENDORED_FOLDER = "vendored"


class Checked(NamedTuple):
    """A model version whose files match its trusted manifest.

    Attributes:
        code: The verified bytes of its Python files, its pickle and its description, keyed by path.
        importer: The class that imports modules from those bytes.
    """

    folder: Path
    signature: dict[str, Any]
    code: dict[str, bytes]
    importer: Any

    @property
    def description(self) -> dict[str, Any]:
        return json.loads(self.code["spec.json"])


class WrongPython(Exception):
    """The spec was pickled for a different Python version than the one that is loading it."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """Map the name that this package has on the host to the name that it has inside the model."""
        return super().find_class(module.replace("tritonbuild._backends.python", __package__ or ""), name)


def load(checked: Checked, device: str) -> tuple[Hooks, Interface]:
    description = checked.description
    running = "{}.{}".format(*sys.version_info)
    if description["python"] not in (None, running):
        raise WrongPython(
            f"The spec's code was pickled by value with Python {description['python']}, so it cannot be loaded "
            f"with Python {running}. Move the class to a file and build the model from 'file.py:Class', or build "
            f"it with Python {running}"
        )
    for name, owned in ((FILES_FOLDER, set(description["modules"])), (VENDORED_FOLDER, {"cloudpickle"})):
        sources = {
            path[len(name) + 1 :]: code for path, code in checked.code.items() if path.startswith(f"{name}/")
        }
        sys.meta_path.insert(0, checked.importer(checked.folder / name, sources, owned))
    for name in ("", ".errors", ".sagemaker", ".djl"):
        sys.modules[f"tritonbuild{name}"] = _stub_package(f"tritonbuild{name}")
    accept_numpy2_pickles()
    _set_text_encoding()
    data = checked.code.pop("spec.pkl")
    if description["keras_backend"]:
        os.environ.update(KERAS_BACKEND=description["keras_backend"], KERAS_TORCH_DEVICE=device)
        with keras_device(device):  # Keras weights stay on the device where they are created.
            payload = _Unpickler(io.BytesIO(data)).load()
    else:
        payload = _Unpickler(io.BytesIO(data)).load()
    del data
    hooks = Hooks(payload, checked.folder / FILES_FOLDER, device)
    return hooks, Interface(checked.signature, description["input_form"], description["output_form"])


def _set_text_encoding() -> None:
    """Use the environment's locale, with UTF-8 instead of ASCII, as the `python` program does at startup.

    Triton's stub embeds Python without that step, so `open` and `print` would fail on non-ASCII characters.
    """
    for name in ("", "C.UTF-8", "UTF-8", "en_US.UTF-8"):
        if _is_ascii(locale.getpreferredencoding(False)):
            with contextlib.suppress(locale.Error):  # An image may not have any of these locales.
                locale.setlocale(locale.LC_CTYPE, name)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and _is_ascii(stream.encoding):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _is_ascii(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "ascii"


def _stub_package(package: str) -> ModuleType:
    """Create a stub of a tritonbuild package, so that the user's module imports where tritonbuild is not installed."""

    def stub_attribute(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        # A stub class accepts any arguments, so that `pipeline = tb.Pipeline(...)` next to a spec is harmless. A stub
        # function raises an error when it is called.
        return type(name, (), {"__init__": reject_call if name.islower() else lambda *args, **kwargs: None})

    def reject_call(self: object, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(
            f"{package}.{type(self).__name__} was called inside the served model, where tritonbuild is not "
            "available. Loading the model imports the spec's module and runs its top-level code, so move that "
            'call under `if __name__ == "__main__":` and build the model again'
        )

    module = ModuleType(package)
    vars(module).update(
        InferenceSpec=type("InferenceSpec", (), {"__module__": "tritonbuild"}), __getattr__=stub_attribute
    )
    return module
