"""The dynamic and the sequence batcher, the response cache, and instance groups."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model, is_file
from tritonbuild.repository.config import type_name
from tritonbuild.repository.dtypes import item_size
from tritonbuild.repository.signature import fits

_TRUTH_TABLES = ("int32_false_true", "fp32_false_true", "bool_false_true")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def dynamic_batching(model: Model, context: Context) -> Iterator[Fault]:
    batcher, at = model.config.dynamic_batching, ("dynamic_batching",)
    yield from _preferred(model, batcher.preferred_batch_size, (*at, "preferred_batch_size"))
    levels = batcher.priority_levels
    if levels and not 1 <= batcher.default_priority_level <= levels:
        message = f"default_priority_level is {batcher.default_priority_level}, with {levels} levels."
        fix = f"Set it between 1 and {levels}."
        yield Fault("priority-level", (*at, "default_priority_level"), message, fix)
    for level in batcher.priority_queue_policy if levels else ():
        if not 1 <= level <= levels:
            message, fix = f"There is no priority level {level}.", f"The levels are 1 to {levels}."
            yield Fault("priority-level", (*at, "priority_queue_policy", f"[{level}]"), message, fix)
    if batcher.preserve_ordering:
        policies = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
        delays = any(own.default_timeout_microseconds and own.timeout_action == own.DELAY for own in policies)
        for clash in ["several priority levels"] * (levels > 1) + ["a queue policy that delays"] * delays:
            message = f"preserve_ordering does not go with {clash}."
            yield Fault("conflicting-fields", (*at, "preserve_ordering"), message, "Keep one of the two.")


def sequence_batching(model: Model, context: Context) -> Iterator[Fault]:
    batcher, at = model.config.sequence_batching, ("sequence_batching",)
    yield from _preferred(model, batcher.oldest.preferred_batch_size, (*at, "oldest", "preferred_batch_size"))
    if batcher.direct.minimum_slot_utilization < 0 or batcher.direct.minimum_slot_utilization > 1:
        message, fix = "minimum_slot_utilization is a share.", "Set it between 0 and 1."
        yield Fault("invalid-value", (*at, "direct", "minimum_slot_utilization"), message, fix)
    names, kinds = set(), set()
    for index, control_input in enumerate(batcher.control_input):
        here = (*at, "control_input", index)
        if not control_input.name or control_input.name in names:
            message = f"A control input is called '{control_input.name}'."
            yield Fault("sequence-control", here, message, "Give each a name of its own.")
        names.add(control_input.name)
        for number, control in enumerate(control_input.control):
            if control.kind in control.Kind.values():
                yield from _control(control, (*here, "control", number), control.kind in kinds)
                kinds.add(control.kind)
    for index, state in enumerate(batcher.state):
        yield from _initial_state(model, state, (*at, "state", index, "initial_state"))


def response_cache(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    clashes = {
        "sequence batching": config.HasField("sequence_batching"),
        "a decoupled model": config.model_transaction_policy.decoupled,
    }
    for clash in [name for name, used in clashes.items() if used and config.response_cache.enable]:
        message = f"The response cache does not go with {clash}."
        yield Fault("conflicting-fields", ("response_cache",), message, "Turn it off.")
    for index, control in enumerate(config.model_metrics.metric_control):
        if not control.metric_identifier.family or not control.histogram_options.buckets:
            at = ("model_metrics", "metric_control", index)
            message = "A metric control lacks its family or its buckets."
            yield Fault("metric-control", at, message, "Give it both.")


def instance_groups(model: Model, context: Context) -> Iterator[Fault]:
    config, gpus = model.config, context.gpus
    for index, group in enumerate(() if model.is_ensemble else config.instance_group):
        at = ("instance_group", index)
        absent = (gpus is not None and max(group.gpus, default=0) >= gpus) or min(group.gpus, default=0) < 0
        if group.kind not in group.Kind.values():
            fix = f"Use one of {', '.join(group.Kind.keys())}."
            yield Fault("invalid-value", (*at, "kind"), f"{group.kind} is no kind of instance.", fix)
        elif group.gpus and group.kind in (group.KIND_CPU, group.KIND_MODEL):
            message = f"A group of {group.Kind.Name(group.kind)} lists GPUs."
            yield Fault("conflicting-fields", (*at, "gpus"), message, "Remove `gpus`, or use KIND_GPU.")
        elif absent and (group.kind == group.KIND_GPU or group.gpus):
            message = "The group needs a GPU that the server does not have."
            yield Fault("missing-gpu", at, message, "Use KIND_AUTO or KIND_CPU, without `gpus`.")
        elif group.kind == group.KIND_CPU and config.backend == "tensorrt":
            yield Fault("plan-on-cpu", (*at, "kind"), "A TensorRT plan runs only on a GPU.", "Use KIND_GPU.")
        at_profile = (*at, "profile")
        if group.profile and config.platform != "tensorrt_plan":
            yield Fault("tensorrt-only", at_profile, "`profile` is only for TensorRT.", "Remove it.")
        elif not all(profile.strip()[:1].isdecimal() for profile in group.profile):
            yield Fault("invalid-value", at_profile, "A profile is named by its number.", 'Write it as "0".')


def _preferred(model: Model, sizes: Sequence[int], at: Field) -> Iterator[Fault]:
    """Triton checks these before a backend can raise max_batch_size."""
    limit = model.parsed.config.max_batch_size if model.parsed.config else 0
    if wrong := [size for size in sizes if not 1 <= size <= limit]:
        message = f"A preferred_batch_size is {wrong[0]}, and max_batch_size is {limit}."
        yield Fault("preferred-batch-size", at, message, "Keep each between 1 and max_batch_size.")


def _control(control: Any, at: Field, is_repeated: bool) -> Iterator[Fault]:
    kind = control.Kind.Name(control.kind)
    tables = [len(getattr(control, key)) for key in _TRUTH_TABLES if getattr(control, key)]
    if is_repeated:
        yield Fault("sequence-control", at, f"{kind} is given twice.", "Keep one.")
    if control.kind != control.CONTROL_SEQUENCE_CORRID:
        if tables != [2]:
            fix = f"Give it just one of {', '.join(_TRUTH_TABLES)}, as in [0, 1]."
            yield Fault("sequence-control", at, f"{kind} needs one pair of values for false and true.", fix)
    elif tables or type_name(control.data_type) not in _ID_TYPES:
        message = f"{kind} takes a data_type, and no values for false and true."
        yield Fault("sequence-control", at, message, f"Use one of {', '.join(_ID_TYPES)}.")


def _initial_state(model: Model, state: Any, at: Field) -> Iterator[Fault]:
    if len(state.initial_state) > 1:
        message = f"State '{state.input_name}' has several initial states."
        yield Fault("duplicate-field", at, message, "Keep one.")
    for initial in state.initial_state[:1]:
        subject = f"The initial state of '{state.input_name}'"
        dims, kind = list(initial.dims), type_name(initial.data_type)
        if initial.data_type != state.data_type:
            message = f"{subject} is {kind}, and the state is {type_name(state.data_type)}."
            yield Fault("initial-state-mismatch", at, message, "Make them equal.")
        if not initial.name:
            yield Fault("missing-field", at, f"{subject} has no name.", "Give it one.")
        if -1 in dims or not fits(dims, state.dims):
            message = f"{subject} has dims {dims}, and the state has {list(state.dims)}."
            yield Fault("initial-state-mismatch", at, message, "Give it fixed sizes that fit the state's.")
        elif initial.WhichOneof("state_data") is None:
            fix = "Set `zero_data: true` or a `data_file`."
            yield Fault("missing-field", at, f"{subject} has no data.", fix)
        elif initial.HasField("data_file"):
            size = math.prod(dims) * item_size(kind)
            yield from data_file(model, f"initial_state/{initial.data_file}", size, at)


def data_file(model: Model, name: str, needed: int, at: Field) -> Iterator[Fault]:
    if not is_file(model.folder / name):
        yield Fault("missing-data-file", at, f"There is no file {name}.", "Put it in the model's folder.")
    elif (size := (model.folder / name).stat().st_size) < needed:
        message = f"{name} has {size} bytes, and its tensor takes {needed}."
        yield Fault("invalid-data-file", at, message, "Write the tensor's raw bytes to it.")
