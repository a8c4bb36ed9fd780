"""Works out how to call a TensorFlow model, and opens it as a `Network`."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import tensorflow as tf

from tritonbuild._backends.python import nesting
from tritonbuild.builder.engines.network import Network
from tritonbuild.builder.examples import check_names
from tritonbuild.builder.sources.advice import ExportAdvice
from tritonbuild.builder.sources.binding import InputNames, Layout, bind_calls, parameter_names
from tritonbuild.builder.sources.callee import (
    Callee,
    bind_undeclared,
    call_signature,
    declared_spec,
    match_declared,
)
from tritonbuild.builder.sources.generated_inputs import NO_EXAMPLES_NOTE, generate_example
from tritonbuild.builder.sources.keras_inputs import CONVERT_KERAS, is_keras, keras_callee, keras_precision
from tritonbuild.builder.sources.tensorflow.export import FlatFunction, exporters
from tritonbuild.builder.sources.tensorflow.rounding import with_rounding_noise
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import versions
from tritonbuild.parity.policy import coarsest
from tritonbuild.repository.dtypes import FLOATS, NUMPY_TYPES, dtype_name

_CONVERT = "Create its variables and inputs as float32, and use float32 examples."
_FUNCTIONS = (tf.types.experimental.PolymorphicFunction, tf.types.experimental.ConcreteFunction)


def open_tensorflow(source: Any, examples: Any, description: str) -> Network:
    callee = tensorflow_callee(source, examples, description)
    flat = FlatFunction(source, callee)
    floats = [_weight_type(source), *(dtype_name(array.dtype) for array in callee.examples[0].values())]
    floats.append(keras_precision(source) if is_keras(source) else None)
    advice = ExportAdvice(
        CONVERT_KERAS if is_keras(source) else _CONVERT, can_be_python=True, weights={*floats}
    )
    return Network(
        description,
        callee.examples,
        advice.recording(flat.run),
        partial(exporters, flat),
        coarsest(floats),
        versions("tensorflow", "tensorflow-cpu", "keras", "tf2onnx"),
        advice,
        notes=flat.notes,
        free=callee.declared,
        rounded=partial(with_rounding_noise, flat, callee.examples[0]),
    )


def tensorflow_callee(source: Any, examples: Any, description: str) -> Callee:
    """Return how to call the source model, with a generated example if the user gave none."""
    callee = keras_callee(source, examples) if is_keras(source) else _function_callee(source, examples)
    if callee.examples:
        return callee
    example = generate_example(FlatFunction(source, callee).run, callee.declared, description)
    return replace(callee, examples=[example], notes=[*callee.notes, NO_EXAMPLES_NOTE])


def input_names(source: Any) -> InputNames:
    """The inputs that the model declares or, if it declares none, the parameters that its examples would fill."""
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
                f"Input '{name}' is declared as a {type(spec).__name__}, but Triton supports only dense tensors. "
                "Declare it as a tf.TensorSpec, and convert it inside the model."
            )
        if spec.shape.rank is None:
            raise BuildError(
                f"Input '{name}' has an unknown rank. Give its tf.TensorSpec a shape, with None for each dynamic "
                "axis."
            )
    declared = [declared_spec(name, spec.dtype, spec.shape) for name, spec in specs.items()]
    return Callee(function, layout, match_declared(examples, declared, {}), declared)


def _entry_point(source: Any) -> Any:
    """The function to serve for a module: its serving signature, its `__call__`, or its only `tf.function`."""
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
        f"tritonbuild cannot tell which function of the module {type(source).__name__} to serve, because it "
        f"has no 'serving_default' signature{'' if callable(source) else ' and no `__call__` method'}. "
        + (f"Build one of these instead: {', '.join(choices)}." if choices else "Add a `__call__` method.")
    )


def _python_of(function: Any) -> Any:
    """The underlying Python function, whose signature has the parameter names."""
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
