"""A model's inputs and outputs, as a client sees them."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tritonbuild._backends.common.parameters import ANY_BATCH_SIZE as ANY_BATCH_SIZE
from tritonbuild.repository.dtypes import Array

BATCH = "batch"
CHUNKS = "pieces"  # The label of the axis along which the chunks of a collected stream are stacked.


@dataclass(frozen=True)
class TensorSpec:
    """The name, data type and shape of one input or output of a model.

    Each argument is also an attribute.

    Args:
        name: The name of the tensor.
        dtype: The data type as Triton's protocol names it, such as "FP32", "INT64" or "BYTES".
        shape: The size of every axis, including the batch axis. -1 means that an axis can have any size.
        kind: What the elements of a BYTES tensor contain: "text", "bytes", "json", "image" or "frame" (the rows of a
            DataFrame). None means that the tensor is not BYTES or that its contents are unknown.
        labels: A name or None for each axis, such as `("batch", "seq")`. Input axes with the same label must have the
            same size. By default no axis has a label.
        optional: For an input, whether a request may omit it. For an output, whether it is returned only when a
            request asks for it.
        schema: For a DataFrame, a JSON description of its columns. Otherwise None.

    Examples:
        >>> spec = repo.signature().inputs[0]
        >>> spec.name, spec.dtype, spec.shape
        ('input', 'FP32', (-1, 4))
        >>> print(tb.TensorSpec("ids", "INT64", (-1, -1), labels=("batch", "seq")))
        ids: INT64[batch, seq]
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
        """Check whether an array of a given shape is valid for this tensor.

        Args:
            shape: The array's shape, including the batch axis.

        Returns:
            True if the number of axes and the size of every fixed axis match. Labels are not checked.

        Examples:
            >>> spec = tb.TensorSpec("x", "FP32", (-1, 4))
            >>> spec.fits((8, 4)), spec.fits((8, 5))
            (True, False)
        """
        return fits(shape, self.shape)

    def __str__(self) -> str:
        axes = ", ".join(label or str(size) for size, label in zip(self.shape, self.labels, strict=True))
        return f"{self.name}: {self.kind or self.dtype}[{axes}]{' (optional)' if self.optional else ''}"


@dataclass(frozen=True)
class Signature:
    """A model's inputs and outputs.

    Get a signature with `Repository.signature` or `Client.signature`, and print it for a readable summary. Each
    argument is also an attribute.

    Args:
        inputs: The inputs, in the order that `Client.predict` accepts them.
        outputs: The outputs.
        max_batch_size: The maximum number of rows in one request to the server, or 0 if Triton does not batch
            requests for this model.
        keeps_batch_axis: Whether the tensors of a model that Triton does not batch are sent in the same shapes as if
            it did. If so, turning batching on or off does not affect clients.

    Examples:
        >>> signature = repo.signature()
        >>> print(signature)
        input   input: FP32[batch, 4]
        output  output: FP32[batch, 2]
        >>> signature.max_batch_size
        32
    """

    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    max_batch_size: int = 0
    keeps_batch_axis: bool = False

    @property
    def config_batch_size(self) -> int:
        """The value of `max_batch_size` in the model's config.pbtxt.

        It equals `max_batch_size`, except when `keeps_batch_axis` is true and a tensor has one value per row. Such a
        tensor has a different shape in requests when the config has no batch size, so the config then declares a very
        large one.
        """
        is_needed = self.keeps_batch_axis and any(len(s.shape) == 1 for s in (*self.inputs, *self.outputs))
        return ANY_BATCH_SIZE if is_needed else self.max_batch_size

    def __str__(self) -> str:
        lines = []
        for side, specs in (("input", self.inputs), ("output", self.outputs)):
            for spec in specs:
                lines += [f"{side:<8}{spec}", *(f"{'':<10}{column}" for column in _columns(spec.schema))]
        return "\n".join(lines)


def _columns(schema: str | None) -> list[str]:
    """Describe each column of a DataFrame, as in "day: object (date)" or "size: category (S < M < L)"."""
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
        return [f"the column schema in the config cannot be parsed: {schema}"]
    return lines


def fits(shape: Sequence[int], pattern: Sequence[int]) -> bool:
    if len(shape) != len(pattern):
        return False
    for size, wanted in zip(shape, pattern, strict=True):  # noqa: SIM110 - a generator slows each request.
        if wanted != -1 and wanted != size:
            return False
    return True


def is_padded(spec: TensorSpec, max_batch_size: int) -> bool:
    """Return whether the tensor is sent with an additional axis of size 1.

    A config's `dims` exclude the batch axis and cannot be empty, so Triton has no way to declare a scalar or a tensor
    with one value per row.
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


def dict_with_keys(names: Iterable[str]) -> str:
    """Show a dict of inputs in a message, in a form that fits both Python and JSON: {"ids": ..., "mask": ...}."""
    return "{" + ", ".join(f'"{name}": ...' for name in names) + "}"
