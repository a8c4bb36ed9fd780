"""A spec's signature, from the shapes that it was seen to take and return."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.builder.engines.python.observed import Observed
from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.rows import Batching
from tritonbuild.repository.signature import BATCH, PIECES, Signature, TensorSpec


def observed_signature(
    observed: Observed, axes: Axes, batching: Batching, dynamic: Mapping[str, Any]
) -> Signature:
    """The signature of one answer, or of one piece of a stream. `dynamic` names further output axes."""
    inputs = [axes.spec(spec, observed.examples[0]) for spec in observed.inputs.specs]
    answers = [(call, piece) for call, pieces in observed.seen for piece in pieces]
    batches = [axes.size(call, BATCH) for call, _ in answers] if BATCH in axes.names else None
    # One JSON value or image cannot be probed for other sizes, so any size in the answer may follow from it.
    opaque = any(spec.kind in ("json", "image") and not spec.shape for spec in inputs)
    outputs = []
    for spec in observed.outputs.specs:
        free = dynamic.get(spec.name, list(range(len(spec.shape))) if opaque else ())
        output = _narrowed(spec, [piece[spec.name].shape for _, piece in answers], batches, free)
        # Code that drops rows with missing values still gives one row for each of the others.
        outputs.append(
            replace(output, labels=(BATCH, *output.labels[1:])) if batching.keeps_batch_axis else output
        )
    return Signature(tuple(inputs), tuple(outputs), batching.max_batch_size, batching.keeps_batch_axis)


def collected_signature(streamed: Signature) -> Signature:
    """The signature of a whole stream as one answer. Text and bytes are joined, and other pieces are stacked."""
    outputs = []
    for spec in streamed.outputs:
        axis = 1 if spec.labels[:1] == (BATCH,) else 0
        if spec.kind in ("text", "bytes"):
            outputs.append(spec)
        elif spec.kind == "frame" or (spec.kind and spec.shape):  # Lists of values become one list.
            outputs.append(replace(spec, shape=(-1,), labels=(PIECES,)))
        else:
            shape, labels = list(spec.shape), list(spec.labels)
            shape.insert(axis, -1)
            labels.insert(axis, PIECES)
            outputs.append(replace(spec, shape=tuple(shape), labels=tuple(labels)))
    return replace(streamed, outputs=tuple(outputs))


def _narrowed(
    spec: TensorSpec, seen: Sequence[tuple[int, ...]], batches: list[int] | None, free: Any
) -> TensorSpec:
    rank = len(spec.shape)
    is_collection = isinstance(free, Mapping | list | tuple)
    if not is_collection or not all(isinstance(axis, int) and -rank <= axis < rank for axis in free):
        raise BuildError(f"dynamic names the axes {free!r} of output '{spec.name}', which has {rank} axes.")
    shape, labels = [], []
    for axis, sizes in enumerate(zip(*seen, strict=True)):
        is_batch = axis == 0 and list(sizes) == batches
        # The length of a list of objects says nothing about the next one's.
        varies = (
            len(set(sizes)) > 1 or axis in {a % rank for a in free} or spec.kind in ("json", "image", "frame")
        )
        shape.append(-1 if is_batch or varies else sizes[0])
        labels.append(BATCH if is_batch else None)
    return replace(spec, shape=tuple(shape), labels=tuple(labels))
