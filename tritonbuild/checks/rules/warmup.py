"""Warm-up samples, which Triton sends to the model as requests while it loads."""

import math
import struct
from collections.abc import Iterator
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model
from tritonbuild.checks.rules.scheduling import data_file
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
        if sample.batch_size == 0:
            message = "The warm-up has no batch_size, so Triton skips it."
            yield Fault("warmup-skipped", at, message, "Set `batch_size: 1`.", "warning")
            continue
        if model.is_complete and sample.batch_size > max(1, limit):
            message = f"The warm-up has {sample.batch_size} rows, and max_batch_size is {limit}."
            yield Fault("warmup-mismatch", (*at, "batch_size"), message, "Lower it.")
        for name, tensor in declared.items():
            if name not in sample.inputs and not tensor.optional:
                message = f"The warm-up lacks input '{name}'."
                yield Fault("warmup-mismatch", at, message, "Add it to `inputs`.")
        for name, given in sample.inputs.items():
            yield from _input(model, name, given, declared.get(name), (*at, "inputs", f"[{name}]"))


def _input(model: Model, name: str, given: Any, declared: Any, at: Field) -> Iterator[Fault]:
    subject, dims, kind = f"Warm-up input '{name}'", list(given.dims), type_name(given.data_type)
    if -1 in dims:
        fix = "Give it a fixed size along every axis."
        yield Fault("invalid-dims", at, f"{subject} has dims {dims}.", fix)
        return
    if declared is None and not given.data_type:
        yield Fault("missing-field", at, f"{subject} has no data_type.", "Give it one.")
    if declared is not None and declared.data_type != given.data_type:
        message = f"{subject} is {kind}, and the model takes {type_name(declared.data_type)}."
        yield Fault("warmup-mismatch", at, message, "Make them equal.")
    if declared is not None and not fits(dims, declared.dims):
        message = f"{subject} has dims {dims}, and the model takes {list(declared.dims)}."
        yield Fault("warmup-mismatch", at, message, "Give them as the input does, without the batch axis.")
    if given.WhichOneof("input_data_type") is None:
        fix = "Set `zero_data`, `random_data` or `input_data_file`."
        yield Fault("missing-field", at, f"{subject} has no data.", fix)
    elif given.HasField("input_data_file"):
        file, count, is_text = f"warmup/{given.input_data_file}", math.prod(dims), kind == "TYPE_STRING"
        faults = list(data_file(model, file, 0 if is_text else count * item_size(kind), at))
        yield from faults
        if is_text and declared is not None and not faults and _strings(model, file) != count:
            fix = "Write each as its length in 4 bytes, then its bytes."
            yield Fault("invalid-data-file", at, f"{file} does not hold {count} strings.", fix)


def _strings(model: Model, name: str) -> int | None:
    size, count = (model.folder / name).stat().st_size, 0
    with (model.folder / name).open("rb") as file:
        while len(head := file.read(4)) == 4:
            if file.seek(struct.unpack("<I", head)[0], 1) > size:
                return None
            count += 1
    return None if head else count
