"""Converts the examples for a Python function to named inputs, and named inputs back to its arguments."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from tritonbuild._backends.python import nesting
from tritonbuild._backends.python.networks import Default, defaults_in, inputs_with_defaults
from tritonbuild.builder.examples import check_names
from tritonbuild.errors import BuildError
from tritonbuild.repository.signature import dict_with_keys

# Converts a dict of tensors to a function's args and kwargs.
Arrange = Callable[[Mapping[str, Any]], tuple[Any, Any]]


class InputNames(NamedTuple):
    required: list[str]
    optional: list[str]


@dataclass(frozen=True)
class Layout:
    """A function's args and kwargs with the tensors removed, and the position of each input within them."""

    arguments: tuple[Any, Any]
    paths: dict[str, Any]

    def __call__(self, tensors: Mapping[str, Any]) -> tuple[Any, Any]:
        given = {self.paths[name]: tensor for name, tensor in tensors.items()}
        return nesting.substitute(self.arguments, {**self._defaults, **given})

    @property
    def inputs_with_defaults(self) -> list[str]:
        return inputs_with_defaults(vars(self))

    @cached_property
    def _defaults(self) -> dict[Any, Any]:
        return defaults_in(self.arguments)


def bind_calls(
    function: str,
    signature: inspect.Signature,
    calls: list[Any],
    is_input: Callable[[Any], bool],
    keep_defaults: bool = False,
) -> tuple[list[dict[str, Any]], Layout, list[str]]:
    """Return each example's unconverted inputs by name, their layout, and notes for the report.

    With `keep_defaults`, the layout fills in the default of an argument whose input is left out.
    """
    bound = [_bind(function, signature, call, number) for number, call in enumerate(calls, 1)]
    found = [_inputs(arguments, is_input) for arguments in bound]
    template, fullest = max(zip(bound, found, strict=True), key=lambda pair: len(pair[1]))
    paths = {name: path for name, (path, _) in fullest.items()}
    examples = [{name: own[name][1] for name in {**paths, **own} if name in own} for own in found]
    notes = [
        f"the model's argument '{_input_name(path, template)}' is not a tensor, so it is fixed at {leaf!r}"
        for path, leaf in nesting.leaves(dict(template.arguments), is_input)
        if isinstance(leaf, str) and not is_input(leaf)
    ]
    # Replace each tensor with a marker that contains its name, then find the markers in the args and kwargs.
    marked = nesting.substitute(dict(template.arguments), {path: {name} for name, path in paths.items()})
    call = inspect.BoundArguments(template.signature, marked)
    marks = nesting.leaves((call.args, call.kwargs), lambda value: isinstance(value, set))
    places = {next(iter(leaf)): path for path, leaf in marks if isinstance(leaf, set)}
    holders = {
        places[name]: _holder(signature, path) if keep_defaults else None for name, path in paths.items()
    }
    return examples, Layout(nesting.substitute((call.args, call.kwargs), holders), places), notes


def parameter_names(signature: inspect.Signature) -> InputNames:
    named = [p for p in signature.parameters.values() if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    required = [p.name for p in named if p.default is p.empty]
    return InputNames(required, [p.name for p in named if p.name not in required])


def example_advice(signature: inspect.Signature) -> str:
    """Say how to write an example for a function, in a form that is valid in both Python and JSON."""
    names = parameter_names(signature)
    wanted = names.required or names.optional[:1]
    form = f", as in {dict_with_keys(wanted)}" if wanted else ""
    return f"An example has one array for each input, with the batch as its first axis{form}."


def _bind(function: str, signature: inspect.Signature, call: Any, number: int) -> inspect.BoundArguments:
    attempts: list[tuple[tuple[Any, ...], dict[str, Any]]]
    if isinstance(call, Mapping):
        # Try the dict as keyword arguments first, and then as a single argument.
        attempts = [((), dict(call)), ((dict(call),), {})]
        if set(call) & set(signature.parameters):
            attempts.pop()
    elif isinstance(call, tuple):
        attempts = [(call, {})]
        if function == "call":  # By convention, Keras passes several tensors as one argument.
            attempts.append(((call,), {}))
    else:
        attempts = [((call,), {})]
    failures = []
    for args, kwargs in attempts:
        try:
            return signature.bind(*args, **kwargs)
        except TypeError as error:
            failures.append(error)
    names = ", ".join(signature.parameters)
    keys = f" It has the keys {list(call)}." if isinstance(call, Mapping) else ""
    raise BuildError(
        f"Example {number} does not match the model's {function}({names}): {failures[0]}.{keys} "
        f"{example_advice(signature)}"
    )


def _inputs(
    arguments: inspect.BoundArguments, is_input: Callable[[Any], bool]
) -> dict[str, tuple["nesting.Path", Any]]:
    """Return the path and the value of each input in a call, by name."""
    found = [(p, leaf) for p, leaf in nesting.leaves(dict(arguments.arguments), is_input) if is_input(leaf)]
    names = [_input_name(path, arguments) for path, _ in found]
    check_names(names, "input")
    return dict(zip(names, found, strict=True))


def _holder(signature: inspect.Signature, path: "nesting.Path") -> Default | None:
    """Return the default of an input that is a whole argument. A sentinel object would not survive pickling."""
    default = signature.parameters[str(path[0])].default
    is_plain = default is None or isinstance(default, numbers.Real) or hasattr(default, "__array__")
    return Default(default) if len(path) == 1 and is_plain else None


def _input_name(path: "nesting.Path", arguments: inspect.BoundArguments) -> str:
    parameter = arguments.signature.parameters[str(path[0])]
    value = arguments.arguments[parameter.name]
    if parameter.kind == parameter.VAR_POSITIONAL:
        path = ("input", *path[1 + (len(value) == 1) :])
    elif isinstance(value, Mapping) and (
        parameter.kind == parameter.VAR_KEYWORD or len(arguments.arguments) == 1
    ):
        path = path[1:]
    return "_".join(map(str, path))
