"""Nested inputs and outputs as the flat, named tensors that Triton carries."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tritonbuild.errors import BuildError

Path = tuple[str | int, ...]


def leaves(value: Any, is_leaf: Callable[[Any], bool], path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Everything inside dicts, dataclasses, tuples and lists, in order, with the way to it. None is left out."""
    children = None if is_leaf(value) else _children(value)
    if children is None:
        if value is not None:
            yield path, value
        return
    for key, child in children:
        yield from leaves(child, is_leaf, (*path, key))


def substitute(value: Any, replacements: Mapping[Path, Any], path: Path = ()) -> Any:
    """A copy of a nested value with the leaves at these paths replaced."""
    if path in replacements:
        return replacements[path]
    children = _children(value)
    if children is None:
        return value
    new = {key: substitute(child, replacements, (*path, key)) for key, child in children}
    if isinstance(value, Mapping):
        return new
    if isinstance(value, list | tuple) and not hasattr(value, "_fields"):
        return type(value)(new.values())
    return type(value)(**{str(key): child for key, child in new.items()})


def output_name(path: Path) -> str:
    """Keys and field names joined by "_". Without one in front: `output`, or `output_0`, `output_1`, …"""
    return "_".join(map(str, path if path and isinstance(path[0], str) else ("output", *path)))


def check_distinct(names: list[str], side: str) -> None:
    for name in names:
        if names.count(name) > 1:
            raise BuildError(f"Two {side}s would both be called '{name}'. Rename one of them.")
        if not name or not name.isprintable():
            raise BuildError(f"An {side} is called {name!r}. Give it a name of printable characters.")


def _children(value: Any) -> list[tuple[str | int, Any]] | None:
    if isinstance(value, Mapping):
        return list(value.items())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, tuple | list):
        # torch's own result types, such as that of `topk`, name their fields through `__match_args__`.
        keys = getattr(value, "_fields", None) or getattr(value, "__match_args__", None) or range(len(value))
        return list(zip(keys, value, strict=False))
    return None
