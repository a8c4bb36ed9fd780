"""Nested inputs and outputs as the flat, named tensors that Triton carries."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Union

if TYPE_CHECKING:
    Path = tuple[Union[str, int], ...]


def leaves(value: Any, is_leaf: Callable[[Any], bool], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything inside dicts, dataclasses, tuples and lists, in order, with the way to it. None is left out."""
    parts = None if is_leaf(value) else children(value)
    if parts is None:
        if value is not None:
            yield path, value
        return
    for key, child in parts:
        yield from leaves(child, is_leaf, (*path, key))


def substitute(value: Any, replacements: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy of a nested value with the leaves at these paths replaced."""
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
    """Keys and field names joined by "_". Without one in front: `output`, or `output_0`, `output_1`, …"""
    return "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def children(value: Any) -> list[tuple[str | int, Any]] | None:
    """The parts of a dict, dataclass, tuple or list, with their keys. None for anything else."""
    if isinstance(value, Mapping):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, (list, tuple)):
        # torch's own result types, such as that of `topk`, name their fields through `__match_args__`.
        keys = getattr(value, "_fields", None) or getattr(value, "__match_args__", None) or range(len(value))
        return list(zip(keys, value))
    return None
