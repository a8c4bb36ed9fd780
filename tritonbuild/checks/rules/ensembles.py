"""Rules for ensembles: the data flow between the steps, and each step against the model that it calls."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from tritonbuild.checks.findings import Fault, Field, quoted
from tritonbuild.checks.model import Context, Model
from tritonbuild.repository.config import type_name

_STEPS = ("ensemble_scheduling", "step")
# The required fields of a step, each with an example.
_STEP_FIELDS = {
    "model_name": 'model_name: "MODEL"',
    "input_map": 'input_map { key: "MODEL_INPUT" value: "ENSEMBLE_TENSOR" }',
    "output_map": 'output_map { key: "MODEL_OUTPUT" value: "ENSEMBLE_TENSOR" }',
}
_MAP_REMINDER = (
    "In a map, `key` is the tensor's name in the step's model, and `value` is its name in the ensemble."
)


class _Declaration(NamedTuple):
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
        fix = 'Set `platform: "ensemble"`, and remove the field `backend` if the config has it.'
        message = "The config has `ensemble_scheduling`, but the model is not declared as an ensemble."
        yield Fault("not-an-ensemble", ("ensemble_scheduling",), message, fix)
    if not config.ensemble_scheduling.step:
        fix = "Add `ensemble_scheduling { step { ... } }`, with one `step` for each model to call."
        yield Fault("missing-field", ("platform",), "The ensemble has no steps.", fix)
        return
    for key, _ in config.ListFields():
        if key.name in ("instance_group", "optimization", "model_warmup"):
            message = f"An ensemble cannot have the field `{key.name}`."
            fix = f"Move `{key.name}` to the configs of the models that the steps call."
            yield Fault("not-for-ensembles", (key.name,), message, fix)
    for index, step in enumerate(config.ensemble_scheduling.step):
        at = (*_STEPS, index)
        for key, example in _STEP_FIELDS.items():
            if not getattr(step, key):
                yield Fault("missing-field", at, f"Step {index + 1} has no `{key}`.", f"Add `{example}`.")
    yield from _data_flow(config)


def members(model: Model, context: Context) -> Iterator[Fault]:
    config, others = model.config, context.models
    declarations: dict[str, _Declaration] = {}
    for tensor in (*config.input, *config.output):
        dims = tensor.reshape.shape if tensor.HasField("reshape") else tensor.dims
        declaration = _Declaration(model.name, tensor.data_type, list(dims), config.max_batch_size > 0)
        declarations.setdefault(tensor.name, declaration)
    for index, step in enumerate(config.ensemble_scheduling.step):
        at, member = (*_STEPS, index), others.get(step.model_name)
        if member is None and step.model_name:
            close = difflib.get_close_matches(step.model_name, list(others), 1)
            message = f"Step {index + 1} calls the model '{step.model_name}', which is not in the repository."
            fix = f"Add the model '{step.model_name}' to the repository."
            if close and close[0] != model.name:
                fix = f'Change it to `model_name: "{close[0]}"`, or add the missing model to the repository.'
            yield Fault("unknown-step-model", (*at, "model_name"), message, fix)
        if member is None or member.parsed.config is None:
            continue
        if step.model_version != -1 and step.model_version not in member.versions and member.versions:
            unset = "has no `model_version`, which means version 0"
            given = f"asks for version {step.model_version}" if step.model_version else unset
            message = (
                f"Step {index + 1} {given}, but '{member.name}' only loads the versions {member.versions}."
            )
            fix = "Set `model_version: -1` to use the latest version."
            yield Fault("unknown-step-version", (*at, "model_version"), message, fix)
        if member.is_complete and not member.parsed.faults:
            yield from _step_against_model(model, step, member, at, declarations)
    if cycle := _cycle(model, others):
        message = f"The ensemble calls itself: {' -> '.join(cycle)}."
        fix = f"In '{cycle[-2]}', remove the step that calls '{model.name}', or make it call another model."
        yield Fault("recursive-ensemble", _STEPS, message, fix)
    else:
        yield from _streams(model, others)


def is_decoupled(model: Model, others: Mapping[str, Model]) -> bool:
    """Whether a model is decoupled. For an ensemble, only the models that it calls count, not its own config."""
    called = [model]
    for caller in called:
        steps = (others.get(step.model_name) for step in caller.config.ensemble_scheduling.step)
        called += [member for member in steps if member and all(member is not seen for seen in called)]
    return any(each.config.model_transaction_policy.decoupled for each in called if not each.is_ensemble)


def _data_flow(config: Any) -> Iterator[Fault]:
    steps = config.ensemble_scheduling.step
    produced = Counter(name for step in steps for name in step.output_map.values())
    consumed = {name for step in steps if step.output_map for name in step.input_map.values()}
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    ready = {*inputs, *(name for index in _order(config) for name in steps[index].output_map.values())}
    for index, name in enumerate(inputs):
        if name not in consumed and (name not in outputs or name not in produced):
            message = f"No step uses the ensemble's input '{name}'."
            fix = f'Add an `input_map` entry with `value: "{name}"` to a step, or remove the input.'
            yield Fault("unused-tensor", ("input", index), message, fix)
    for index, name in enumerate(outputs):
        if name not in produced and not (name in consumed and name in inputs):
            message = f"No step produces the ensemble's output '{name}'."
            fix = f'Add an `output_map` entry with `value: "{name}"` to a step, or remove the output.'
            yield Fault("unproduced-tensor", ("output", index), message, fix)
    for index, step in enumerate(steps):
        for key, name in step.input_map.items():
            at = (*_STEPS, index, "input_map", f"[{key}]")
            if name not in produced and name not in inputs:
                message = f"Step {index + 1} uses the tensor '{name}', which no input or step provides."
                available = [*inputs, *(other for other in produced if other not in step.output_map.values())]
                close = difflib.get_close_matches(name, available, 1)
                fix = f"Change `value` to an ensemble input or another step's output: {quoted(available)}. "
                fix = f'Change it to `value: "{close[0]}"`.' if close else fix + _MAP_REMINDER
                yield Fault("unproduced-tensor", at, message, fix)
        for key, name in step.output_map.items():
            at = (*_STEPS, index, "output_map", f"[{key}]")
            if produced[name] > 1:
                message = f"The tensor '{name}' is written by {produced[name]} step outputs, but only one may write it."
                fix = f'Keep `value: "{name}"` in one `output_map` entry, and rename or remove the others.'
                yield Fault("tensor-written-twice", at, message, fix)
            elif name not in consumed and name not in outputs:
                message = (
                    f"Step {index + 1} produces the tensor '{name}', which no output or other step uses."
                )
                fix = f"Remove this `output_map` entry, or declare '{name}' as an output of the ensemble."
                yield Fault("unused-tensor", at, message, fix)
    if (stuck := sorted(set(produced) - ready)) and consumed <= {*produced, *inputs}:
        message = f"The steps wait for each other in a cycle, so they never produce {quoted(stuck)}."
        fix = f"Change the `input_map` of the step that should run first, so that it uses none of {quoted(stuck)}."
        yield Fault("step-cycle", _STEPS, message, fix)


def _order(config: Any) -> list[int]:
    """The indices of the steps that can run, ordered so that each comes after the steps that produce its inputs."""
    steps = config.ensemble_scheduling.step
    waiting = [set(step.input_map.values()) for step in steps]
    consumers = defaultdict(list)
    for index, names in enumerate(waiting):
        for name in names:
            consumers[name].append(index)
    order, ready = [], [tensor.name for tensor in config.input]
    for name in ready:
        for index in consumers.pop(name, ()):
            waiting[index].discard(name)
            if not waiting[index]:
                order.append(index)
                ready += steps[index].output_map.values()
    return order


def _step_against_model(
    model: Model, step: Any, member: Model, at: Field, declarations: dict[str, _Declaration]
) -> Iterator[Fault]:
    limit, wanted = member.config.max_batch_size, model.config.max_batch_size
    if 0 < limit < wanted:
        message = f"The ensemble has `max_batch_size: {wanted}`, but the model '{member.name}' only accepts {limit}."
        fix = f"Set `max_batch_size: {limit}` in the ensemble, or `max_batch_size: {wanted}` in '{member.name}'."
        yield Fault("step-batch-size", ("max_batch_size",), message, fix)
    for side, mapping in (("input", step.input_map), ("output", step.output_map)):
        declared = getattr(member.config, side)
        names = [tensor.name for tensor in declared]
        for key in set(mapping) - set(names):
            message = f"The step maps the {side} '{key}', but the model '{member.name}' has no such {side}."
            fix = f"Change `key` to one of the model's {side}s: {quoted(names)}."
            if not names:
                fix = f"Declare the {side} '{key}' in the config of '{member.name}'."
            elif mapping[key] in names:
                fix += f" {_MAP_REMINDER}"
            yield Fault("unknown-step-tensor", (*at, f"{side}_map", f"[{key}]"), message, fix)
        for tensor in declared:
            here = (*at, f"{side}_map", f"[{tensor.name}]")
            if tensor.name in mapping:
                declaration = _Declaration(member.name, tensor.data_type, list(tensor.dims), limit > 0)
                yield from _compare_declarations(
                    mapping[tensor.name],
                    declarations.setdefault(mapping[tensor.name], declaration),
                    declaration,
                    here,
                )
                if side == "output" and names.count(tensor.name) > 1:
                    message = f"The model '{member.name}' declares the output '{tensor.name}' more than once."
                    fix = f"Remove the repeated declaration from the config of '{member.name}'."
                    yield Fault("duplicate-tensor", here, message, fix)
            elif side == "input" and not tensor.optional:
                message = (
                    f"The step does not map the required input '{tensor.name}' of the model '{member.name}'."
                )
                fix = f'Add `input_map {{ key: "{tensor.name}" value: "..." }}`, with an ensemble tensor as the value.'
                yield Fault("unmapped-step-input", at, message, fix)


def _compare_declarations(name: str, first: _Declaration, other: _Declaration, at: Field) -> Iterator[Fault]:
    if first.data_type != other.data_type:
        sides = ", but ".join(
            f"{type_name(declaration.data_type)} in '{declaration.owner}'" for declaration in (first, other)
        )
        options = " or ".join(
            f"`data_type: {type_name(source.data_type)}` in '{changed.owner}'"
            for source, changed in ((other, first), (first, other))
        )
        fix = f"Set {options}. An ensemble does not convert data types."
        yield Fault("step-type-mismatch", at, f"The tensor '{name}' is {sides}.", fix)
    if not _agree(first.dims, other.dims) and not _agree(first.shape, other.shape):
        sides = ", but ".join(
            f"{declaration.shape} in '{declaration.owner}'" for declaration in (first, other)
        )
        fix = f"Set `dims: {other.dims}` in '{first.owner}' or `dims: {first.dims}` in '{other.owner}'."
        if first.batched or other.batched:
            fix += " The field `dims` does not include the batch axis."
        yield Fault("step-shape-mismatch", at, f"The tensor '{name}' has shape {sides}.", fix)


def _agree(left: list[int], right: list[int]) -> bool:
    return len(left) == len(right) and all(a == b or -1 in (a, b) for a, b in zip(left, right, strict=True))


def _streams(model: Model, others: Mapping[str, Model]) -> Iterator[Fault]:
    """Each decoupled step starts its own stream. A step's inputs, or the outputs, must all come from one stream."""
    config = model.config
    stream: dict[str, int | None] = dict.fromkeys(tensor.name for tensor in config.input)
    for index in _order(config):
        step = config.ensemble_scheduling.step[index]
        sources = {stream[name] for name in step.input_map.values()}
        if len(sources) > 1:
            message = (
                f"Step {index + 1} ('{step.model_name}') combines tensors from a decoupled step "
                "with tensors that do not come from that step."
            )
            fix = (
                f"Make the same decoupled step provide all of {quoted(sorted(set(step.input_map.values())))}."
            )
            yield Fault("mixed-streams", (*_STEPS, index), message, fix)
        starts = step.model_name in others and is_decoupled(others[step.model_name], others)
        for name in step.output_map.values():
            source = sources.pop() if len(sources) > 1 else next(iter(sources))
            stream.setdefault(name, index if starts else source)
    if len({stream[tensor.name] for tensor in config.output if tensor.name in stream}) > 1:
        message = "Some of the ensemble's outputs come from a decoupled step, and others do not come from that step."
        fix = (
            f"Make the same decoupled step provide all of {quoted(tensor.name for tensor in config.output)}."
        )
        yield Fault("mixed-streams", ("output",), message, fix)


def _cycle(model: Model, others: Mapping[str, Model]) -> list[str]:
    """The shortest chain of calls that leads from the ensemble back to itself, or an empty list."""
    paths, seen = [[model.name]], set()
    for path in paths:
        for step in others[path[-1]].config.ensemble_scheduling.step:
            if step.model_name == model.name:
                return [*path, model.name]
            if step.model_name in others and step.model_name not in seen:
                seen.add(step.model_name)
                paths.append([*path, step.model_name])
    return []
