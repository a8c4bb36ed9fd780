"""Checks that a value that was read from a file matches its type annotations."""

import dataclasses
import functools
import types
import typing
from typing import Any, Literal

_hints: Any = functools.cache(typing.get_type_hints)


def conforms(value: Any, hint: Any) -> bool:
    """Return whether `value` matches `hint`.

    Supports dataclasses, unions, literals, and dicts, lists and tuples whose items all have one type.
    """
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is None and dataclasses.is_dataclass(hint):
        return all(conforms(getattr(value, name), own) for name, own in _hints(hint).items())
    if origin is None:
        return hint is Any or isinstance(value, (int, float) if hint is float else hint)
    if origin in (types.UnionType, typing.Union):
        return any(conforms(value, part) for part in parts)
    if origin is Literal:
        return value in parts
    if origin is dict:
        return isinstance(value, dict) and all(conforms(item, parts[1]) for item in value.values())
    return isinstance(value, origin) and all(conforms(item, parts[0]) for item in value)
