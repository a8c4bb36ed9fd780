"""Finds the changes to a model's signature, and which of them break callers."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tritonbuild.project.diff.result import Change
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.signature import Signature, TensorSpec, fits, is_padded


def signature_changes(old_config: ModelConfig, new_config: ModelConfig) -> Iterator[Change]:
    old, new = configs.signature_of(old_config), configs.signature_of(new_config)
    yield from _tensors("input", old, new)
    yield from _tensors("output", old, new)
    before, after = ([spec.name for spec in own.inputs] for own in (old, new))
    if set(before) <= set(after) and before != after[: len(before)]:  # Callers can pass inputs by position.
        yield Change("the order of the inputs", ", ".join(before), ", ".join(after), True)
    if (limit := old.max_batch_size) != (now := new.max_batch_size):
        # `Client` splits a request that is too large and adds the axis that Triton needs, but other callers do not.
        is_lower = now != 0 and (limit == 0 or now < limit)
        repadded = any(
            is_padded(spec, old.config_batch_size) != is_padded(spec, new.config_batch_size)
            for spec in old.inputs
        )
        yield Change("max_batch_size", str(limit), str(now), is_lower or repadded)
    if (streamed := _streaming(old_config)) != (streams := _streaming(new_config)):
        yield Change("streaming", streamed, streams, streams != "optional")
    if (kept := old_config.HasField("sequence_batching")) != new_config.HasField("sequence_batching"):
        yield Change("state between requests", *(("kept", "none") if kept else ("none", "kept")), True)


def _streaming(config: ModelConfig) -> str:
    if config.model_transaction_policy.decoupled:
        return "required"
    return "optional" if configs.STREAM_KEY in config.parameters else "none"


def _tensors(side: str, old: Signature, new: Signature) -> Iterator[Change]:
    is_input = side == "input"
    before, after = (
        {spec.name: spec for spec in (own.inputs if is_input else own.outputs)} for own in (old, new)
    )
    # `Client.predict` returns a single output directly, and several as a dict.
    is_single = sum(not spec.optional for spec in old.outputs) == 1
    for name in {**before, **after}:
        about, was, now = f"{side} '{name}'", before.get(name), after.get(name)
        if was is None or now is None:
            breaking = now is None or (not now.optional and (is_input or is_single))
            yield Change(about, _layout(was), _layout(now), breaking)
            continue
        if replace(was, schema=None) != replace(now, schema=None):
            # A new input must accept all that the old one did, and a new output must be one that callers expect.
            narrow, wide = (was, now) if is_input else (now, was)
            yield Change(
                about, _layout(was), _layout(now), not _covers(wide, narrow) or (is_input and _ties(was, now))
            )
        if was.schema != now.schema:
            yield from _columns(about, _schema(was), _schema(now), is_input)


def _layout(spec: TensorSpec | None) -> str | None:
    return str(spec).removeprefix(f"{spec.name}: ") if spec else None


def _covers(wide: TensorSpec, narrow: TensorSpec) -> bool:
    same_type = wide.dtype == narrow.dtype and (wide.kind == narrow.kind or None in (wide.kind, narrow.kind))
    return same_type and fits(narrow.shape, wide.shape) and (wide.optional or not narrow.optional)


def _ties(old: TensorSpec, new: TensorSpec) -> bool:
    """Whether axes of an input that could have different sizes must now have the same."""
    axes = list(zip(old.labels, new.labels, strict=True))
    return any(
        a[1] and a[1] == b[1] and (not a[0] or a[0] != b[0]) for i, a in enumerate(axes) for b in axes[:i]
    )


def _schema(spec: TensorSpec) -> dict[str, list[Any]]:
    return {str(name): rest for name, *rest in json.loads(spec.schema or "[]")}


def _columns(
    tensor: str, old: dict[str, list[Any]], new: dict[str, list[Any]], is_input: bool
) -> Iterator[Change]:
    for name in {**old, **new}:
        was, now = old.get(name), new.get(name)
        if was == now:
            continue
        if was is None or now is None:
            breaking = now is None or is_input
        else:
            narrow, wide = (was, now) if is_input else (now, was)
            loses_categories = was[0] == now[0] == "category" and any(own not in wide[1] for own in narrow[1])
            breaking = was[0] != now[0] or loses_categories
        yield Change(f"column {name!r} of {tensor}", _column(was), _column(now), breaking)
    if old.keys() == new.keys() and list(old) != list(new):
        yield Change(f"the order of the columns of {tensor}", ", ".join(old), ", ".join(new))


def _column(details: list[Any] | None) -> str | None:
    words = ["ordered" if own is True else str(own) for own in details or () if own is not False]
    return " ".join(words) or None
