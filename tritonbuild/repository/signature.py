"""What a model takes and returns, as its caller sees it."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tritonbuild._backends.common.parameters import ANY_BATCH_SIZE as ANY_BATCH_SIZE
from tritonbuild.repository.dtypes import Array

BATCH = "batch"
PIECES = "pieces"  # Labels the axis along which a collected stream's pieces lie.


@dataclass(frozen=True)
class TensorSpec:
    """One input or output.

    Attributes:
        dtype: Its type as Triton's protocol names it, such as "FP32" or "BYTES".
        shape: All its axes, the batch axis included. -1 is an axis of any size.
        kind: What the elements of a BYTES tensor hold: "text", "bytes", "json", "image" or "frame".
            None where that is not known.
        labels: A name or None for each axis. Input axes with the same label must have the same size.
        optional: An input that may be left out, or an output that comes only when it is asked for.
        schema: For a frame, its columns as JSON.
    """

    name: str
    dtype: str
    shape: tuple[int, ...]
    kind: str | None = None
    labels: tuple[str | None, ...] = ()
    optional: bool = False
    schema: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "shape", tuple(self.shape))
        object.__setattr__(self, "labels", tuple(self.labels) or (None,) * len(self.shape))

    def fits(self, shape: Sequence[int]) -> bool:
        return fits(shape, self.shape)

    def __str__(self) -> str:
        axes = ", ".join(label or str(size) for size, label in zip(self.shape, self.labels, strict=True))
        return f"{self.name}: {self.kind or self.dtype}[{axes}]{' (optional)' if self.optional else ''}"


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs.

    Attributes:
        max_batch_size: The most rows in one request, or 0 for a model that Triton does not batch.
        keeps_batch_axis: For a model that Triton does not batch, that its tensors travel as if it did. Turning
            batching on or off then changes nothing for its callers.
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    max_batch_size: int = 0
    keeps_batch_axis: bool = False

    @property
    def config_batch_size(self) -> int:
        """The config's max_batch_size. Only a tensor with one value a row travels differently without one."""
        is_needed = self.keeps_batch_axis and any(len(s.shape) == 1 for s in (*self.inputs, *self.outputs))
        return ANY_BATCH_SIZE if is_needed else self.max_batch_size

    def __str__(self) -> str:
        lines = []
        for side, specs in (("input", self.inputs), ("output", self.outputs)):
            for spec in specs:
                lines += [f"{side:<8}{spec}", *(f"{'':<10}{column}" for column in _columns(spec.schema))]
        return "\n".join(lines)


def _columns(schema: str | None) -> list[str]:
    """A frame's columns in words, such as "day: object (date)" or "size: category (S < M < L)"."""
    lines = []
    try:
        for name, dtype, *rest in json.loads(schema or "[]"):
            if dtype == "category":
                shown = [*map(str, rest[0][:8]), *(["..."] if rest[0][8:] else [])]
                detail = (" < " if rest[1] else ", ").join(shown)
            else:
                detail = rest[0].get("holds", "") if rest else ""
            lines.append(f"{name}: {dtype} ({detail})" if detail else f"{name}: {dtype}")
    except (ValueError, TypeError, LookupError, AttributeError):  # A config can be edited by hand.
        return [f"columns that cannot be read: {schema}"]
    return lines


def fits(shape: Sequence[int], pattern: Sequence[int]) -> bool:
    if len(shape) != len(pattern):
        return False
    for size, wanted in zip(shape, pattern, strict=True):  # noqa: SIM110 - a generator costs every request.
        if wanted != -1 and wanted != size:
            return False
    return True


def is_padded(spec: TensorSpec, max_batch_size: int) -> bool:
    """Whether the tensor travels with a further axis of size 1.

    A config's `dims` leave out the batch axis and cannot be empty, so Triton has no way to declare
    a scalar or a tensor with one value a row.
    """
    return len(spec.shape) == (1 if max_batch_size else 0)


def to_wire(array: Array, spec: TensorSpec, max_batch_size: int) -> Array:
    return array[..., None] if is_padded(spec, max_batch_size) else array


def signature_to_json(signature: Signature) -> dict[str, Any]:
    return asdict(signature)


def signature_from_json(data: dict[str, Any]) -> Signature:
    return Signature(
        tuple(TensorSpec(**spec) for spec in data["inputs"]),
        tuple(TensorSpec(**spec) for spec in data["outputs"]),
        data["max_batch_size"],
        data.get("keeps_batch_axis", False),
    )
