"""Derives a spec's signature from the shapes of the inputs and outputs that were observed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.builder.engines.python.examine import Examined
from tritonbuild.builder.engines.python.observed import Observed
from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import Axes
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH, CHUNKS, Signature, TensorSpec


def observed_signature(observed: Observed, examined: Examined, dynamic: Mapping[str, Any]) -> Signature:
    """Return the signature of one response or one chunk of a stream. `dynamic` can add dynamic output axes."""
    axes, batching = examined.full.parity_check.axes, examined.batching
    inputs = [
        replace(axes.spec(spec, observed.fullest), optional=spec.name in examined.optional)
        for spec in observed.inputs.specs
    ]
    results = [(call, chunk) for call, chunks in observed.seen for chunk in chunks]
    batches = [_rows(call, axes) for call, _ in results]
    # Probes cannot vary the size of a single JSON value or image, so any output axis might depend on that input.
    opaque = any(spec.kind in ("json", "image") and not spec.shape for spec in inputs)
    outputs = []
    for spec in observed.outputs.specs:
        free = dynamic.get(spec.name, list(range(len(spec.shape))) if opaque else ())
        output = _narrowed(spec, [chunk[spec.name].shape for _, chunk in results], batches, free)
        # Code that drops rows with missing values still has a batch axis, with one output row for each remaining row.
        outputs.append(
            replace(output, labels=(BATCH, *output.labels[1:])) if batching.keeps_batch_axis else output
        )
    if observed.alone and batching.max_batch_size:  # Such a spec need not accept or return more than one row.
        inputs, outputs = list(map(_with_batch_axis, inputs)), list(map(_with_batch_axis, outputs))
    return Signature(tuple(inputs), tuple(outputs), batching.max_batch_size, batching.keeps_batch_axis)


def collected_signature(streamed: Signature) -> Signature:
    """Return the signature of a whole stream collected into one response.

    Chunks of text and bytes are joined, and other chunks are stacked.
    """
    outputs = []
    for spec in streamed.outputs:
        axis = 1 if spec.labels[:1] == (BATCH,) else 0
        if spec.kind in ("text", "bytes"):
            outputs.append(spec)
        elif spec.kind == "frame" or (spec.kind and spec.shape):  # Lists of values are concatenated.
            outputs.append(replace(spec, shape=(-1,), labels=(CHUNKS,)))
        else:
            shape, labels = list(spec.shape), list(spec.labels)
            shape.insert(axis, -1)
            labels.insert(axis, CHUNKS)
            outputs.append(replace(spec, shape=tuple(shape), labels=tuple(labels)))
    return replace(streamed, outputs=tuple(outputs))


def _rows(call: Tensors, axes: Axes) -> int | None:
    return next((call[name].shape[axis] for name, axis in axes.places(BATCH) if name in call), None)


def _with_batch_axis(spec: TensorSpec) -> TensorSpec:
    return replace(spec, shape=(-1, *spec.shape[1:]), labels=(BATCH, *spec.labels[1:]))


def _narrowed(
    spec: TensorSpec, seen: Sequence[tuple[int, ...]], batches: list[int | None], free: Any
) -> TensorSpec:
    """Fix each output axis that had the same size in all `seen` shapes, unless it is listed in `free`."""
    rank = len(spec.shape)
    is_collection = isinstance(free, Mapping | list | tuple)
    if not is_collection or not all(isinstance(axis, int) and -rank <= axis < rank for axis in free):
        fix = f"Use a list of axis numbers from 0 to {rank - 1}" if rank else "Remove this output from it"
        raise BuildError(
            f"The argument `dynamic` has {free!r} for output '{spec.name}', whose number of axes is {rank}. {fix}."
        )
    shape, labels = [], []
    for axis, sizes in enumerate(zip(*seen, strict=True)):
        is_batch = axis == 0 and list(sizes) == batches
        # A list of objects can have any length, even if all observed lists had the same length.
        varies = (
            len(set(sizes)) > 1 or axis in {a % rank for a in free} or spec.kind in ("json", "image", "frame")
        )
        shape.append(-1 if is_batch or varies else sizes[0])
        labels.append(BATCH if is_batch else None)
    return replace(spec, shape=tuple(shape), labels=tuple(labels))
