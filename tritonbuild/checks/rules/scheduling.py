"""The dynamic and the sequence batcher, the response cache, and instance groups."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Model, is_file
from tritonbuild.repository.config import type_name
from tritonbuild.repository.dtypes import item_size

_TRUTH_TABLES = ("int32_false_true", "fp32_false_true", "bool_false_true")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def dynamic_batching(model: Model) -> Iterator[Fault]:
    batcher, at = model.config.dynamic_batching, ("dynamic_batching",)
    yield from _preferred(model, batcher.preferred_batch_size, (*at, "preferred_batch_size"))
    levels = batcher.priority_levels
    if levels and not 1 <= batcher.default_priority_level <= levels:
        message = f"default_priority_level is {batcher.default_priority_level}, with {levels} levels."
        yield Fault((*at, "default_priority_level"), message, f"Set it between 1 and {levels}.")
    for level in batcher.priority_queue_policy if levels else ():
        if not 1 <= level <= levels:
            yield Fault(
                (*at, "priority_queue_policy", f"[{level}]"),
                f"There is no priority level {level}.",
                f"The levels are 1 to {levels}.",
            )
    if batcher.preserve_ordering:
        policies = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
        delays = any(
            policy.default_timeout_microseconds and policy.timeout_action == policy.DELAY
            for policy in policies
        )
        for clash in ["several priority levels"] * (levels > 1) + ["a queue policy that delays"] * delays:
            yield Fault(
                (*at, "preserve_ordering"),
                f"preserve_ordering does not go with {clash}.",
                "Keep one of the two.",
            )


def sequence_batching(model: Model) -> Iterator[Fault]:
    batcher, at = model.config.sequence_batching, ("sequence_batching",)
    yield from _preferred(model, batcher.oldest.preferred_batch_size, (*at, "oldest", "preferred_batch_size"))
    if batcher.direct.minimum_slot_utilization < 0 or batcher.direct.minimum_slot_utilization > 1:
        yield Fault(
            (*at, "direct", "minimum_slot_utilization"),
            "minimum_slot_utilization is a share.",
            "Set it between 0 and 1.",
        )
    names, kinds = set(), set()
    for index, control_input in enumerate(batcher.control_input):
        here = (*at, "control_input", index)
        if not control_input.name or control_input.name in names:
            yield Fault(
                here, f"A control input is called '{control_input.name}'.", "Give each a name of its own."
            )
        names.add(control_input.name)
        for number, control in enumerate(control_input.control):
            if control.kind in control.Kind.values():
                yield from _control(control, (*here, "control", number), control.kind in kinds)
                kinds.add(control.kind)
    for index, state in enumerate(batcher.state):
        yield from _state(model, state, (*at, "state", index))


def response_cache(model: Model) -> Iterator[Fault]:
    config = model.config
    clashes = {
        "sequence batching": config.HasField("sequence_batching"),
        "a decoupled model": config.model_transaction_policy.decoupled,
    }
    for clash in [name for name, used in clashes.items() if used and config.response_cache.enable]:
        yield Fault(("response_cache",), f"The response cache does not go with {clash}.", "Turn it off.")
    for index, control in enumerate(config.model_metrics.metric_control):
        if not control.metric_identifier.family or not control.histogram_options.buckets:
            yield Fault(
                ("model_metrics", "metric_control", index),
                "A metric control lacks its family or its buckets.",
                "Give it both.",
            )


def instance_groups(model: Model, gpus: int | None) -> Iterator[Fault]:
    """`gpus` is how many the server has, where that is known."""
    config = model.config
    for index, group in enumerate(() if model.is_ensemble else config.instance_group):
        at = ("instance_group", index)
        absent = (gpus is not None and max(group.gpus, default=0) >= gpus) or min(group.gpus, default=0) < 0
        if group.kind not in group.Kind.values():
            yield Fault(
                (*at, "kind"),
                f"{group.kind} is no kind of instance.",
                f"Use one of {', '.join(group.Kind.keys())}.",
            )
        elif group.gpus and group.kind in (group.KIND_CPU, group.KIND_MODEL):
            yield Fault(
                (*at, "gpus"),
                f"A group of {group.Kind.Name(group.kind)} lists GPUs.",
                "Remove `gpus`, or use KIND_GPU.",
            )
        elif absent and (group.kind == group.KIND_GPU or group.gpus):
            yield Fault(
                at,
                "The group needs a GPU that the server does not have.",
                "Use KIND_AUTO or KIND_CPU, without `gpus`.",
            )
        elif group.kind == group.KIND_CPU and config.backend == "tensorrt":
            yield Fault((*at, "kind"), "A TensorRT plan runs only on a GPU.", "Use KIND_GPU.")
        if group.profile and config.platform != "tensorrt_plan":
            yield Fault((*at, "profile"), "`profile` is only for TensorRT.", "Remove it.")
        elif not all(profile.strip()[:1].isdecimal() for profile in group.profile):
            yield Fault((*at, "profile"), "A profile is named by its number.", 'Write it as "0".')


def _preferred(model: Model, sizes: Sequence[int], at: Field) -> Iterator[Fault]:
    """Triton checks these before a backend can raise max_batch_size."""
    limit = model.parsed.config.max_batch_size if model.parsed.config else 0
    if wrong := [size for size in sizes if not 1 <= size <= limit]:
        message = f"A preferred_batch_size is {wrong[0]}, and max_batch_size is {limit}."
        yield Fault(at, message, "Keep each between 1 and max_batch_size.")


def _control(control: Any, at: Field, is_repeated: bool) -> Iterator[Fault]:
    kind = control.Kind.Name(control.kind)
    tables = [len(getattr(control, key)) for key in _TRUTH_TABLES if getattr(control, key)]
    if is_repeated:
        yield Fault(at, f"{kind} is given twice.", "Keep one.")
    if control.kind != control.CONTROL_SEQUENCE_CORRID:
        if tables != [2]:
            yield Fault(
                at,
                f"{kind} needs one pair of values for false and true.",
                f"Give it just one of {', '.join(_TRUTH_TABLES)}, as in [0, 1].",
            )
    elif tables or type_name(control.data_type) not in _ID_TYPES:
        yield Fault(
            at,
            f"{kind} takes a data_type, and no values for false and true.",
            f"Use one of {', '.join(_ID_TYPES)}.",
        )


def _state(model: Model, state: Any, at: Field) -> Iterator[Fault]:
    if len(state.initial_state) > 1:
        yield Fault(
            (*at, "initial_state"), f"State '{state.input_name}' has several initial states.", "Keep one."
        )
    for initial in state.initial_state[:1]:
        here, dims = (*at, "initial_state"), list(initial.dims)
        subject = f"The initial state of '{state.input_name}'"
        if initial.data_type != state.data_type:
            yield Fault(
                here,
                f"{subject} is {type_name(initial.data_type)}, and the state is {type_name(state.data_type)}.",
                "Make them equal.",
            )
        if not initial.name:
            yield Fault(here, f"{subject} has no name.", "Give it one.")
        if (
            -1 in dims
            or len(dims) != len(state.dims)
            or any(own not in (-1, size) for own, size in zip(state.dims, dims, strict=False))
        ):
            yield Fault(
                here,
                f"{subject} has dims {dims}, and the state has {list(state.dims)}.",
                "Give it fixed sizes that fit the state's.",
            )
        elif initial.WhichOneof("state_data") is None:
            yield Fault(here, f"{subject} has no data.", "Set `zero_data: true` or a `data_file`.")
        elif initial.HasField("data_file"):
            yield from data_file(
                model,
                f"initial_state/{initial.data_file}",
                math.prod(dims) * item_size(type_name(initial.data_type)),
                here,
            )


def data_file(model: Model, name: str, needed: int, at: Field) -> Iterator[Fault]:
    if not is_file(model.folder / name):
        yield Fault(at, f"There is no file {name}.", "Put it in the model's folder.")
    elif (size := (model.folder / name).stat().st_size) < needed:
        yield Fault(
            at,
            f"{name} has {size} bytes, and its tensor takes {needed}.",
            "Write the tensor's raw bytes to it.",
        )
