"""Decides which arguments of a function or spec get the inputs and the sequence."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.builder.engines.network import Code
from tritonbuild.errors import BuildError
from tritonbuild.repository.signature import dict_with_keys

Parameters = Mapping[str, inspect.Parameter]

_SEQUENCE = "sequence"
_RESERVED = ("parameters", "device")
_EMPTY = inspect.Parameter.empty
_NAMED = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


def with_arguments(code: Code, has_batcher: bool) -> Code:
    """Add to the payload how the hooks are called. `has_batcher` says whether the model has a sequence batcher."""
    source, is_spec = code.payload["object"], code.payload["form"] == "spec"
    names = ("preprocess", "invoke", "postprocess")
    functions = {name: getattr(source, name, None) for name in names} if is_spec else {"invoke": source}
    hooks = {name: _parameters(function) for name, function in functions.items() if function is not None}
    first = next(iter(hooks))
    code = _with_inputs_by_name(code, hooks[first], is_spec and first == "invoke", has_batcher)
    told = []
    for name, declared in hooks.items():
        if name == first and code.payload.get("by_name"):
            taken = {code.payload.get("model_argument"), *(key for call in code.calls for key in call)}
        else:
            taken = set(list(declared)[: 2 if is_spec and name == "invoke" else 1])
        own = declared.get(_SEQUENCE)
        # An argument with a default of its own has some other meaning.
        if own is None or _SEQUENCE in taken or not (own.default is _EMPTY or own.default is None):
            continue
        if has_batcher:
            told.append(name)
        elif own.default is _EMPTY:
            raise BuildError(
                f"{code.description} has the argument `sequence`, which is passed only to a model behind Triton's "
                """sequence batcher. Turn that on with `tb.build(config={"sequence_batching": {}})`."""
            )
    return replace(code, payload={**code.payload, "sequence": told}) if told else code


def _with_inputs_by_name(code: Code, declared: Parameters, takes_model: bool, has_batcher: bool) -> Code:
    """Pass each input to the argument with its name, if the examples name several arguments of the first hook.

    Otherwise the code is unchanged, and its first argument gets the whole example.
    """
    free = [name for name, own in declared.items() if own.kind in _NAMED and name not in _RESERVED]
    if len(free) < 2 or free[0] != next(iter(declared)):
        return code
    ordered = [name for name in free if not (has_batcher and name == _SEQUENCE and name != free[0])]
    required = [name for name in ordered if declared[name].default is _EMPTY]
    calls = code.calls
    lengths = {len(call) if isinstance(call, tuple) else 1 for call in calls}
    if not takes_model and 1 < max(lengths) <= len(ordered):
        # A function that requires only one argument may expect the tuple itself, unless the lengths differ.
        if len(required) < 2 and len(lengths) < 2:
            note = (
                f"each example is a tuple, which is passed whole as the argument '{free[0]}'. To pass its items as "
                f"separate arguments, write the example as {dict_with_keys(ordered[: max(lengths)])}"
            )
            return replace(code, notes=(*code.notes, note))
        calls = [
            dict(zip(ordered, call, strict=False)) if isinstance(call, tuple) else call for call in calls
        ]
    keys = {key for call in calls if isinstance(call, Mapping) for key in call}
    if len(keys) < 2 or free[0] not in keys or not keys <= set(free):
        return code
    spare = [name for name in ordered if name not in keys]
    if takes_model and not spare:
        return code
    payload = {**code.payload, "by_name": True, **({"model_argument": spare[0]} if takes_model else {})}
    defaults = [name for name in free if name in keys and declared[name].default is not _EMPTY]
    return replace(code, payload=payload, calls=_named(calls, free, declared), defaults=defaults)


def _named(calls: Sequence[Any], names: Sequence[str], declared: Parameters) -> list[dict[str, Any]]:
    """Return each example as a dict in the order of the arguments. A None that is the default is left out."""
    given = [call if isinstance(call, Mapping) else {names[0]: call} for call in calls]
    return [
        {n: call[n] for n in names if n in call and not (call[n] is None and declared[n].default is None)}
        for call in given
    ]


def _parameters(function: Any) -> Parameters:
    try:
        return inspect.signature(function).parameters
    except (ValueError, TypeError):  # A function written in C may have no signature.
        return {}
