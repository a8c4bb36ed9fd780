"""Converts between nested inputs or outputs and the flat, named tensors that Triton supports."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    Path = tuple[Union[str, int], ...]


def leaves(value: Any, is_leaf: Callable[[Any], bool], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield the path and value of each leaf in nested dicts, dataclasses, tuples and lists. None is skipped."""
    parts = None if is_leaf(value) else children(value)
    if parts is None:
        if value is not None:
            yield path, value
        return
    for key, child in parts:
        yield from leaves(child, is_leaf, (*path, key))


def substitute(value: Any, replacements: Mapping[Path, Any], path: Path = ()) -> Any:
    """Return a copy of a nested value in which the leaves at the given paths are replaced."""
    if path in replacements:
        return replacements[path]
    parts = children(value)
    if parts is None:
        return value
    new = {key: substitute(child, replacements, (*path, key)) for key, child in parts}
    if isinstance(value, Mapping):
        return new
    if isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
        return type(value)(new.values())
    return type(value)(**{str(key): child for key, child in new.items()})


def output_name(path: Path) -> str:
    """Join a path's keys and field names with "_".

    A path that does not start with a name gets the prefix "output", as in `output`, `output_0` and `output_1`.
    """
    return "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def children(value: Any) -> list[tuple[str | int, Any]] | None:
    """Return the (key, item) pairs of a dict, dataclass, tuple or list, or None for any other value."""
    if isinstance(value, Mapping):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)):
        # torch's result types, such as the one that `topk` returns, list their field names in `__match_args__`.
        keys = getattr(value, "_fields", None) or getattr(value, "__match_args__", None) or range(len(value))
        return list(zip(keys, value))
    return None
