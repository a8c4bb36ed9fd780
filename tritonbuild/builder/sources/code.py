"""What the user gave, as something to pickle and example calls for it."""

import contextlib
import functools
import inspect
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tritonbuild._backends.python.arrays import Unfit, checked_array
from tritonbuild.builder.calls import split_calls
from tritonbuild.builder.settings import Options
from tritonbuild.builder.sources.frameworks import is_keras, is_tensorflow, is_torch_module, keras_backend
from tritonbuild.builder.sources.table import load_saved
from tritonbuild.errors import BuildError
from tritonbuild.spec import InferenceSpec


@dataclass(frozen=True)
class Code:
    """Python code to serve.

    Attributes:
        payload: What is pickled: the user's "object", and the "form" that says how to call it.
        is_network: A network takes any numbers, so it can be probed harder than arbitrary code.
    """

    description: str
    payload: dict[str, Any]
    calls: list[Any]
    is_network: bool = False
    keras_backend: str | None = None
    notes: list[str] = field(default_factory=list)


def is_code(source: Any) -> bool:
    return not is_tensorflow(source) and (
        callable(getattr(source, "invoke", None))
        or inspect.isroutine(source)
        or isinstance(source, functools.partial)
    )


@contextlib.contextmanager
def open_code(source: Any, options: Options) -> Iterator[Code]:
    if inspect.isclass(source):
        raise BuildError(f"Pass an instance, as in {source.__name__}(), not the class.")
    source, description = load_saved(source)
    if is_tensorflow(source):
        from tritonbuild.builder.sources.tensorflow.payload import tensorflow_payload

        payload, calls, notes = tensorflow_payload(source, options, description)
        backend = "tensorflow" if is_keras(payload["object"]) else None
        yield Code(description, payload, calls, True, backend, notes)
        return
    calls = split_calls(options.examples)
    if not calls:
        raise BuildError(f"The outputs of {description} are learnt by running it, so give it examples.")
    if is_code(source):
        if getattr(type(source), "invoke", None) is InferenceSpec.invoke:
            raise BuildError(f"{description} must define invoke(self, input, model).")
        yield Code(
            description,
            {"form": "spec" if hasattr(source, "invoke") else "function", "object": source},
            calls,
        )
    elif is_keras(source):
        try:
            calls = [checked_array(call) if isinstance(call, list) else call for call in calls]
        except Unfit as error:
            raise BuildError(f"An example {error}.") from error
        yield Code(description, {"form": "keras", "object": source}, calls, True, keras_backend(source))
    elif is_torch_module(source):
        from tritonbuild.builder.sources.pytorch.module import bind_examples, borrowed

        with borrowed(source) as module:
            tensors, layout, notes = bind_examples(module, calls)
            payload = {
                "form": "torch",
                "object": module,
                "arguments": layout.arguments,
                "paths": layout.paths,
            }
            yield Code(description, payload, list(tensors), True, notes=notes)
    else:
        raise BuildError(
            f"format='python' takes Python code, or a torch, TensorFlow or Keras model. Got {type(source).__name__}."
        )
