"""The optimisation profile: the least, the usual and the largest shape of each input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tritonbuild.builder.settings import Bounds
from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.rows import DEFAULT_MAX_BATCH_SIZE
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH

_FORM = 'bounds look like {"seq": (1, 512)} or {"ids": {1: (1, 128, 512)}}'


class Range(NamedTuple):
    min: int
    opt: int
    max: int


@dataclass(frozen=True)
class Profile:
    """A range for each dynamic axis, by its label."""

    axes: Axes
    example: Tensors
    ranges: dict[str, Range]

    def shapes(self, end: str) -> dict[str, list[int]]:
        """The "min", "opt" or "max" shape of each input that has a dynamic axis."""
        return {
            name: [
                getattr(self.ranges[label], end) if label else size
                for label, size in zip(labels, self.example[name].shape, strict=True)
            ]
            for name, labels in self.axes.labels.items()
            if any(labels)
        }

    def as_flag(self, end: str) -> str:
        """As trtexec and ONNX Runtime both write them: "ids:1x8,mask:1x8"."""
        return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in self.shapes(end).items())

    def takes(self, inputs: Tensors) -> bool:
        return all(
            own.min <= inputs[name].shape[axis] <= own.max
            for label, own in self.ranges.items()
            for name, axis in self.axes.places(label)
        )

    def faults(self, config: ModelConfig) -> Iterator[str]:
        """The inputs for which a config allows sizes outside these."""
        for tensor in config.input:
            low, high = (self.shapes(end).get(tensor.name, []) for end in ("min", "max"))
            dims = [*([config.max_batch_size] if config.max_batch_size else []), *tensor.dims]
            if any(size != -1 and not a <= size <= b for size, a, b in zip(dims, low, high, strict=False)):
                yield f"input '{tensor.name}' may be {dims}, and the plan takes {low} to {high}"

    def __str__(self) -> str:
        return "; ".join(f"{label} {r.min} to {r.max}, tuned for {r.opt}" for label, r in self.ranges.items())


def read_bounds(
    bounds: Bounds, axes: Axes, examples: Sequence[Tensors], lenient: bool
) -> dict[str, tuple[int, ...]]:
    """The user's bounds by label, checked against the examples. If `lenient`, some may be for other steps."""
    if not isinstance(bounds, Mapping):
        raise BuildError(f"{_FORM}. Got {bounds!r}.")
    found: dict[str, tuple[int, ...]] = {}
    for label, given in _by_label(bounds, axes, lenient):
        whole = isinstance(given, list | tuple) and all(type(size) is int for size in given)
        if not whole or len(given) not in (2, 3) or list(given) != sorted(given) or given[0] < 1:
            raise BuildError(
                f"Bounds are (min, max) or (min, opt, max), rising from 1 or more. Got {given!r}."
            )
        if found.setdefault(label, tuple(given)) != tuple(given):
            raise BuildError(f"Axes that have equal sizes need equal bounds, and {label} is given two.")
        for number, example in enumerate(examples, 1):
            if not given[0] <= (size := axes.size(example, label)) <= given[-1]:
                raise BuildError(
                    f"Example {number} has {size} along {label}, outside the bounds {tuple(given)}."
                )
    return found


def make_profile(
    axes: Axes,
    examples: Sequence[Tensors],
    valid: Sequence[Tensors],
    bounds: Mapping[str, tuple[int, ...]],
    max_batch_size: int,
) -> Profile:
    """Without bounds, an axis runs from the least size among the `valid` inputs to the examples' largest."""
    ranges = {}
    for label in axes.names:
        largest = max(axes.size(example, label) for example in examples)
        least = min(axes.size(inputs, label) for inputs in (*examples, *valid))
        default = (least, max(largest, DEFAULT_MAX_BATCH_SIZE) if label == BATCH else largest)
        if label == BATCH and max_batch_size:
            default = (1, max_batch_size)
            given = bounds.get(label, default)
            if (given[0], given[-1]) != default:
                raise BuildError(
                    f"Triton sends batches of 1 to {max_batch_size} rows, so the batch's bounds must be those, "
                    f"not {given[0]} and {given[-1]}. Set the largest with max_batch_size."
                )
        low, *middle, high = bounds.get(label, default)
        ranges[label] = Range(low, middle[0] if middle else min(largest, high), high)
    return Profile(axes, examples[0], ranges)


def _by_label(bounds: Bounds, axes: Axes, lenient: bool) -> list[tuple[str, Sequence[int]]]:
    found = []
    for key, entry in bounds.items():
        if not isinstance(entry, Mapping) and key in axes.names:
            found.append((key, entry))
        elif isinstance(entry, Mapping) and key in axes.labels:
            labels = axes.labels[key]
            for axis, given in entry.items():
                if not isinstance(axis, int) or not -len(labels) <= axis < len(labels) or not labels[axis]:
                    raise BuildError(
                        f"bounds name axis {axis!r} of '{key}', which is not dynamic. See `dynamic`."
                    )
                found.append((str(labels[axis]), given))
        elif not lenient:
            labels_known = ", ".join(label for label in axes.names if label in axes.stated) or "none"
            raise BuildError(
                f"{_FORM}. Got {key!r}, where the labels are {labels_known} and the inputs {', '.join(axes.labels)}."
            )
    return found
