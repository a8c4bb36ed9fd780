"""Inputs and outputs, and those that the batcher makes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any

from tritonbuild.checks.findings import Fault, Field
from tritonbuild.checks.model import Model
from tritonbuild.repository.config import type_name


def tensors(model: Model) -> Iterator[Fault]:
    for side in ("input", "output") if model.is_complete else ():
        seen, labelled = set(), set()
        for index, tensor in enumerate(getattr(model.config, side)):
            subject = (
                f"{side.capitalize()} '{tensor.name}'" if tensor.name else f"{side.capitalize()} {index + 1}"
            )
            yield from _tensor(model, tensor, (side, index), subject)
            has_labels = bool(getattr(tensor, "label_filename", ""))
            if has_labels and tensor.name in labelled:
                yield Fault((side, index), f"{subject} is declared twice with labels.", "Remove one.")
            elif tensor.name in seen:
                yield Fault(
                    (side, index),
                    f"{subject} is declared twice, and only the first counts.",
                    "Remove one.",
                    "warning",
                )
            seen.add(tensor.name)
            labelled |= {tensor.name} if has_labels else set()


def batch_tensors(model: Model) -> Iterator[Fault]:
    config = model.config
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    for side in ("batch_input", "batch_output") if model.is_complete else ():
        for index, rule in enumerate(getattr(config, side)):
            at = (side, index)
            if rule.kind not in rule.Kind.values():
                yield Fault(
                    (*at, "kind"),
                    f"{rule.kind} is no kind of {side}.",
                    f"Use one of {', '.join(rule.Kind.keys())}.",
                )
            if len(rule.source_input) != 1:
                yield Fault(
                    at, f"A {side} takes one source_input, not {len(rule.source_input)}.", "Name exactly one."
                )
            for name in set(rule.source_input) - set(inputs):
                yield Fault(
                    (*at, "source_input"), f"'{name}' is not an input.", f"Name one of: {', '.join(inputs)}."
                )
            if side == "batch_input" and type_name(rule.data_type) not in ("TYPE_INT32", "TYPE_FP32"):
                yield Fault(
                    (*at, "data_type"),
                    f"A batch_input cannot be {type_name(rule.data_type)}.",
                    "Use TYPE_INT32 or TYPE_FP32.",
                )
            targets = list(rule.target_name) if side == "batch_output" else []
            if side == "batch_output" and not targets:
                yield Fault(
                    at, "A batch_output has no target_name, and Triton crashes on that.", "Name an output."
                )
            for name in set(targets) - set(outputs):
                yield Fault(
                    (*at, "target_name"), f"'{name}' is not an output.", f"Name one of: {', '.join(outputs)}."
                )
            if len(set(targets)) < len(targets):
                yield Fault((*at, "target_name"), "A target_name is given twice.", "Keep one.")


def _tensor(model: Model, tensor: Any, at: Field, subject: str) -> Iterator[Fault]:
    dims, reshape = list(tensor.dims), list(tensor.reshape.shape)
    for key in ("name", "data_type", "dims"):
        if not getattr(tensor, key):
            hint = (
                " For one value a row, write `dims: [1]` and `reshape { shape: [] }`."
                if key == "dims"
                else ""
            )
            yield Fault(at, f"{subject} has no {key}.", f"Give it one.{hint}")
    for key, sizes in (("dims", dims), ("reshape", reshape)):
        if any(size < 1 and size != -1 for size in sizes):
            yield Fault((*at, key), f"{subject} has {key} {sizes}.", "A size is 1 or more, or -1 for any.")
    if tensor.HasField("reshape") and not reshape and model.config.max_batch_size == 0:
        yield Fault(
            (*at, "reshape"),
            f"{subject} would be a scalar, which Triton does not have.",
            "Remove `reshape`, or turn batching on.",
        )
    elif tensor.HasField("reshape") and dims and _runs(dims) != _runs(reshape):
        message = f"{subject} has dims {dims}, which cannot be reshaped to {reshape}."
        yield Fault(
            (*at, "reshape"), message, "Both need as many -1s, and the same product of sizes between them."
        )
    if getattr(tensor, "format", 0) in (1, 2) and len(dims) != 3:
        yield Fault(
            (*at, "format"),
            f"{subject} has an image format, and {len(dims)} dims.",
            "Give it 3 dims without the batch axis, or remove `format`.",
        )
    for key in ("is_shape_tensor", "is_non_linear_format_io"):
        if getattr(tensor, key) and model.config.platform != "tensorrt_plan":
            yield Fault((*at, key), f"{key} is only for TensorRT.", "Remove it.")
    if tensor.is_non_linear_format_io and model.config.platform == "tensorrt_plan" and len(dims) != 3:
        yield Fault((*at, "dims"), f"{subject} has a non-linear format, and {len(dims)} dims.", "Give it 3.")


def _runs(sizes: Sequence[int]) -> list[int]:
    """The product of each run of fixed sizes between the dynamic ones."""
    edges = [-1, *(place for place, size in enumerate(sizes) if size == -1), len(sizes)]
    return [math.prod(sizes[start + 1 : end]) for start, end in itertools.pairwise(edges)]
