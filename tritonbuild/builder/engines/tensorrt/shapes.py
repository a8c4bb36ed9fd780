"""TensorRT's optimization profile: the minimum, optimal and maximum shape of each input."""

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

_FORM = (
    'Set bounds by axis label, as in `tb.build(bounds={"seq": (1, 512)})`, or by input and axis, as in '
    '`tb.build(bounds={"ids": {1: (1, 128, 512)}})`.'
)


class Range(NamedTuple):
    min: int
    opt: int
    max: int


@dataclass(frozen=True)
class Profile:
    """The range of sizes for each dynamic axis, by axis label."""

    axes: Axes
    example: Tensors
    ranges: dict[str, Range]

    def shapes(self, end: str) -> dict[str, list[int]]:
        """Return the "min", "opt" or "max" shape of each input that has a dynamic axis."""
        return {
            name: [
                getattr(self.ranges[label], end) if label else size
                for label, size in zip(labels, self.example[name].shape, strict=True)
            ]
            for name, labels in self.axes.labels.items()
            if any(labels)
        }

    def as_flag(self, end: str) -> str:
        """Return the shapes in the format that both trtexec and ONNX Runtime use, such as "ids:1x8,mask:1x8"."""
        return ",".join(f"{name}:{'x'.join(map(str, shape))}" for name, shape in self.shapes(end).items())

    def accepts(self, inputs: Tensors) -> bool:
        return all(
            own.min <= inputs[name].shape[axis] <= own.max
            for label, own in self.ranges.items()
            for name, axis in self.axes.places(label)
        )

    def config_errors(self, config: ModelConfig) -> Iterator[str]:
        """Yield a message for each input for which the config allows sizes outside this profile."""
        for tensor in config.input:
            low, high = (self.shapes(end).get(tensor.name, []) for end in ("min", "max"))
            dims = [*([config.max_batch_size] if config.max_batch_size else []), *tensor.dims]
            if any(size != -1 and not a <= size <= b for size, a, b in zip(dims, low, high, strict=False)):
                yield (
                    f"the config allows the shape {dims} for input '{tensor.name}', but the TensorRT plan accepts "
                    f"only {low} to {high}"
                )

    def __str__(self) -> str:
        return "; ".join(
            f"{label} from {r.min} to {r.max}, optimized for {r.opt}" for label, r in self.ranges.items()
        )


def read_bounds(
    bounds: Bounds, axes: Axes, examples: Sequence[Tensors], lenient: bool
) -> dict[str, tuple[int, ...]]:
    """Return the user's bounds by axis label, after validating them against the examples.

    With `lenient`, unknown labels and inputs are ignored, because they may belong to other steps of a pipeline.
    """
    if not isinstance(bounds, Mapping):
        raise BuildError(f"The argument `bounds` must be a dict, but it is {bounds!r}. {_FORM}")
    found: dict[str, tuple[int, ...]] = {}
    for label, given in _by_label(bounds, axes, lenient):
        whole = isinstance(given, list | tuple) and all(type(size) is int for size in given)
        if not whole or len(given) not in (2, 3) or list(given) != sorted(given) or given[0] < 1:
            raise BuildError(
                f"The argument `bounds` has {given!r} for {_axis_name(axes, label)}. Use (min, max) or "
                "(min, opt, max), with whole numbers in ascending order and a minimum of 1 or more."
            )
        if found.setdefault(label, tuple(given)) != tuple(given):
            places = " and ".join(f"axis {axis} of input '{name}'" for name, axis in axes.places(label))
            raise BuildError(
                f"The argument `bounds` has both {found[label]} and {tuple(given)} for the same dynamic size "
                f"({places}). Use the same bounds for both."
            )
        for number, example in enumerate(examples, 1):
            if not given[0] <= (size := axes.size(example, label)) <= given[-1]:
                raise BuildError(
                    f"Example {number} has size {size} along {_axis_name(axes, label)}, which is outside the bounds "
                    f"{tuple(given)}. Widen the bounds to include {size}, or change the example."
                )
    return found


def make_profile(
    axes: Axes,
    examples: Sequence[Tensors],
    valid: Sequence[Tensors],
    bounds: Mapping[str, tuple[int, ...]],
    max_batch_size: int,
) -> Profile:
    """Create the profile from the user's bounds.

    An axis without bounds ranges from its smallest size in the `valid` inputs to its largest size in the examples.
    """
    ranges = {}
    for label in axes.names:
        largest = max(axes.size(example, label) for example in examples)
        smallest = min(axes.size(inputs, label) for inputs in (*examples, *valid))
        default = (smallest, max(largest, DEFAULT_MAX_BATCH_SIZE) if label == BATCH else largest)
        if label == BATCH and max_batch_size:
            default = (1, max_batch_size)
            given = bounds.get(label, default)
            if (given[0], given[-1]) != default:
                raise BuildError(
                    f"The argument `bounds` allows batches of {given[0]} to {given[-1]} rows, but Triton "
                    f"sends batches of 1 to {max_batch_size} rows. Remove the bounds for the batch axis, and set "
                    f"the maximum with `tb.build(max_batch_size={given[-1]})`."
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
                        f"The argument `bounds` has an entry for axis {axis!r} of input '{key}', but the dynamic axes "
                        f"of that input are {[index for index, label in enumerate(labels) if label]}. Remove the "
                        "entry, or use one of those axes."
                    )
                found.append((str(labels[axis]), given))
        elif not lenient:
            known = [label for label in axes.names if label in axes.stated]
            raise BuildError(
                f"The argument `bounds` has the entry {key!r}: {entry!r}, which does not identify an axis. The "
                f"model's axis labels are {known}, and its inputs are {list(axes.labels)}. {_FORM}"
            )
    return found


def _axis_name(axes: Axes, label: str) -> str:
    """Describe an axis for a message. The user knows only the labels that are in `axes.stated`."""
    name, axis = axes.places(label)[0]
    return f"the axis '{label}'" if label in axes.stated else f"axis {axis} of input '{name}'"
