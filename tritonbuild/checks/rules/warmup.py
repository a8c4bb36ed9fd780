"""Rules for warm-up samples, which Triton sends to a model as requests while it loads the model."""

import difflib
import math
import struct
from collections.abc import Iterator
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model
from tritonbuild.checks.rules.scheduling import data_file, fixed_dims
from tritonbuild.repository.config import type_name
from tritonbuild.repository.dtypes import item_size
from tritonbuild.repository.signature import fits


def samples(model: Model, context: Context) -> Iterator[Fault]:
    config, limit = model.config, model.config.max_batch_size
    if model.is_ensemble or (config.instance_group and all(group.passive for group in config.instance_group)):
        return
    declared = {tensor.name: tensor for tensor in reversed(config.input)}
    for index, sample in enumerate(config.model_warmup):
        at = ("model_warmup", index)
        subject = f"The warm-up sample '{sample.name}'" if sample.name else f"Warm-up sample {index + 1}"
        if sample.batch_size == 0:
            message = f"{subject} has no `batch_size`, so Triton skips it."
            yield Fault("warmup-skipped", at, message, "Add `batch_size: 1`.", "warning")
            continue
        if model.is_complete and sample.batch_size > max(1, limit):
            message = f"{subject} has `batch_size: {sample.batch_size}`, but the model has `max_batch_size: {limit}`."
            yield Fault(
                "warmup-mismatch",
                (*at, "batch_size"),
                message,
                f"Change it to `batch_size: {max(1, limit)}`.",
            )
        for name, tensor in declared.items():
            if name not in sample.inputs and not tensor.optional:
                message = f"{subject} does not have the required input '{name}'."
                value = f"data_type: {type_name(tensor.data_type)} dims: {fixed_dims([], tensor.dims)} zero_data: true"
                fix = f'Add `inputs {{ key: "{name}" value {{ {value} }} }}`.'
                if close := difflib.get_close_matches(name, {*sample.inputs} - {*declared}, 1, 0.8):
                    fix = f"The sample calls it '{close[0]}'. Use the same name in the sample and in `input`."
                yield Fault("warmup-mismatch", at, message, fix)
        for name, given in sample.inputs.items():
            yield from _input(model, name, given, declared.get(name), (*at, "inputs", f"[{name}]"))


def _input(model: Model, name: str, given: Any, declared: Any, at: Field) -> Iterator[Fault]:
    subject, dims, kind = f"Warm-up input '{name}'", list(given.dims), type_name(given.data_type)
    if -1 in dims:
        message = f"{subject} has dims {dims}, but a warm-up input cannot have a dynamic axis."
        fix = f"Use fixed sizes, such as `dims: {fixed_dims(dims, dims if declared is None else declared.dims)}`."
        yield Fault("invalid-dims", at, message, fix)
        return
    if declared is None and not given.data_type:
        fix = "Add the tensor's data type, such as `data_type: TYPE_FP32`."
        yield Fault("missing-field", at, f"{subject} has no `data_type`.", fix)
    if declared is not None and declared.data_type != given.data_type:
        message = f"{subject} is {kind}, but the model's input is {type_name(declared.data_type)}."
        fix = f"Set `data_type: {type_name(declared.data_type)}` in the warm-up input."
        yield Fault("warmup-mismatch", at, message, fix)
    if declared is not None and not fits(dims, declared.dims):
        message = f"{subject} has dims {dims}, but the model's input has dims {list(declared.dims)}."
        fix = f"Set `dims: {fixed_dims(dims, declared.dims)}` in the warm-up input, without the batch axis."
        yield Fault("warmup-mismatch", at, message, fix)
    if given.WhichOneof("input_data_type") is None:
        fix = "Add `zero_data: true` or `random_data: true`, or set `input_data_file` to a file in the folder warmup."
        yield Fault("missing-field", at, f"{subject} has no data.", fix)
    elif given.HasField("input_data_file"):
        file, count, is_text = f"warmup/{given.input_data_file}", math.prod(dims), kind == "TYPE_STRING"
        faults = list(data_file(model, file, 0 if is_text else count * item_size(kind), at))
        yield from faults
        if is_text and declared is not None and not faults and _count_strings(model, file) != count:
            message = f"The data file {file} does not contain the number of strings that dims {dims} needs ({count})."
            fix = "Write each string as its length (a 4-byte little-endian integer), followed by its bytes."
            yield Fault("invalid-data-file", at, message, fix)


def _count_strings(model: Model, name: str) -> int | None:
    """The number of length-prefixed strings in a file, or None if the last string is incomplete."""
    size, count = (model.folder / name).stat().st_size, 0
    with (model.folder / name).open("rb") as file:
        while len(head := file.read(4)) == 4:
            if file.seek(struct.unpack("<I", head)[0], 1) > size:
                return None
            count += 1
    return None if head else count
