"""Which axes of a model's inputs are dynamic, and which of those move together."""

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
    """A label for each dynamic axis of each input, and None for each fixed one.

    Attributes:
        stated: The labels that promise equal sizes: the batch, and the user's. Other axes share a label
            only because they have equal sizes in the examples, which may be chance.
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
        """The tensors with these axes cut short or lengthened by repeating them."""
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
        """An input with its shape: the example's, with -1 for each dynamic axis."""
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
    """Axis 0 is the batch, and an axis is dynamic where the examples differ or `dynamic` says so.

    A source that declares its inputs decides alone which axes are dynamic. Axes that are dynamic in
    `free` are so in addition.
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
                        f"Axis {axis} of input '{name}' is fixed at {array.shape[axis]} in the source, so "
                        "`dynamic` cannot free it. Export the source again with that axis dynamic."
                    )
                row.append(None)
            elif axis == 0 and sizes(name, 0) == sizes(leaders[0], 0):
                row.append(BATCH)
            elif (name, axis) in asked:
                row.append(asked[name, axis])
            elif (name, axis) in open_axes or len(set(sizes(name, axis))) > 1:
                # A space keeps these apart from the user's labels.
                row.append(groups.setdefault(sizes(name, axis), f"{name} axis {axis}"))
            else:
                row.append(None)
        labels[name] = tuple(row)
    axes = Axes(labels, frozenset({BATCH, *asked.values()}))
    for label in axes.names:
        if len({sizes(*place) for place in axes.places(label)}) > 1:
            where = " and ".join(f"axis {axis} of '{name}'" for name, axis in axes.places(label))
            raise BuildError(f"The label '{label}' promises equal sizes, but {where} differ in an example.")
    return axes


def _read_dynamic(dynamic: Mapping[str, Any], example: Tensors) -> dict[tuple[str, int], str]:
    form = 'dynamic looks like {"ids": {1: "seq"}}'
    if not isinstance(dynamic, Mapping):
        raise BuildError(f"{form}. Got {dynamic!r}.")
    asked = {}
    for name, entry in dynamic.items():
        if name not in example:
            raise BuildError(f"dynamic names the input {name!r}, but the inputs are: {', '.join(example)}.")
        if not isinstance(entry, Mapping | list | tuple):
            raise BuildError(f"{form}. Got {entry!r} for '{name}'.")
        rank = example[name].ndim
        for axis in entry:
            if not isinstance(axis, int) or not -rank <= axis < rank:
                raise BuildError(f"dynamic names axis {axis!r} of '{name}', which has {rank} axes.")
            own = re.sub(r"\W", "_", f"axis{axis % rank}_{name}", flags=re.ASCII)
            label = entry[axis] if isinstance(entry, Mapping) else own
            if not isinstance(label, str) or not re.fullmatch(r"[A-Za-z]\w*", label, re.ASCII):
                raise BuildError(f"An axis label is a word such as 'seq'. Got {label!r} for '{name}'.")
            asked[name, axis % rank] = label
    return asked
