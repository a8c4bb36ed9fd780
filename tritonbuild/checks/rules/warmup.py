"""Warm-up samples, which Triton sends to the model as requests while it loads."""

import math
import struct
from collections.abc import Iterator
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Model
from tritonbuild.checks.rules.scheduling import data_file
from tritonbuild.repository.config import type_name
from tritonbuild.repository.dtypes import item_size
from tritonbuild.repository.signature import fits


def warmup(model: Model) -> Iterator[Fault]:
    config = model.config
    declared = {tensor.name: tensor for tensor in reversed(config.input)}
    runs = not model.is_ensemble and not (
        config.instance_group and all(group.passive for group in config.instance_group)
    )
    for index, sample in enumerate(config.model_warmup if runs else ()):
        at = ("model_warmup", index)
        if sample.batch_size == 0:
            yield Fault(
                at, "The warm-up has no batch_size, so Triton skips it.", "Set `batch_size: 1`.", "warning"
            )
            continue
        if model.is_complete and sample.batch_size > max(1, config.max_batch_size):
            message = (
                f"The warm-up has {sample.batch_size} rows, and max_batch_size is {config.max_batch_size}."
            )
            yield Fault((*at, "batch_size"), message, "Lower it.")
        for name, tensor in declared.items():
            if name not in sample.inputs and not tensor.optional:
                yield Fault(at, f"The warm-up lacks input '{name}'.", "Add it to `inputs`.")
        for name, given in sample.inputs.items():
            yield from _input(model, name, given, declared.get(name), (*at, "inputs", f"[{name}]"))


def _input(model: Model, name: str, given: Any, declared: Any, at: Field) -> Iterator[Fault]:
    subject, dims, kind = f"Warm-up input '{name}'", list(given.dims), type_name(given.data_type)
    if -1 in dims:
        yield Fault(at, f"{subject} has dims {dims}.", "Give it a fixed size along every axis.")
        return
    if declared is None and not given.data_type:
        yield Fault(at, f"{subject} has no data_type.", "Give it one.")
    if declared is not None and declared.data_type != given.data_type:
        yield Fault(
            at,
            f"{subject} is {kind}, and the model takes {type_name(declared.data_type)}.",
            "Make them equal.",
        )
    if declared is not None and not fits(dims, declared.dims):
        yield Fault(
            at,
            f"{subject} has dims {dims}, and the model takes {list(declared.dims)}.",
            "Give them as the input does, without the batch axis.",
        )
    if given.WhichOneof("input_data_type") is None:
        yield Fault(at, f"{subject} has no data.", "Set `zero_data`, `random_data` or `input_data_file`.")
    elif given.HasField("input_data_file"):
        file = f"warmup/{given.input_data_file}"
        faults = list(
            data_file(model, file, 0 if kind == "TYPE_STRING" else math.prod(dims) * item_size(kind), at)
        )
        yield from faults
        if (
            kind == "TYPE_STRING"
            and declared is not None
            and not faults
            and _strings(model, file) != math.prod(dims)
        ):
            yield Fault(
                at,
                f"{file} does not hold {math.prod(dims)} strings.",
                "Write each as its length in 4 bytes, then its bytes.",
            )


def _strings(model: Model, name: str) -> int | None:
    size, count = (model.folder / name).stat().st_size, 0
    with (model.folder / name).open("rb") as file:
        while len(head := file.read(4)) == 4:
            if file.seek(struct.unpack("<I", head)[0], 1) > size:
                return None
            count += 1
    return None if head else count
