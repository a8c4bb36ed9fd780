"""Ensembles: their own graph, and how each step fits the model that it calls."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Model
from tritonbuild.repository.config import type_name

_STEPS = ("ensemble_scheduling", "step")


class _End(NamedTuple):
    """A tensor as one model declares it."""

    owner: str
    data_type: int
    dims: list[int]
    batched: bool

    @property
    def shape(self) -> list[int]:
        return [-1] * self.batched + self.dims


def structure(model: Model) -> Iterator[Fault]:
    config = model.config
    if not model.is_ensemble:
        return
    if config.platform != "ensemble":
        yield Fault(
            ("ensemble_scheduling",),
            "Only an ensemble has ensemble_scheduling.",
            'Set `platform: "ensemble"`, without a backend.',
        )
    if not config.ensemble_scheduling.step:
        yield Fault(("platform",), "The ensemble has no steps.", "List them in `ensemble_scheduling`.")
        return
    for key, _ in config.ListFields():
        if key.name in ("instance_group", "optimization", "model_warmup"):
            yield Fault((key.name,), f"An ensemble cannot have {key.name}.", "Move it to the steps' models.")
    for index, step in enumerate(config.ensemble_scheduling.step):
        for key in ("model_name", "input_map", "output_map"):
            if not getattr(step, key):
                yield Fault((*_STEPS, index), f"Step {index + 1} has no {key}.", "Give it one.")
    yield from _flow(config)


def members(model: Model, others: Mapping[str, Model]) -> Iterator[Fault]:
    config = model.config
    ends: dict[str, _End] = {}
    for tensor in (*config.input, *config.output):
        dims = tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims
        ends.setdefault(
            tensor.name, _End(model.name, tensor.data_type, list(dims), config.max_batch_size > 0)
        )
    for index, step in enumerate(config.ensemble_scheduling.step):
        at, member = (*_STEPS, index), others.get(step.model_name)
        if member is None and step.model_name:
            close = difflib.get_close_matches(step.model_name, list(others), 1)
            fix = f"Did you mean '{close[0]}'?" if close else "Add it to the repository."
            yield Fault((*at, "model_name"), f"There is no model '{step.model_name}'.", fix)
        if member is None or member.parsed.config is None:
            continue
        if step.model_version != -1 and step.model_version not in member.versions and member.versions:
            given = (
                "has no model_version, which means version 0"
                if not step.model_version
                else f"asks for version {step.model_version}"
            )
            message = f"The step {given}, and '{member.name}' loads {member.versions}."
            yield Fault((*at, "model_version"), message, "Write `model_version: -1` for the latest.")
        if member.is_complete and not member.parsed.faults:
            yield from _fit(model, step, member, at, ends)
    if cycle := _cycle(model, others):
        yield Fault(_STEPS, f"The ensemble calls itself: {' > '.join(cycle)}.", "Take one of them out.")
    else:
        yield from _streams(model, others)


def is_decoupled(model: Model, others: Mapping[str, Model]) -> bool:
    """An ensemble is, whatever it says, if a model is that it calls."""
    called = [model]
    for own in called:
        steps = (others.get(step.model_name) for step in own.config.ensemble_scheduling.step)
        called += [
            member for member in steps if member is not None and all(member is not seen for seen in called)
        ]
    return any(own.config.model_transaction_policy.decoupled for own in called if not own.is_ensemble)


def _flow(config: Any) -> Iterator[Fault]:
    steps = config.ensemble_scheduling.step
    made = Counter(name for step in steps for name in step.output_map.values())
    taken = {name for step in steps if step.output_map for name in step.input_map.values()}
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    ready = {*inputs, *(name for index in _order(config) for name in steps[index].output_map.values())}
    for index, name in enumerate(inputs):
        if name not in taken and (name not in outputs or name not in made):
            yield Fault(
                ("input", index), f"No step takes the input '{name}'.", "Map it to a step, or remove it."
            )
    for index, name in enumerate(outputs):
        if name not in made and not (name in taken and name in inputs):
            yield Fault(
                ("output", index),
                f"No step gives the output '{name}'.",
                "Map a step's output to it, or remove it.",
            )
    for index, step in enumerate(steps):
        for key, name in step.input_map.items():
            if name not in made and name not in inputs:
                close = difflib.get_close_matches(name, [*made, *inputs], 1)
                fix = (
                    f"Did you mean '{close[0]}'?"
                    if close
                    else "A map's key is the model's name for a tensor, and its value the ensemble's."
                )
                yield Fault(
                    (*_STEPS, index, "input_map", f"[{key}]"), f"Nothing gives the tensor '{name}'.", fix
                )
        for key, name in step.output_map.items():
            at = (*_STEPS, index, "output_map", f"[{key}]")
            if made[name] > 1:
                yield Fault(at, f"The tensor '{name}' is written more than once.", "Give each its own name.")
            elif name not in taken and name not in outputs:
                yield Fault(
                    at, f"Nothing takes the tensor '{name}'.", "Remove it from the map, or make it an output."
                )
    if (stuck := sorted(set(made) - ready)) and taken <= {*made, *inputs}:
        yield Fault(
            _STEPS,
            f"The steps wait for each other in a cycle, so none gives {', '.join(stuck)}.",
            "Break the cycle.",
        )


def _order(config: Any) -> list[int]:
    """The steps that can run, each after those whose tensors it takes."""
    steps = config.ensemble_scheduling.step
    waiting = [set(step.input_map.values()) for step in steps]
    takers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            takers[name].append(index)
    order, ready = [], [tensor.name for tensor in config.input]
    for name in ready:
        for index in takers.pop(name, ()):
            waiting[index].discard(name)
            if not waiting[index]:
                order.append(index)
                ready += steps[index].output_map.values()
    return order


def _fit(model: Model, step: Any, member: Model, at: Field, ends: dict[str, _End]) -> Iterator[Fault]:
    limit, own = member.config.max_batch_size, model.config.max_batch_size
    if 0 < limit < own:
        yield Fault(
            ("max_batch_size",),
            f"The ensemble takes {own} rows, and '{member.name}' only {limit}.",
            f"Lower it to {limit}, or raise the model's.",
        )
    for side, mapping in (("input", step.input_map), ("output", step.output_map)):
        declared = getattr(member.config, side)
        names = [tensor.name for tensor in declared]
        for key in set(mapping) - set(names):
            swapped = (
                " The key is the model's name for it, and the value the ensemble's."
                if mapping[key] in names
                else ""
            )
            yield Fault(
                (*at, f"{side}_map", f"[{key}]"),
                f"'{member.name}' has no {side} '{key}'.",
                f"It has: {', '.join(names) or 'none'}.{swapped}",
            )
        for tensor in declared:
            here = (*at, f"{side}_map", f"[{tensor.name}]")
            if tensor.name in mapping:
                end = _End(member.name, tensor.data_type, list(tensor.dims), limit > 0)
                yield from _edge(mapping[tensor.name], ends.setdefault(mapping[tensor.name], end), end, here)
                if side == "output" and names.count(tensor.name) > 1:
                    yield Fault(
                        here, f"'{member.name}' declares the output '{tensor.name}' twice.", "Remove one."
                    )
            elif side == "input" and not tensor.optional:
                yield Fault(
                    at,
                    f"Nothing is mapped to input '{tensor.name}' of '{member.name}'.",
                    "Add it to `input_map`.",
                )


def _edge(name: str, first: _End, other: _End, at: Field) -> Iterator[Fault]:
    def agree(left: list[int], right: list[int]) -> bool:
        return len(left) == len(right) and all(
            a == b or -1 in (a, b) for a, b in zip(left, right, strict=True)
        )

    if first.data_type != other.data_type:
        sides = " and ".join(f"{type_name(end.data_type)} in '{end.owner}'" for end in (first, other))
        message = f"The tensor '{name}' is {sides}."
        yield Fault(at, message, "An ensemble converts nothing, so make them equal.")
    if not agree(first.dims, other.dims) and not agree(first.shape, other.shape):
        sides = " and ".join(f"{end.shape} in '{end.owner}'" for end in (first, other))
        message = f"The tensor '{name}' has shape {sides}."
        yield Fault(at, message, "Make them agree, counting the batch axis of a model that batches.")


def _streams(model: Model, others: Mapping[str, Model]) -> Iterator[Fault]:
    """Each decoupled step starts a stream of its own, and no step or answer can join two."""
    config = model.config
    stream: dict[str, int | None] = dict.fromkeys(tensor.name for tensor in config.input)
    for index in _order(config):
        step = config.ensemble_scheduling.step[index]
        sources = {stream[name] for name in step.input_map.values()}
        if len(sources) > 1:
            yield Fault(
                (*_STEPS, index),
                f"'{step.model_name}' takes a decoupled step's tensors together with others.",
                "Pass all of them through that step.",
            )
        starts = step.model_name in others and is_decoupled(others[step.model_name], others)
        for name in step.output_map.values():
            stream.setdefault(
                name, index if starts else sources.pop() if len(sources) > 1 else next(iter(sources))
            )
    if len({stream[tensor.name] for tensor in config.output if tensor.name in stream}) > 1:
        yield Fault(
            ("output",),
            "Some outputs come from a decoupled step and others do not.",
            "Pass all of them through that step.",
        )


def _cycle(model: Model, others: Mapping[str, Model]) -> list[str]:
    paths, seen = [[model.name]], set()
    for path in paths:
        for step in others[path[-1]].config.ensemble_scheduling.step:
            if step.model_name == model.name:
                return [*path, model.name]
            if step.model_name in others and step.model_name not in seen:
                seen.add(step.model_name)
                paths.append([*path, step.model_name])
    return []
