"""Calls a spec's hooks. Arguments are positional, and `parameters` and `device` go to the hooks that declare them."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import networks


class ModelDir(str):
    """The model folder as a string, as in SageMaker. It also supports joining with `/`, like a `Path`."""

    def __truediv__(self, other: Any) -> Path:
        return Path(self, other)


class _Hook:
    def __init__(self, function: Any, device: str) -> None:
        self._function = function
        try:
            declared: Any = inspect.signature(function).parameters
        except ValueError:  # A function written in C may have no signature.
            declared = {}
        self.takes_parameters = "parameters" in declared
        self._keywords = {"device": device} if "device" in declared else {}

    def __call__(self, parameters: dict[str, Any], *arguments: Any) -> Any:
        if self.takes_parameters:
            return self._function(*arguments, parameters=parameters, **self._keywords)
        return self._function(*arguments, **self._keywords)


class Hooks:
    """A spec, loaded and ready to call."""

    def __init__(self, payload: dict[str, Any], model_dir: Path, device: str) -> None:
        """`payload` is the unpickled dict. "object" is the user's object, and "form" says how to call it."""
        form = payload["form"]
        spec = networks.ADAPTERS[form](payload) if form in networks.ADAPTERS else payload["object"]
        names = ("load", "preprocess", "invoke", "postprocess")
        functions = (
            {"invoke": spec} if form == "function" else {name: getattr(spec, name, None) for name in names}
        )
        hooks = {
            name: _Hook(function, device) for name, function in functions.items() if function is not None
        }
        self._invoke = hooks["invoke"]
        self._preprocess, self._postprocess = hooks.get("preprocess"), hooks.get("postprocess")
        self.takes_parameters = any(hook.takes_parameters for name, hook in hooks.items() if name != "load")
        model = hooks["load"]({}, ModelDir(model_dir)) if "load" in hooks else None
        self._model = () if form == "function" else (model,)

    def __call__(self, value: Any, parameters: dict[str, Any]) -> Any:
        """Return the spec's output, or an iterator over its chunks if `invoke` is a generator."""
        if self._preprocess is not None:
            value = self._preprocess(parameters, value)
        result = self._invoke(parameters, value, *self._model)
        if self._postprocess is None:
            return result
        if isinstance(result, Iterator):
            return _postprocess_chunks(result, self._postprocess, parameters)
        return self._postprocess(parameters, result)


def _postprocess_chunks(chunks: Any, hook: _Hook, parameters: dict[str, Any]) -> Iterator[Any]:
    try:
        for chunk in chunks:
            yield hook(parameters, chunk)
    finally:
        close(chunks)


def close(chunks: Any) -> None:
    """Close a generator, which runs its `finally` blocks. An iterator without `close` cannot be stopped."""
    if hasattr(chunks, "close"):
        chunks.close()
