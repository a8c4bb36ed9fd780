"""Finds a request to /predict that works for a model."""

import contextlib
import io
import json
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from tritonbuild._backends.python import columns
from tritonbuild.client.codec import Codec
from tritonbuild.errors import TritonBuildError
from tritonbuild.gateway import values
from tritonbuild.gateway.responses import dumps
from tritonbuild.repository.dtypes import NUMPY_TYPES, Array, Tensors
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.reader import Repository, latest_folder
from tritonbuild.repository.signature import BATCH, TensorSpec

_SHORT_BYTES = 4000
_HELD = {"date": "2024-01-31", "time": "12:00:00", "Decimal": "1", "UUID": "0" * 32}


@dataclass(frozen=True)
class Example:
    """A request's body. `is_stored` means that the build ran it. Otherwise it is made up from the signature."""

    body: bytes
    is_stored: bool

    @property
    def is_short(self) -> bool:
        return len(self.body) <= _SHORT_BYTES


def example_of(model: Codec, repository: str, max_elements: int) -> Example | None:
    """Return None if the model's smallest input has more than `max_elements` elements."""
    specs = {spec.name: spec for spec in model.signature.inputs if not spec.optional}
    if sum(math.prod(map(abs, spec.shape)) for spec in specs.values()) > max_elements:
        return None
    stored = _stored(model, repository)
    tensors = stored or {name: _made_up(spec) for name, spec in specs.items()}
    inputs = {name: values.to_json(tensors[name], spec) for name, spec in specs.items()}
    body = {"inputs": next(iter(inputs.values())) if len(inputs) == 1 else inputs}
    if model.example_parameters:
        body["parameters"] = model.example_parameters
    return Example(dumps({**body, "stream": True} if model.decoupled else body), stored is not None)


def _stored(model: Codec, repository: str) -> Tensors | None:
    """Return the inputs of the model's first stored example, unless the files are for another signature."""
    with contextlib.suppress(TritonBuildError, OSError, LookupError):
        if repository:
            inputs = read_examples(latest_folder(Repository(repository), model.name))[0].inputs
            if all(spec.optional or spec.fits(inputs[spec.name].shape) for spec in model.signature.inputs):
                return inputs
    return None


def _made_up(spec: TensorSpec) -> Array:
    """Ones are valid as token IDs, masks and lengths. A length of 8 survives most convolutions."""
    axes = enumerate(zip(spec.shape, spec.labels, strict=True))
    shape = [size if size >= 0 else 1 if axis == 0 or label == BATCH else 8 for axis, (size, label) in axes]
    if spec.dtype != "BYTES":
        return np.ones(shape, NUMPY_TYPES[spec.dtype])
    return np.full(shape, _made_up_item(spec), object)


def _made_up_item(spec: TensorSpec) -> Any:
    if spec.kind == "image":
        Image.new("RGB", (32, 32), "gray").save(file := io.BytesIO(), "PNG")
        return np.array(file.getvalue(), object)
    if spec.kind == "frame":
        entries = json.loads(spec.schema or "[]")
        return json.dumps({name: _cell(columns.from_json(rest)) for name, *rest in entries}).encode()
    return b"{}" if spec.kind == "json" else b"Hello"


def _cell(column: columns.Column) -> Any:
    if column.categories:
        return column.categories[0]
    if column.is_number:
        return True if column.dtype.startswith("bool") else 1
    if column.is_time:
        zone = "Z" if "," in column.dtype else ""
        return "P1D" if column.dtype.startswith("timedelta") else f"2024-01-31T00:00:00{zone}"
    return _HELD.get(column.holds or "", "Hello")
