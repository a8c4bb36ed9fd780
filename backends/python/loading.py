"""From a model's checked files to its loaded spec."""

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
    """A version whose files match its trusted manifest.

    Attributes:
        code: The bytes that were checked, by path: its Python files, its pickle and its description.
        importer: The class that imports modules from such bytes.
    """

    folder: Path
    signature: dict[str, Any]
    code: dict[str, bytes]
    importer: Any

    @property
    def description(self) -> dict[str, Any]:
        return json.loads(self.code["spec.json"])


class WrongPython(Exception):
    pass


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        """This package has another name on the host."""
        return super().find_class(module.replace("tritonbuild._backends.python", __package__ or ""), name)


def load(checked: Checked, device: str) -> tuple[Hooks, Interface]:
    description = checked.description
    running = "{}.{}".format(*sys.version_info)
    if description["python"] not in (None, running):
        raise WrongPython(
            f"the spec's code was pickled by value under Python {description['python']}, and this is Python "
            f"{running}. Put the class in a file and build it as 'file.py:Class', or build under Python {running}"
        )
    for name, owned in ((FILES_FOLDER, set(description["modules"])), (VENDORED_FOLDER, {"cloudpickle"})):
        sources = {
            path[len(name) + 1 :]: code for path, code in checked.code.items() if path.startswith(f"{name}/")
        }
        sys.meta_path.insert(0, checked.importer(checked.folder / name, sources, owned))
    for name in ("", ".errors", ".sagemaker", ".djl"):
        sys.modules[f"tritonbuild{name}"] = _stand_in(f"tritonbuild{name}")
    accept_numpy2_pickles()
    _set_text_encoding()
    data = checked.code.pop("spec.pkl")
    if description["keras_backend"]:
        os.environ.update(KERAS_BACKEND=description["keras_backend"], KERAS_TORCH_DEVICE=device)
        with keras_device(device):  # Its weights stay where they are made.
            payload = _Unpickler(io.BytesIO(data)).load()
    else:
        payload = _Unpickler(io.BytesIO(data)).load()
    del data
    hooks = Hooks(payload, checked.folder / FILES_FOLDER, device)
    return hooks, Interface(checked.signature, description["input_form"], description["output_form"])


def _set_text_encoding() -> None:
    """Do what `python` does as it starts: take the environment's locale, and UTF-8 in place of ASCII.

    Triton's stub embeds Python without that step, so `open` and `print` would fail on any other character.
    """
    for name in ("", "C.UTF-8", "UTF-8", "en_US.UTF-8"):
        if _is_ascii(locale.getpreferredencoding(False)):
            with contextlib.suppress(locale.Error):  # An image may have none of them.
                locale.setlocale(locale.LC_CTYPE, name)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper) and _is_ascii(stream.encoding):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")


def _is_ascii(encoding: str) -> bool:
    return codecs.lookup(encoding).name == "ascii"


def _stand_in(package: str) -> ModuleType:
    """Enough of tritonbuild for a user's module to be imported where it is not installed."""

    def absent(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        # A class that takes anything, so that `pipeline = tb.Pipeline(...)` beside a spec is harmless.
        return type(name, (), {"__init__": refuse if name.islower() else lambda *args, **kwargs: None})

    def refuse(self: object, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(
            f"{package}.{type(self).__name__} was called inside the served model, which imports the spec's "
            'module. Put that call under `if __name__ == "__main__":`'
        )

    module = ModuleType(package)
    vars(module).update(
        InferenceSpec=type("InferenceSpec", (), {"__module__": "tritonbuild"}), __getattr__=absent
    )
    return module
