"""Ensembles: their own graph, and how each step fits the model that it calls."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model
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


def structure(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    if not model.is_ensemble:
        return
    if config.platform != "ensemble":
        fix = 'Set `platform: "ensemble"`, without a backend.'
        message = "Only an ensemble has ensemble_scheduling."
        yield Fault("not-an-ensemble", ("ensemble_scheduling",), message, fix)
    if not config.ensemble_scheduling.step:
        fix = "List them in `ensemble_scheduling`."
        yield Fault("missing-field", ("platform",), "The ensemble has no steps.", fix)
        return
    for key, _ in config.ListFields():
        if key.name in ("instance_group", "optimization", "model_warmup"):
            message = f"An ensemble cannot have {key.name}."
            yield Fault("not-for-ensembles", (key.name,), message, "Move it to the steps' models.")
    for index, step in enumerate(config.ensemble_scheduling.step):
        at = (*_STEPS, index)
        for key in ("model_name", "input_map", "output_map"):
            if not getattr(step, key):
                yield Fault("missing-field", at, f"Step {index + 1} has no {key}.", "Give it one.")
    yield from _flow(config)


def members(model: Model, context: Context) -> Iterator[Fault]:
    config, others = model.config, context.models
    ends: dict[str, _End] = {}
    for tensor in (*config.input, *config.output):
        dims = tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims
        end = _End(model.name, tensor.data_type, list(dims), config.max_batch_size > 0)
        ends.setdefault(tensor.name, end)
    for index, step in enumerate(config.ensemble_scheduling.step):
        at, member = (*_STEPS, index), others.get(step.model_name)
        if member is None and step.model_name:
            close = difflib.get_close_matches(step.model_name, list(others), 1)
            fix = f"Did you mean '{close[0]}'?" if close else "Add it to the repository."
            yield Fault(
                "unknown-step-model", (*at, "model_name"), f"There is no model '{step.model_name}'.", fix
            )
        if member is None or member.parsed.config is None:
            continue
        if step.model_version != -1 and step.model_version not in member.versions and member.versions:
            unset = "has no model_version, which means version 0"
            given = f"asks for version {step.model_version}" if step.model_version else unset
            message = f"The step {given}, and '{member.name}' loads {member.versions}."
            fix = "Write `model_version: -1` for the latest."
            yield Fault("unknown-step-version", (*at, "model_version"), message, fix)
        if member.is_complete and not member.parsed.faults:
            yield from _fit(model, step, member, at, ends)
    if cycle := _cycle(model, others):
        message = f"The ensemble calls itself: {' > '.join(cycle)}."
        yield Fault("recursive-ensemble", _STEPS, message, "Take one of them out.")
    else:
        yield from _streams(model, others)


def is_decoupled(model: Model, others: Mapping[str, Model]) -> bool:
    """An ensemble is, whatever it says, if a model is that it calls."""
    called = [model]
    for own in called:
        steps = (others.get(step.model_name) for step in own.config.ensemble_scheduling.step)
        called += [member for member in steps if member and all(member is not seen for seen in called)]
    return any(own.config.model_transaction_policy.decoupled for own in called if not own.is_ensemble)


def _flow(config: Any) -> Iterator[Fault]:
    steps = config.ensemble_scheduling.step
    made = Counter(name for step in steps for name in step.output_map.values())
    taken = {name for step in steps if step.output_map for name in step.input_map.values()}
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    ready = {*inputs, *(name for index in _order(config) for name in steps[index].output_map.values())}
    for index, name in enumerate(inputs):
        if name not in taken and (name not in outputs or name not in made):
            message = f"No step takes the input '{name}'."
            yield Fault("unused-tensor", ("input", index), message, "Map it to a step, or remove it.")
    for index, name in enumerate(outputs):
        if name not in made and not (name in taken and name in inputs):
            fix = "Map a step's output to it, or remove it."
            yield Fault("unproduced-tensor", ("output", index), f"No step gives the output '{name}'.", fix)
    for index, step in enumerate(steps):
        for key, name in step.input_map.items():
            at = (*_STEPS, index, "input_map", f"[{key}]")
            if name not in made and name not in inputs:
                close = difflib.get_close_matches(name, [*made, *inputs], 1)
                reminder = "A map's key is the model's name for a tensor, and its value the ensemble's."
                fix = f"Did you mean '{close[0]}'?" if close else reminder
                yield Fault("unproduced-tensor", at, f"Nothing gives the tensor '{name}'.", fix)
        for key, name in step.output_map.items():
            at = (*_STEPS, index, "output_map", f"[{key}]")
            if made[name] > 1:
                message = f"The tensor '{name}' is written more than once."
                yield Fault("tensor-written-twice", at, message, "Give each its own name.")
            elif name not in taken and name not in outputs:
                fix = "Remove it from the map, or make it an output."
                yield Fault("unused-tensor", at, f"Nothing takes the tensor '{name}'.", fix)
    if (stuck := sorted(set(made) - ready)) and taken <= {*made, *inputs}:
        message = f"The steps wait for each other in a cycle, so none gives {', '.join(stuck)}."
        yield Fault("step-cycle", _STEPS, message, "Break the cycle.")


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
        message = f"The ensemble takes {own} rows, and '{member.name}' only {limit}."
        fix = f"Lower it to {limit}, or raise the model's."
        yield Fault("step-batch-size", ("max_batch_size",), message, fix)
    for side, mapping in (("input", step.input_map), ("output", step.output_map)):
        declared = getattr(member.config, side)
        names = [tensor.name for tensor in declared]
        for key in set(mapping) - set(names):
            message = f"'{member.name}' has no {side} '{key}'."
            fix = f"It has: {', '.join(names) or 'none'}."
            if mapping[key] in names:
                fix += " The key is the model's name for it, and the value the ensemble's."
            yield Fault("unknown-step-tensor", (*at, f"{side}_map", f"[{key}]"), message, fix)
        for tensor in declared:
            here = (*at, f"{side}_map", f"[{tensor.name}]")
            if tensor.name in mapping:
                end = _End(member.name, tensor.data_type, list(tensor.dims), limit > 0)
                yield from _edge(mapping[tensor.name], ends.setdefault(mapping[tensor.name], end), end, here)
                if side == "output" and names.count(tensor.name) > 1:
                    message = f"'{member.name}' declares the output '{tensor.name}' twice."
                    yield Fault("duplicate-tensor", here, message, "Remove one.")
            elif side == "input" and not tensor.optional:
                message = f"Nothing is mapped to input '{tensor.name}' of '{member.name}'."
                yield Fault("unmapped-step-input", at, message, "Add it to `input_map`.")


def _edge(name: str, first: _End, other: _End, at: Field) -> Iterator[Fault]:
    if first.data_type != other.data_type:
        sides = " and ".join(f"{type_name(end.data_type)} in '{end.owner}'" for end in (first, other))
        fix = "An ensemble converts nothing, so make them equal."
        yield Fault("step-type-mismatch", at, f"The tensor '{name}' is {sides}.", fix)
    if not _agree(first.dims, other.dims) and not _agree(first.shape, other.shape):
        sides = " and ".join(f"{end.shape} in '{end.owner}'" for end in (first, other))
        fix = "Make them agree, counting the batch axis of a model that batches."
        yield Fault("step-shape-mismatch", at, f"The tensor '{name}' has shape {sides}.", fix)


def _agree(left: list[int], right: list[int]) -> bool:
    return len(left) == len(right) and all(a == b or -1 in (a, b) for a, b in zip(left, right, strict=True))


def _streams(model: Model, others: Mapping[str, Model]) -> Iterator[Fault]:
    """Each decoupled step starts a stream of its own, and no step or answer can join two."""
    config, fix = model.config, "Pass all of them through that step."
    stream: dict[str, int | None] = dict.fromkeys(tensor.name for tensor in config.input)
    for index in _order(config):
        step = config.ensemble_scheduling.step[index]
        sources = {stream[name] for name in step.input_map.values()}
        if len(sources) > 1:
            message = f"'{step.model_name}' takes a decoupled step's tensors together with others."
            yield Fault("mixed-streams", (*_STEPS, index), message, fix)
        starts = step.model_name in others and is_decoupled(others[step.model_name], others)
        for name in step.output_map.values():
            source = sources.pop() if len(sources) > 1 else next(iter(sources))
            stream.setdefault(name, index if starts else source)
    if len({stream[tensor.name] for tensor in config.output if tensor.name in stream}) > 1:
        message = "Some outputs come from a decoupled step and others do not."
        yield Fault("mixed-streams", ("output",), message, fix)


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
