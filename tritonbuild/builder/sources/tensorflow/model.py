"""Finding out how to call a TensorFlow model, and opening it as a network."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tritonbuild._backends.python import nesting
from tritonbuild.builder.calls import check_names
from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.sources.binding import InputNames, Layout, bind_calls, parameter_names
from tritonbuild.builder.sources.callee import (
    Callee,
    bind_undeclared,
    call_signature,
    declared_spec,
    match_declared,
)
from tritonbuild.builder.sources.keras_inputs import is_keras, keras_callee, keras_precision
from tritonbuild.builder.sources.made_up import MADE_UP, made_up_example
from tritonbuild.builder.sources.tensorflow.export import FlatFunction, exporters
from tritonbuild.builder.sources.tensorflow.rounding import with_other_rounding
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import versions
from tritonbuild.parity.policy import coarsest
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, dtype_name

_ADVICE = 'Replace what ONNX cannot express, or pass format="python", which serves the model in TensorFlow.'
_FUNCTIONS = (tf.types.experimental.PolymorphicFunction, tf.types.experimental.ConcreteFunction)


def open_tensorflow(source: Any, examples: Any, description: str) -> Network:
    callee = tensorflow_callee(source, examples, description)
    flat = FlatFunction(source, callee)
    floats = [_weight_type(source), *(dtype_name(array.dtype) for array in callee.examples[0].values())]
    return Network(
        description,
        callee.examples,
        flat.run,
        partial(exporters, flat),
        coarsest([*floats, keras_precision(source) if is_keras(source) else None]),
        versions("tensorflow", "tensorflow-cpu", "keras", "tf2onnx"),
        _ADVICE,
        notes=flat.notes,
        free=callee.declared,
        rounded=partial(with_other_rounding, flat, callee.examples[0]),
    )


def tensorflow_callee(source: Any, examples: Any, description: str) -> Callee:
    """How to call the source, with at least one example."""
    callee = keras_callee(source, examples) if is_keras(source) else _function_callee(source, examples)
    if callee.examples:
        return callee
    example = made_up_example(FlatFunction(source, callee).run, callee.declared, description)
    return replace(callee, examples=[example], notes=[*callee.notes, MADE_UP])


def input_names(source: Any) -> InputNames:
    """A source's declared inputs, or else the parameters that its examples would fill."""
    try:
        callee = keras_callee(source, None) if is_keras(source) else _function_callee(source, None)
    except BuildError:
        function = source.call if is_keras(source) else _python_of(_entry_point(source))
        return parameter_names(call_signature(function))
    return InputNames([spec.name for spec in callee.declared], [])


def _function_callee(source: Any, examples: Any) -> Callee:
    function = _entry_point(source)
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        arguments = function.structured_input_signature
        found = list(nesting.leaves(arguments, _is_spec))
        places = {_concrete_name(path, spec): (path, spec) for path, spec in found if _is_spec(spec)}
        layout = Layout(
            nesting.substitute(arguments, dict.fromkeys(path for path, _ in places.values())),
            {name: path for name, (path, _) in places.items()},
        )
        specs = {name: spec for name, (_, spec) in places.items()}
    elif signature := getattr(function, "input_signature", None):
        [specs], layout, _ = bind_calls(
            "the function", inspect.signature(_python_of(function)), [tuple(signature)], _is_spec
        )
    else:
        floats = _weight_type(source) or "FP32"
        return bind_undeclared(function, _python_of(function), examples, floats, False)
    check_names(list(specs), "input")
    for name, spec in specs.items():
        if not isinstance(spec, tf.TensorSpec):
            raise BuildError(
                f"Input '{name}' is a {type(spec).__name__}, and Triton carries only dense tensors."
            )
        if spec.shape.rank is None:
            raise BuildError(f"Input '{name}' declares no number of axes. Give its TensorSpec a shape.")
    declared = [declared_spec(name, spec.dtype, spec.shape) for name, spec in specs.items()]
    return Callee(function, layout, match_declared(examples, declared, {}), declared)


def _entry_point(source: Any) -> Any:
    """The function that stands for a module: its serving signature, `__call__`, or its only `tf.function`."""
    if isinstance(source, _FUNCTIONS):
        return source
    signatures = getattr(source, "signatures", None)
    served = {k: f for k, f in signatures.items() if k[:2] != "__"} if isinstance(signatures, Mapping) else {}
    if "serving_default" in served or len(served) == 1:
        return served.get("serving_default") or next(iter(served.values()))
    if callable(source) and not served:
        return source.__call__ if isinstance(source.__call__, _FUNCTIONS) else source
    members = {**vars(type(source)), **vars(source)}
    own = [name for name, value in members.items() if isinstance(value, _FUNCTIONS)]
    if len(own) == 1 and not served:
        return getattr(source, own[0])
    choices = [*(f".signatures['{key}']" for key in served), *(f".{name}" for name in own)]
    raise BuildError(
        "The module has no `__call__` and no 'serving_default' signature. "
        + (f"Build one of its functions: {', '.join(choices)}." if choices else "Give it a `__call__`.")
    )


def _python_of(function: Any) -> Any:
    """The Python code that has a function's parameters."""
    if hasattr(function, "python_function"):
        return function.python_function
    return function.__call__ if isinstance(function, tf.Module) else function


def _concrete_name(path: "nesting.Path", spec: Any) -> str:
    keys = [str(key) for key in path[1:] if isinstance(key, str)]
    return "_".join(keys) if keys and isinstance(path[-1], str) else spec.name or f"input_{path[1]}"


def _is_spec(value: Any) -> bool:
    return isinstance(value, tf.TypeSpec)


def _weight_type(source: Any) -> str | None:
    used = {getattr(v.dtype, "name", v.dtype) for v in getattr(source, "variables", None) or ()}
    return next((name for name in FLOATS if NUMPY_TYPES[name].name in used), None)
