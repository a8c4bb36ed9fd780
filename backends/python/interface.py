"""Between a request's tensors and the Python values that a spec takes and returns."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from . import frames, kinds, nesting
from .arrays import NUMPY_TYPES, Unfit, cast_numbers, check_labels, object_array, show


class Interface:
    """Tensors have their shapes as callers see them. A tensor's spec is its entry in the manifest's signature."""

    def __init__(self, signature: Mapping[str, Any], input_form: str, output_form: str) -> None:
        """A form is "single", "dict" or "tuple": how the spec holds the tensors of that side."""
        self.inputs = signature["inputs"]
        self.outputs = signature["outputs"]
        self._input_form, self._output_form = input_form, output_form

    def arguments(self, tensors: Mapping[str, Any]) -> Any:
        values = []
        for spec in self.inputs:
            array = tensors[spec["name"]]
            try:
                values.append(array if spec["dtype"] != "BYTES" else _decode(array, spec))
            except Unfit as error:
                raise Unfit(f"Input '{spec['name']}' {error}") from None
        if self._input_form == "single":
            return values[0]
        if self._input_form == "tuple":
            return tuple(values)
        return {spec["name"]: value for spec, value in zip(self.inputs, values)}

    def frame_types(self, tensors: Mapping[str, Any]) -> tuple[str, ...]:
        """Requests that differ in this are not stacked: one's gap would make floats of another's integers."""
        return tuple(
            frames.types_of(tensors[spec["name"]], spec.get("schema"))
            for spec in self.inputs
            if spec["kind"] == "frame"
        )

    def tensors(self, result: Any, rows: int | None = None) -> dict[str, Any]:
        """A spec's result, checked against the signature. `rows` is the batch's size where that must match."""
        values = {"output": result} if self._output_form == "single" else split(result, self._output_form)
        if len(values) != len(self.outputs) or any(spec["name"] not in values for spec in self.outputs):
            wanted = ", ".join(spec["name"] for spec in self.outputs)
            raise Unfit(f"The spec returned {', '.join(values) or 'nothing'}, but its outputs are {wanted}")
        tensors = {}
        for spec in self.outputs:
            try:
                array = tensors[spec["name"]] = encode(values[spec["name"]], spec)
                _check_shape(array.shape, spec["shape"], rows)
            except Unfit as error:
                raise Unfit(f"Output '{spec['name']}' {error}") from None
        return tensors


def split(result: Any, form: str) -> dict[str, Any]:
    """The values in a result of this form, by the names of their outputs."""
    parts = nesting.children(result)
    if parts is None or isinstance(result, list):
        raise Unfit(f"The spec returned {show(result)}, where it returned a {form} for the examples")
    for key in result if isinstance(result, Mapping) else ():
        if not isinstance(key, str):
            raise Unfit(f"The spec returned a dict with the key {show(key)}. Name its outputs with text")
    return {nesting.output_name((key,)): value for key, value in parts}


def encode(value: Any, spec: Mapping[str, Any]) -> Any:
    check_labels(value)
    if spec["dtype"] == "BYTES":
        return kinds.encode(value, spec["kind"], len(spec["shape"]), spec.get("schema"))
    return cast_numbers(value, spec["dtype"], NUMPY_TYPES[spec["dtype"]])


def collect(pieces: list[dict[str, Any]], outputs: Any, rows: int) -> dict[str, Any]:
    """A stream as one answer. `outputs` are that answer's specs, where the axis "pieces" counts the pieces.

    Text and bytes have no such axis: their pieces are joined.
    """
    collected = {}
    for spec in outputs:
        name, labels = spec["name"], list(spec["labels"])
        parts = [piece[name] for piece in pieces]
        if not parts:
            shape = [
                size if size >= 0 else rows if label == "batch" else 0
                for size, label in zip(spec["shape"], labels)
            ]
            collected[name] = np.full(
                shape, b"" if spec["dtype"] == "BYTES" else 0, NUMPY_TYPES[spec["dtype"]]
            )
        elif labels == ["pieces"] and parts[0].ndim == 1:  # Rows of frames, or lists of values.
            collected[name] = np.concatenate(parts)
        elif len({part.shape for part in parts}) > 1:
            raise Unfit(
                f"The pieces of output '{name}' differ in shape, so they cannot be joined. Call `stream`"
            )
        elif "pieces" in labels:
            collected[name] = np.stack(parts, labels.index("pieces"))
        else:
            joined = [b"".join(items) for items in zip(*(part.flat for part in parts))]
            collected[name] = object_array(joined, parts[0].shape)
    return collected


def _decode(array: Any, spec: Mapping[str, Any]) -> Any:
    value = kinds.decode(array, spec["kind"], spec.get("schema"))
    # Stacked requests would repeat an index, and pandas would then align one caller's rows with another's.
    return value.reset_index(drop=True) if frames.is_frame(value) else value


def _check_shape(shape: tuple[int, ...], declared: Any, rows: int | None) -> None:
    fits = len(shape) == len(declared)
    for size, wanted in zip(shape, declared):
        fits = fits and wanted in (-1, size)
    if not fits:
        raise Unfit(
            f"has shape {list(shape)}, but the examples showed {list(declared)}. If its size varies, build "
            "with examples that show that, or name the axis in `dynamic`"
        )
    if rows is not None and shape[0] != rows:
        raise Unfit(
            f"has {shape[0]} rows for a batch of {rows}. Build with max_batch_size=0 if that can happen"
        )
