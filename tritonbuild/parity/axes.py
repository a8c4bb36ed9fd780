"""Finds the dynamic axes of a model's inputs, and which of them always have the same size."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH, TensorSpec

Labels = dict[str, tuple[str | None, ...]]


@dataclass(frozen=True)
class Axes:
    """The axes of a model's inputs.

    Attributes:
        labels: For each input, a label for each dynamic axis and None for each fixed axis.
        stated: The labels whose axes are guaranteed to have equal sizes: the batch label and the user's labels. Other
            axes share a label only because their sizes are equal in the examples, which may be a coincidence.
    """

    labels: Labels
    stated: frozenset[str]

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys(label for row in self.labels.values() for label in row if label))

    def places(self, label: str) -> list[tuple[str, int]]:
        return [(name, i) for name, row in self.labels.items() for i, own in enumerate(row) if own == label]

    def size(self, tensors: Tensors, label: str) -> int:
        name, axis = self.places(label)[0]
        return tensors[name].shape[axis]

    def resize(self, tensors: Tensors, sizes: Mapping[str, int]) -> Tensors:
        """Resize the labeled axes to `sizes`, by truncating the tensors or repeating their values."""
        resized = dict(tensors)
        for label, size in sizes.items():
            for name, axis in self.places(label):
                resized[name] = np.take(resized[name], np.arange(size), axis, mode="wrap")
        return resized

    def without_batch(self) -> "Axes":
        labels = {
            n: tuple(None if label == BATCH else label for label in row) for n, row in self.labels.items()
        }
        return Axes(labels, self.stated)

    def spec(self, spec: TensorSpec, example: Tensors) -> TensorSpec:
        """Return `spec` with the shape of the example, and -1 for each dynamic axis."""
        sizes = zip(example[spec.name].shape, self.labels[spec.name], strict=True)
        shape = tuple(-1 if label else size for size, label in sizes)
        return replace(spec, shape=shape, labels=self.stated_labels(spec.name))

    def stated_labels(self, name: str) -> tuple[str | None, ...]:
        return tuple(label if label in self.stated else None for label in self.labels[name])


def find_axes(
    examples: Sequence[Tensors],
    dynamic: Mapping[str, Any],
    declared: Sequence[TensorSpec] | None = None,
    free: Sequence[TensorSpec] = (),
) -> Axes:
    """Find the dynamic axes of a model's inputs.

    Axis 0 is the batch axis. Another axis is dynamic if its size differs between the examples, if `dynamic` names it,
    or if it is dynamic in `free`. If the source model declares its inputs (`declared`), that declaration alone
    decides which axes are dynamic.
    """
    first = examples[0]
    asked = _read_dynamic(dynamic, first)
    specs = {spec.name: spec for spec in declared or ()}
    open_axes = {
        (s.name, axis) for s in (*specs.values(), *free) for axis, n in enumerate(s.shape) if n == -1
    }

    def sizes(name: str, axis: int) -> tuple[int, ...]:
        return tuple(example[name].shape[axis] for example in examples)

    leaders = [n for n, a in first.items() if a.ndim and (n not in specs or specs[n].shape[0] == -1)]
    groups: dict[object, str] = {}
    labels: Labels = {}
    for name, array in first.items():
        row: list[str | None] = []
        for axis in range(array.ndim):
            if name in specs and specs[name].shape[axis] != -1:
                if (name, axis) in asked:
                    raise BuildError(
                        f"The argument `dynamic` names axis {axis} of input '{name}', but the source model fixes that "
                        f"axis at size {array.shape[axis]}. Export the source model again with that axis dynamic, "
                        "or remove the axis from the argument."
                    )
                row.append(None)
            elif axis == 0 and sizes(name, 0) == sizes(leaders[0], 0):
                row.append(BATCH)
            elif (name, axis) in asked:
                row.append(asked[name, axis])
            elif (name, axis) in open_axes or len(set(sizes(name, axis))) > 1:
                # These labels contain a space, so they cannot collide with the user's labels.
                row.append(groups.setdefault(sizes(name, axis), f"{name} axis {axis}"))
            else:
                row.append(None)
        labels[name] = tuple(row)
    axes = Axes(labels, frozenset({BATCH, *asked.values()}))
    for label in axes.names:
        if len({sizes(*place) for place in axes.places(label)}) > 1:
            where = " and ".join(f"axis {axis} of '{name}'" for name, axis in axes.places(label))
            raise BuildError(
                f"Axes that share the label '{label}' must have the same size, but {where} have different sizes "
                "in an example. Correct the example, or give these axes different labels in the argument `dynamic`."
            )
    return axes


def _read_dynamic(dynamic: Mapping[str, Any], example: Tensors) -> dict[tuple[str, int], str]:
    sample = '`tb.build(dynamic={"ids": {1: "seq"}})`'
    if not isinstance(dynamic, Mapping):
        raise BuildError(
            f"The argument `dynamic` must map input names to their dynamic axes, but it is {dynamic!r}. "
            f"For example, use {sample}."
        )
    asked = {}
    for name, entry in dynamic.items():
        if name not in example:
            raise BuildError(
                f"The argument `dynamic` names the input {name!r}, but the model has no such input. "
                f"Use one of these names: {', '.join(example)}."
            )
        if not isinstance(entry, Mapping | list | tuple):
            raise BuildError(
                f"The argument `dynamic` has {entry!r} for input '{name}', but it needs a list of axis numbers "
                f"or a dict that maps axis numbers to labels. For example, use {sample}."
            )
        rank = example[name].ndim
        for axis in entry:
            if not isinstance(axis, int) or not -rank <= axis < rank:
                fix = (
                    f"Use an axis number from 0 to {rank - 1}"
                    if rank
                    else "Remove this input from the argument"
                )
                raise BuildError(
                    f"The argument `dynamic` names axis {axis!r} of input '{name}', but that input has "
                    f"{rank} {'axis' if rank == 1 else 'axes'}. {fix}."
                )
            own = re.sub(r"\W", "_", f"axis{axis % rank}_{name}", flags=re.ASCII)
            label = entry[axis] if isinstance(entry, Mapping) else own
            if not isinstance(label, str) or not re.fullmatch(r"[A-Za-z]\w*", label, re.ASCII):
                raise BuildError(
                    f"The argument `dynamic` has the invalid label {label!r} for axis {axis} of input '{name}'. Use "
                    "a label that starts with a letter and has only letters, digits and underscores, such as 'seq'."
                )
            asked[name, axis % rank] = label
    return asked
