"""Rules for a model's inputs and outputs, including the tensors that the batcher creates."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from tritonbuild.checks.findings import Fault, Field, quoted
from tritonbuild.checks.model import Context, Model
from tritonbuild.repository.config import type_name

# The required fields of an input or output, each with the fix for when it is missing.
_REQUIRED_FIELDS = {
    "name": 'Add `name: "..."` with the name that the model uses for the tensor.',
    "data_type": "Add the tensor's data type, such as `data_type: TYPE_FP32`.",
    "dims": (
        "Add the tensor's shape without the batch axis, such as `dims: [4]`. "
        "For one value per row, add `dims: [1]` and `reshape { shape: [] }`."
    ),
}


def tensors(model: Model, context: Context) -> Iterator[Fault]:
    for side in ("input", "output") if model.is_complete else ():
        seen, labeled = set(), set()
        for index, tensor in enumerate(getattr(model.config, side)):
            at, name = (side, index), f"'{tensor.name}'" if tensor.name else index + 1
            subject = f"{side.capitalize()} {name}"
            yield from _tensor(model, tensor, at, subject)
            has_labels = bool(getattr(tensor, "label_filename", ""))
            if has_labels and tensor.name in labeled:
                message = f"{subject} is declared more than once with a label file."
                yield Fault("duplicate-tensor", at, message, "Remove this declaration, or change its `name`.")
            elif tensor.name in seen:
                message = f"{subject} is declared more than once, and Triton only uses the first declaration."
                yield Fault(
                    "duplicate-tensor",
                    at,
                    message,
                    "Remove this declaration, or change its `name`.",
                    "warning",
                )
            seen.add(tensor.name)
            labeled |= {tensor.name} if has_labels else set()


def batch_tensors(model: Model, context: Context) -> Iterator[Fault]:
    config = model.config
    inputs, outputs = ([tensor.name for tensor in side] for side in (config.input, config.output))
    for side in ("batch_input", "batch_output") if model.is_complete else ():
        for index, rule in enumerate(getattr(config, side)):
            at, choose_input = (
                (side, index),
                f"Set `source_input` to one of the model's inputs: {quoted(inputs)}.",
            )
            if rule.kind not in rule.Kind.values():
                message = f"The `{side}` has the invalid value `kind: {rule.kind}`."
                fix = f"Change it to one of {', '.join(rule.Kind.keys())}."
                yield Fault("invalid-value", (*at, "kind"), message, fix)
            if len(rule.source_input) != 1:
                message = (
                    f"A `{side}` needs exactly one `source_input`, but this one has {len(rule.source_input)}."
                )
                yield Fault("batch-source", at, message, choose_input)
            for name in set(rule.source_input) - set(inputs):
                message = f"The source '{name}' of the `{side}` is not an input of the model."
                yield Fault("batch-source", (*at, "source_input"), message, choose_input)
            if side == "batch_output":
                yield from _batch_targets(list(rule.target_name), outputs, at)
            elif type_name(rule.data_type) not in ("TYPE_INT32", "TYPE_FP32"):
                message = f"A `batch_input` cannot have the data type {type_name(rule.data_type)}."
                fix = "Set `data_type: TYPE_INT32` or `data_type: TYPE_FP32`."
                yield Fault("invalid-value", (*at, "data_type"), message, fix)


def _batch_targets(targets: list[str], outputs: list[str], at: Field) -> Iterator[Fault]:
    choose_output = f"Set `target_name` to one of the model's outputs: {quoted(outputs)}."
    if not targets:
        message = "The `batch_output` has no `target_name`, which makes Triton crash."
        yield Fault("missing-field", at, message, choose_output)
    for name in set(targets) - set(outputs):
        message = f"The target '{name}' of the `batch_output` is not an output of the model."
        yield Fault("batch-target", (*at, "target_name"), message, choose_output)
    if repeated := [name for name, count in Counter(targets).items() if count > 1]:
        message = f"The field `target_name` lists {quoted(repeated)} more than once."
        yield Fault("batch-target", (*at, "target_name"), message, "List each output only once.")


def _tensor(model: Model, tensor: Any, at: Field, subject: str) -> Iterator[Fault]:
    dims, reshape = list(tensor.dims), list(tensor.reshape.shape)
    for key, fix in _REQUIRED_FIELDS.items():
        if not getattr(tensor, key):
            yield Fault("missing-field", at, f"{subject} has no `{key}`.", fix)
    for key, sizes in (("dims", dims), ("reshape", reshape)):
        if any(size < 1 and size != -1 for size in sizes):
            message = (
                f"{subject} has {key} {sizes}, but each size must be 1 or more, or -1 for a dynamic axis."
            )
            fix = f"Change it to {[size if size > 0 else -1 for size in sizes]}, or write the fixed size of each axis."
            yield Fault("invalid-dims", (*at, key), message, fix)
    if tensor.HasField("reshape") and not reshape and model.config.max_batch_size == 0:
        message = (
            f"{subject} is reshaped to a scalar, which Triton does not support in a model without batching."
        )
        fix = "Remove the field `reshape`, or turn on batching with `max_batch_size: 1` or more."
        yield Fault("invalid-reshape", (*at, "reshape"), message, fix)
    elif tensor.HasField("reshape") and dims and _fixed_products(dims) != _fixed_products(reshape):
        message = f"{subject} has dims {dims}, which cannot be reshaped to {reshape}."
        fix = f"Use a shape that also has {math.prod(dims)} elements, such as `shape: [{math.prod(dims)}]`."
        if -1 in dims:
            fix = (
                "Use a shape with the same number of -1s and the same product of the sizes between them, "
                f"such as `shape: {dims}`."
            )
        yield Fault("invalid-reshape", (*at, "reshape"), message, fix)
    if getattr(tensor, "format", 0) in (1, 2) and len(dims) != 3:
        message = f"{subject} has an image format, which needs 3 dims, but it has dims {dims}."
        order = (
            "[height, width, channels]"
            if tensor.format == tensor.FORMAT_NHWC
            else "[channels, height, width]"
        )
        fix = f"Set `dims` to {order}, without the batch axis, or remove the field `format`."
        yield Fault("format-dims", (*at, "format"), message, fix)
    for key in ("is_shape_tensor", "is_non_linear_format_io"):
        if getattr(tensor, key) and model.config.platform != "tensorrt_plan":
            message = f"{subject} has the field `{key}`, which is only supported for TensorRT plans."
            yield Fault("tensorrt-only", (*at, key), message, f"Remove the field `{key}`.")
    if tensor.is_non_linear_format_io and model.config.platform == "tensorrt_plan" and len(dims) != 3:
        message = f"{subject} has a non-linear format, which needs 3 dims, but it has dims {dims}."
        fix = "Set `dims` to 3 sizes, without the batch axis, or remove the field `is_non_linear_format_io`."
        yield Fault("format-dims", (*at, "dims"), message, fix)


def _fixed_products(sizes: Sequence[int]) -> list[int]:
    """Split a shape at its dynamic axes, and return the product of the sizes in each part."""
    edges = [-1, *(place for place, size in enumerate(sizes) if size == -1), len(sizes)]
    return [math.prod(sizes[start + 1 : end]) for start, end in itertools.pairwise(edges)]
