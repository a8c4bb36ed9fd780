"""Calls a spec's hooks, and passes `parameters`, `device` and `sequence` to the hooks that declare them."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from ..common.sequences import Sequence
from . import networks


class ModelDir(str):
    """The model folder as a string, as in SageMaker. It also supports joining with `/`, like a `Path`."""

    def __truediv__(self, other: Any) -> Path:
        return Path(self, other)


class _Hook:
    def __init__(self, function: Any, device: str, takes_sequence: bool) -> None:
        self._function, self._takes_sequence = function, takes_sequence
        try:
            declared: Any = inspect.signature(function).parameters
        except ValueError:  # A function written in C may have no signature.
            declared = {}
        self.takes_parameters = "parameters" in declared
        self._keywords = {"device": device} if "device" in declared else {}

    def __call__(
        self, parameters: dict[str, Any], sequence: Sequence | None, /, *arguments: Any, **named: Any
    ) -> Any:
        if self.takes_parameters:
            named["parameters"] = parameters
        if self._takes_sequence:
            named["sequence"] = sequence
        return self._function(*arguments, **named, **self._keywords)


class Hooks:
    """A spec, loaded and ready to call."""

    def __init__(self, payload: dict[str, Any], model_dir: Path, device: str) -> None:
        """`payload` is the unpickled dict. "object" is the user's object, and "form" says how to call it.

        With "by_name", the first hook gets each input as a keyword argument, and the model as "model_argument".
        "sequence" lists the hooks that get the sequence.
        """
        form, told = payload["form"], payload.get("sequence", ())
        spec = networks.ADAPTERS[form](payload) if form in networks.ADAPTERS else payload["object"]
        names = ("load", "preprocess", "invoke", "postprocess")
        functions = (
            {"invoke": spec} if form == "function" else {name: getattr(spec, name, None) for name in names}
        )
        hooks = {
            name: _Hook(function, device, name in told)
            for name, function in functions.items()
            if function is not None
        }
        self._invoke = hooks["invoke"]
        self._preprocess, self._postprocess = hooks.get("preprocess"), hooks.get("postprocess")
        self.takes_parameters = any(hook.takes_parameters for name, hook in hooks.items() if name != "load")
        self.takes_sequence = bool(told)
        model = hooks["load"]({}, None, ModelDir(model_dir)) if "load" in hooks else None
        self._model = () if form == "function" else (model,)
        self._by_name = payload.get("by_name", False)
        self._named_model = {payload["model_argument"]: model} if "model_argument" in payload else {}

    def __call__(self, value: Any, parameters: dict[str, Any], sequence: Sequence | None = None) -> Any:
        """Return the spec's output, or an iterator over its chunks if `invoke` is a generator."""
        if self._preprocess is not None:
            arguments, named = ((), value) if self._by_name else ((value,), {})
            value = self._preprocess(parameters, sequence, *arguments, **named)
        if self._by_name and self._preprocess is None:
            result = self._invoke(parameters, sequence, **value, **self._named_model)
        else:
            result = self._invoke(parameters, sequence, value, *self._model)
        if self._postprocess is None:
            return result
        if isinstance(result, Iterator):
            return _postprocess_chunks(result, partial(self._postprocess, parameters, sequence))
        return self._postprocess(parameters, sequence, result)


def _postprocess_chunks(chunks: Any, hook: Callable[[Any], Any]) -> Iterator[Any]:
    try:
        for chunk in chunks:
            yield hook(chunk)
    finally:
        close(chunks)


def close(chunks: Any) -> None:
    """Close a generator, which runs its `finally` blocks. An iterator without `close` cannot be stopped."""
    if hasattr(chunks, "close"):
        chunks.close()
