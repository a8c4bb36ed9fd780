"""Rules for the dynamic batcher, the sequence batcher, the response cache, metrics and instance groups."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model, is_file
from tritonbuild.repository.config import type_name
from tritonbuild.repository.dtypes import item_size
from tritonbuild.repository.signature import fits

_FALSE_TRUE_FIELDS = ("int32_false_true", "fp32_false_true", "bool_false_true")
_ID_TYPES = ("TYPE_UINT64", "TYPE_INT64", "TYPE_UINT32", "TYPE_INT32", "TYPE_STRING")


def dynamic_batching(model: Model, context: Context) -> Iterator[Fault]:
    batcher, at = model.config.dynamic_batching, ("dynamic_batching",)
    yield from _preferred_sizes(model, batcher.preferred_batch_size, (*at, "preferred_batch_size"))
    levels = batcher.priority_levels
    if levels and not 1 <= batcher.default_priority_level <= levels:
        message = (
            f"The field `default_priority_level` must be between 1 and {levels} (`priority_levels`), "
            f"but it is {batcher.default_priority_level}."
        )
        fix = (
            f"Set a level in that range, such as `default_priority_level: {levels}` for the lowest priority."
        )
        yield Fault("priority-level", (*at, "default_priority_level"), message, fix)
    for level in batcher.priority_queue_policy if levels else ():
        if not 1 <= level <= levels:
            message = (
                f"The field `priority_queue_policy` has an entry for level {level}, which does not exist."
            )
            fix = f"Change its `key` to a level between 1 and {levels}, or remove the entry."
            yield Fault("priority-level", (*at, "priority_queue_policy", f"[{level}]"), message, fix)
    if batcher.preserve_ordering:
        policies = (batcher.default_queue_policy, *batcher.priority_queue_policy.values())
        delays = any(p.default_timeout_microseconds and p.timeout_action == p.DELAY for p in policies)
        for conflict in [f"priority_levels: {levels}"] * (levels > 1) + ["timeout_action: DELAY"] * delays:
            message = f"`preserve_ordering: true` cannot be used together with `{conflict}`."
            fix = f"Remove either `preserve_ordering: true` or `{conflict}`."
            yield Fault("conflicting-fields", (*at, "preserve_ordering"), message, fix)


def sequence_batching(model: Model, context: Context) -> Iterator[Fault]:
    batcher, at = model.config.sequence_batching, ("sequence_batching",)
    yield from _preferred_sizes(
        model, batcher.oldest.preferred_batch_size, (*at, "oldest", "preferred_batch_size")
    )
    utilization = batcher.direct.minimum_slot_utilization
    if utilization < 0 or utilization > 1:
        message = f"The field `minimum_slot_utilization` must be between 0 and 1, but it is {utilization:g}."
        fix = "Change it to a fraction, such as `minimum_slot_utilization: 0.5`."
        yield Fault("invalid-value", (*at, "direct", "minimum_slot_utilization"), message, fix)
    names, kinds = set(), set()
    for index, control_input in enumerate(batcher.control_input):
        here = (*at, "control_input", index)
        if not control_input.name or control_input.name in names:
            message = f"More than one control input is named '{control_input.name}'."
            message = message if control_input.name else f"Control input {index + 1} has no name."
            fix = 'Give each control input a different name, such as `name: "START"` or `name: "END"`.'
            yield Fault("sequence-control", here, message, fix)
        names.add(control_input.name)
        for number, control in enumerate(control_input.control):
            if control.kind in control.Kind.values():
                yield from _control(control, (*here, "control", number), control.kind in kinds)
                kinds.add(control.kind)
    for index, state in enumerate(batcher.state):
        yield from _initial_state(model, state, (*at, "state", index, "initial_state"))


def response_cache(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    conflicts = {
        "sequence batching": config.HasField("sequence_batching"),
        "a decoupled model": config.model_transaction_policy.decoupled,
    }
    for conflict in [name for name, used in conflicts.items() if used and config.response_cache.enable]:
        message = f"The response cache cannot be used with {conflict}."
        yield Fault("conflicting-fields", ("response_cache",), message, "Remove the field `response_cache`.")
    for index, control in enumerate(config.model_metrics.metric_control):
        if not control.metric_identifier.family or not control.histogram_options.buckets:
            at = ("model_metrics", "metric_control", index)
            missing, example = "histogram buckets", "histogram_options { buckets: [10, 100, 1000] }"
            if not control.metric_identifier.family:
                missing = "metric family"
                example = 'metric_identifier { family: "nv_inference_first_response_histogram_ms" }'
            message = f"Entry {index + 1} of `metric_control` has no {missing}."
            yield Fault("metric-control", at, message, f"Add the {missing}, such as `{example}`.")


def instance_groups(model: Model, context: Context) -> Iterator[Fault]:
    config, gpus = model.config, context.gpus
    for index, group in enumerate(() if model.is_ensemble else config.instance_group):
        at = ("instance_group", index)
        absent = (gpus is not None and max(group.gpus, default=0) >= gpus) or min(group.gpus, default=0) < 0
        if group.kind not in group.Kind.values():
            message = f"The instance group has the invalid value `kind: {group.kind}`."
            fix = f"Change it to one of {', '.join(group.Kind.keys())}."
            yield Fault("invalid-value", (*at, "kind"), message, fix)
        elif group.gpus and group.kind in (group.KIND_CPU, group.KIND_MODEL):
            message = f"The instance group has `kind: {group.Kind.Name(group.kind)}`, so it cannot list GPUs."
            fix = "Remove the field `gpus`, or set `kind: KIND_GPU`."
            yield Fault("conflicting-fields", (*at, "gpus"), message, fix)
        elif absent and (group.kind == group.KIND_GPU or group.gpus):
            yield Fault("missing-gpu", at, *_missing_gpu(model, group, gpus))
        elif group.kind == group.KIND_CPU and config.backend == "tensorrt":
            message = "The instance group has `kind: KIND_CPU`, but a TensorRT plan only runs on a GPU."
            yield Fault("plan-on-cpu", (*at, "kind"), message, "Change it to `kind: KIND_GPU`.")
        at_profile = (*at, "profile")
        if group.profile and config.platform != "tensorrt_plan":
            message = "The field `profile` is only supported for TensorRT plans."
            yield Fault("tensorrt-only", at_profile, message, "Remove the field `profile`.")
        elif not all(profile.strip()[:1].isdecimal() for profile in group.profile):
            message = f"The field `profile` must list optimization profiles by number, but it is {list(group.profile)}."
            yield Fault(
                "invalid-value", at_profile, message, 'Use the profile\'s index, such as `profile: "0"`.'
            )


def _missing_gpu(model: Model, group: Any, gpus: int | None) -> tuple[str, str]:
    """The message and the fix for an instance group that needs a GPU which the server does not have."""
    if gpus != 0:
        message = (
            f"The instance group has `gpus: {list(group.gpus)}`, which includes a GPU that does not exist."
        )
        return (
            message,
            "GPUs are numbered from 0. Change it to `gpus: [0]`, or remove the field to use every GPU.",
        )
    message = "The instance group needs a GPU, but the server has none."
    if model.config.backend == "tensorrt":
        return (
            message,
            "Serve the model in a GPU image on a machine with a GPU. A TensorRT plan cannot run on a CPU.",
        )
    change = "Remove the field `gpus`, and set" if group.gpus else "Set"
    return message, f"{change} `kind: KIND_AUTO` to use a GPU only if there is one, or `kind: KIND_CPU`."


def _preferred_sizes(model: Model, sizes: Sequence[int], at: Field) -> Iterator[Fault]:
    """Triton checks these sizes against the stored max_batch_size, before auto-completion can raise it."""
    limit = model.parsed.config.max_batch_size if model.parsed.config else 0
    if wrong := [size for size in sizes if not 1 <= size <= limit]:
        message = (
            f"The preferred batch size {wrong[0]} is not between 1 and the field `max_batch_size` ({limit})."
        )
        fix = f"Remove {', '.join(map(str, wrong))} from `preferred_batch_size`"
        fix += f", or set `max_batch_size: {max(sizes)}`." if min(wrong) > 0 else "."
        yield Fault("preferred-batch-size", at, message, fix)


def _control(control: Any, at: Field, is_repeated: bool) -> Iterator[Fault]:
    kind = control.Kind.Name(control.kind)
    tables = [len(getattr(control, key)) for key in _FALSE_TRUE_FIELDS if getattr(control, key)]
    if is_repeated:
        message = f"More than one control has `kind: {kind}`."
        yield Fault("sequence-control", at, message, "Remove this control, or change its `kind`.")
    if control.kind != control.CONTROL_SEQUENCE_CORRID:
        if tables != [2]:
            message = f"The control {kind} needs exactly one pair of values that stand for false and true."
            fix = f"Set only one of {', '.join(_FALSE_TRUE_FIELDS)}, such as `int32_false_true: [0, 1]`."
            yield Fault("sequence-control", at, message, fix)
    elif tables or type_name(control.data_type) not in _ID_TYPES:
        message = (
            f"The control {kind} needs an integer or string `data_type`, and no values for false and true."
        )
        fix = f"Set `data_type` to one of {', '.join(_ID_TYPES)}"
        yield Fault(
            "sequence-control",
            at,
            message,
            fix + (", and remove the false and true values." if tables else "."),
        )


def _initial_state(model: Model, state: Any, at: Field) -> Iterator[Fault]:
    if len(state.initial_state) > 1:
        message = f"The state '{state.input_name}' has {len(state.initial_state)} initial states."
        yield Fault("duplicate-field", at, message, "Keep one `initial_state`, and remove the others.")
    for initial in state.initial_state[:1]:
        subject = f"The initial state of '{state.input_name}'"
        dims, kind = list(initial.dims), type_name(initial.data_type)
        if initial.data_type != state.data_type:
            message = f"{subject} is {kind}, but the state is {type_name(state.data_type)}."
            fix = f"Set `data_type: {type_name(state.data_type)}` in `initial_state`."
            yield Fault("initial-state-mismatch", at, message, fix)
        if not initial.name:
            yield Fault(
                "missing-field", at, f"{subject} has no name.", 'Add a name, such as `name: "initial"`.'
            )
        if -1 in dims or not fits(dims, state.dims):
            message = f"{subject} has dims {dims}, but it needs fixed sizes that match the state's {list(state.dims)}."
            fix = f"Set `dims: {fixed_dims(dims, state.dims)}` in `initial_state`."
            yield Fault("initial-state-mismatch", at, message, fix)
        elif initial.WhichOneof("state_data") is None:
            fix = (
                "Add `zero_data: true`, or set `data_file` to the name of a file in the folder initial_state."
            )
            yield Fault("missing-field", at, f"{subject} has no data.", fix)
        elif initial.HasField("data_file"):
            size = math.prod(dims) * item_size(kind)
            yield from data_file(model, f"initial_state/{initial.data_file}", size, at)


def fixed_dims(given: Sequence[int], declared: Sequence[int]) -> list[int]:
    """Fixed sizes to suggest that match `declared`. A dynamic axis keeps its size from `given` if it has one."""
    sizes = given if len(given) == len(declared) else declared
    return [max(size, 1) if wanted == -1 else wanted for size, wanted in zip(sizes, declared, strict=True)]


def data_file(model: Model, name: str, needed: int, at: Field) -> Iterator[Fault]:
    """Check that the file `name` in the model's folder exists and has at least `needed` bytes."""
    if not is_file(model.folder / name):
        fix = f"Write the tensor's data to {model.name}/{name}, or use `zero_data: true` instead of a file."
        yield Fault("missing-data-file", at, f"The data file {name} does not exist.", fix)
    elif (size := (model.folder / name).stat().st_size) < needed:
        message = f"The data file {name} has {size} bytes, but its tensor needs {needed}."
        fix = f"Write all {needed} bytes of the tensor to the file, for example with NumPy's `array.tofile(path)`."
        yield Fault("invalid-data-file", at, message, fix)
