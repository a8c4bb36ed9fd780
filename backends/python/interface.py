"""Converts between a request's tensors and the Python values that a spec accepts and returns."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from . import frames, kinds, nesting
from .arrays import NUMPY_TYPES, ConversionError, OutputError, cast_numbers, check_labels, object_array, show

USE_STREAMING = (
    "Stream the response with `client.stream()`, or send the request directly to the streaming model, "
    "whose name ends in '_stream'"
)


class Interface:
    """Converts a spec's inputs and outputs.

    Tensors have the shapes that callers see. In this module, the variable `spec` is a tensor's entry in the
    manifest's signature.
    """

    def __init__(self, signature: Mapping[str, Any], input_form: str, output_form: str) -> None:
        """A form is "single", "dict" or "tuple", and says how the spec groups its inputs or its outputs."""
        self.inputs = signature["inputs"]
        self.outputs = signature["outputs"]
        self._input_form, self._output_form = input_form, output_form

    def arguments(self, tensors: Mapping[str, Any]) -> Any:
        """An optional input that the request leaves out is missing from the spec's dict too."""
        values = {}
        for spec in self.inputs:
            if (array := tensors.get(spec["name"])) is None:
                continue
            try:
                values[spec["name"]] = array if spec["dtype"] != "BYTES" else _decode(array, spec)
            except ConversionError as error:
                raise ConversionError(f"Input '{spec['name']}' {error}") from None
        if self._input_form == "single":
            return values[self.inputs[0]["name"]]
        return tuple(values.values()) if self._input_form == "tuple" else values

    def frame_types(self, tensors: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the column types of each DataFrame input.

        Requests with different types are not batched together, because a missing value in one request would turn
        another request's integers into floats.
        """
        return tuple(
            frames.types_of(tensors[spec["name"]], spec.get("schema"))
            for spec in self.inputs
            if spec["kind"] == "frame" and spec["name"] in tensors
        )

    def tensors(self, result: Any, rows: int | None = None) -> dict[str, Any]:
        """Convert a spec's result to tensors, and validate them against the signature.

        `rows` is the batch size, if the outputs must have that number of rows.
        """
        try:
            return self._tensors(result, rows)
        except ConversionError as error:
            raise OutputError(str(error)) from None

    def _tensors(self, result: Any, rows: int | None) -> dict[str, Any]:
        values = {"output": result} if self._output_form == "single" else split(result, self._output_form)
        if len(values) != len(self.outputs) or any(spec["name"] not in values for spec in self.outputs):
            wanted = ", ".join(spec["name"] for spec in self.outputs)
            raise ConversionError(
                f"The spec returned the outputs [{', '.join(values)}], but its signature has the outputs "
                f"[{wanted}]. Change the spec to return the same outputs for every request"
            )
        tensors = {}
        for spec in self.outputs:
            try:
                array = tensors[spec["name"]] = encode(values[spec["name"]], spec)
                _check_shape(spec["name"], array.shape, spec["shape"], rows)
            except ConversionError as error:
                raise ConversionError(f"Output '{spec['name']}' {error}") from None
        return tensors


def split(result: Any, form: str) -> dict[str, Any]:
    """Split a result of the given form into its values, keyed by output name."""
    parts = nesting.children(result)
    if parts is None or isinstance(result, list):
        raise ConversionError(
            f"The spec returned {show(result)}, but it returned a {form} for the examples. Change the spec to "
            f"return a {form} for every request"
        )
    for key in result if isinstance(result, Mapping) else ():
        if not isinstance(key, str):
            raise ConversionError(
                f"The spec returned a dict with the key {show(key)}. The keys become output names, so they must "
                "be strings"
            )
    return {nesting.output_name((key,)): value for key, value in parts}


def encode(value: Any, spec: Mapping[str, Any]) -> Any:
    check_labels(value)
    if spec["dtype"] == "BYTES":
        return kinds.encode(value, spec["kind"], len(spec["shape"]), spec.get("schema"))
    return cast_numbers(value, spec["dtype"], NUMPY_TYPES[spec["dtype"]])


def collect(chunks: list[dict[str, Any]], outputs: Any, rows: int) -> dict[str, Any]:
    """Combine the chunks of a stream into one response.

    `outputs` describes that response's tensors, in which the axis labeled "pieces" has one entry per chunk. Text and
    bytes outputs have no such axis, because their chunks are concatenated.
    """
    collected = {}
    for spec in outputs:
        name, labels = spec["name"], list(spec["labels"])
        parts = [chunk[name] for chunk in chunks]
        if not parts:
            shape = [
                size if size >= 0 else rows if label == "batch" else 0
                for size, label in zip(spec["shape"], labels)
            ]
            collected[name] = np.full(
                shape, b"" if spec["dtype"] == "BYTES" else 0, NUMPY_TYPES[spec["dtype"]]
            )
        elif labels == ["pieces"] and parts[0].ndim == 1:  # DataFrame rows, or lists of values.
            collected[name] = np.concatenate(parts)
        elif len({part.shape for part in parts}) > 1:
            raise ConversionError(
                f"The chunks of output '{name}' have different shapes, so they cannot be combined into one "
                f"response. {USE_STREAMING}"
            )
        elif "pieces" in labels:
            collected[name] = np.stack(parts, labels.index("pieces"))
        else:
            joined = [b"".join(items) for items in zip(*(part.flat for part in parts))]
            collected[name] = object_array(joined, parts[0].shape)
    return collected


def _decode(array: Any, spec: Mapping[str, Any]) -> Any:
    value = kinds.decode(array, spec["kind"], spec.get("schema"))
    # Batched requests would have duplicate index labels, and pandas would then align one caller's rows with another
    # caller's.
    return value.reset_index(drop=True) if frames.is_frame(value) else value


def _check_shape(name: str, shape: tuple[int, ...], declared: Any, rows: int | None) -> None:
    if len(shape) != len(declared):
        raise ConversionError(
            f"has shape {list(shape)}, but the model was built to return {list(declared)}. Change the spec to "
            "return the same number of axes for every request"
        )
    differing = [axis for axis, wanted in enumerate(declared) if wanted not in (-1, shape[axis])]
    if differing:
        axes = ", ".join(f'{axis}: "size_{axis}"' for axis in differing)
        dynamic = f"{{{json.dumps(name)}: {{{axes}}}}}"
        raise ConversionError(
            f"has shape {list(shape)}, but the model was built to return {list(declared)}. If the size can vary, "
            f"build the model with examples that produce different sizes, or with `tb.build(dynamic={dynamic})`"
        )
    if rows is not None and shape[0] != rows:
        raise ConversionError(
            f"has {shape[0]} rows, but the batch has {rows}. If the spec does not always return one row for each "
            "input row, turn batching off with `tb.build(max_batch_size=0)`"
        )
