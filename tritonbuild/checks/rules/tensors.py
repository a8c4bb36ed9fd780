"""Inputs and outputs, and those that the batcher makes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Context, Model
from tritonbuild.repository.config import type_name


def tensors(model: Model, context: Context) -> Iterator[Fault]:
    for side in ("input", "output") if model.is_complete else ():
        seen, labelled = set(), set()
        for index, tensor in enumerate(getattr(model.config, side)):
            at, name = (side, index), f"'{tensor.name}'" if tensor.name else index + 1
            subject = f"{side.capitalize()} {name}"
            yield from _tensor(model, tensor, at, subject)
            has_labels = bool(getattr(tensor, "label_filename", ""))
            if has_labels and tensor.name in labelled:
                message = f"{subject} is declared twice with labels."
                yield Fault("duplicate-tensor", at, message, "Remove one.")
            elif tensor.name in seen:
                message = f"{subject} is declared twice, and only the first counts."
                yield Fault("duplicate-tensor", at, message, "Remove one.", "warning")
            seen.add(tensor.name)
            labelled |= {tensor.name} if has_labels else set()


def batch_tensors(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    for side in ("batch_input", "batch_output") if model.is_complete else ():
        for index, rule in enumerate(getattr(config, side)):
            at = (side, index)
            if rule.kind not in rule.Kind.values():
                fix = f"Use one of {', '.join(rule.Kind.keys())}."
                yield Fault("invalid-value", (*at, "kind"), f"{rule.kind} is no kind of {side}.", fix)
            if len(rule.source_input) != 1:
                message = f"A {side} takes one source_input, not {len(rule.source_input)}."
                yield Fault("batch-source", at, message, "Name exactly one.")
            for name in set(rule.source_input) - set(inputs):
                fix = f"Name one of: {', '.join(inputs)}."
                yield Fault("batch-source", (*at, "source_input"), f"'{name}' is not an input.", fix)
            if side == "batch_output":
                yield from _batch_targets(list(rule.target_name), outputs, at)
            elif type_name(rule.data_type) not in ("TYPE_INT32", "TYPE_FP32"):
                message = f"A batch_input cannot be {type_name(rule.data_type)}."
                yield Fault("invalid-value", (*at, "data_type"), message, "Use TYPE_INT32 or TYPE_FP32.")


def _batch_targets(targets: list[str], outputs: list[str], at: Field) -> Iterator[Fault]:
    if not targets:
        message = "A batch_output has no target_name, and Triton crashes on that."
        yield Fault("missing-field", at, message, "Name an output.")
    for name in set(targets) - set(outputs):
        fix = f"Name one of: {', '.join(outputs)}."
        yield Fault("batch-target", (*at, "target_name"), f"'{name}' is not an output.", fix)
    if len(set(targets)) < len(targets):
        yield Fault("batch-target", (*at, "target_name"), "A target_name is given twice.", "Keep one.")


def _tensor(model: Model, tensor: Any, at: Field, subject: str) -> Iterator[Fault]:
    dims, reshape = list(tensor.dims), list(tensor.reshape.shape)
    for key in ("name", "data_type", "dims"):
        if not getattr(tensor, key):
            fix = "Give it one."
            if key == "dims":
                fix += " For one value a row, write `dims: [1]` and `reshape { shape: [] }`."
            yield Fault("missing-field", at, f"{subject} has no {key}.", fix)
    for key, sizes in (("dims", dims), ("reshape", reshape)):
        if any(size < 1 and size != -1 for size in sizes):
            fix = "A size is 1 or more, or -1 for any."
            yield Fault("invalid-dims", (*at, key), f"{subject} has {key} {sizes}.", fix)
    if tensor.HasField("reshape") and not reshape and model.config.max_batch_size == 0:
        message = f"{subject} would be a scalar, which Triton does not have."
        yield Fault("invalid-reshape", (*at, "reshape"), message, "Remove `reshape`, or turn batching on.")
    elif tensor.HasField("reshape") and dims and _runs(dims) != _runs(reshape):
        message = f"{subject} has dims {dims}, which cannot be reshaped to {reshape}."
        fix = "Both need as many -1s, and the same product of sizes between them."
        yield Fault("invalid-reshape", (*at, "reshape"), message, fix)
    if getattr(tensor, "format", 0) in (1, 2) and len(dims) != 3:
        message = f"{subject} has an image format, and {len(dims)} dims."
        fix = "Give it 3 dims without the batch axis, or remove `format`."
        yield Fault("format-dims", (*at, "format"), message, fix)
    for key in ("is_shape_tensor", "is_non_linear_format_io"):
        if getattr(tensor, key) and model.config.platform != "tensorrt_plan":
            yield Fault("tensorrt-only", (*at, key), f"{key} is only for TensorRT.", "Remove it.")
    if tensor.is_non_linear_format_io and model.config.platform == "tensorrt_plan" and len(dims) != 3:
        message = f"{subject} has a non-linear format, and {len(dims)} dims."
        yield Fault("format-dims", (*at, "dims"), message, "Give it 3.")


def _runs(sizes: Sequence[int]) -> list[int]:
    """The product of each run of fixed sizes between the dynamic ones."""
    edges = [-1, *(place for place, size in enumerate(sizes) if size == -1), len(sizes)]
    return [math.prod(sizes[start + 1 : end]) for start, end in itertools.pairwise(edges)]
