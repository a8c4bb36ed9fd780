"""Test cases: the inputs of a request together with the source model's outputs for them."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from tritonbuild.repository.dtypes import Tensors

Run: TypeAlias = Callable[[Tensors], Tensors]


class Origin(enum.Enum):
    """Where a case's inputs come from."""

    EXAMPLE = enum.auto()
    RANDOM = enum.auto()  # Seeded random values, in the shape of the examples or in another shape.
    RESAMPLED = enum.auto()  # The examples' values, repeated, mixed or slightly changed.
    DISTORTED = enum.auto()  # The examples, shifted or partly set to zero.
    MISSING = enum.auto()  # The examples with missing values added. A difference on these is only reported.

    @property
    def is_typical(self) -> bool:
        """Whether the outputs for such inputs show the usual magnitude of each output column."""
        return self in (Origin.EXAMPLE, Origin.RESAMPLED)

    @property
    def is_derived(self) -> bool:
        """Whether the inputs are derived from the examples, and so keep the patterns that the model responds to."""
        return self not in (Origin.EXAMPLE, Origin.RANDOM)


@dataclass(frozen=True, eq=False)
class Case:
    """The inputs of one request and the source model's outputs for them.

    Attributes:
        about: How messages describe the case, such as "example 1".
        allowance: The rounding allowance: for each output, the difference at each position that rounding in the source
            model is already known to explain. It is used when the source model is not available to run again.
    """

    about: str
    inputs: Tensors
    outputs: Tensors
    origin: Origin = Origin.EXAMPLE
    allowance: Tensors = field(default_factory=dict)

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.inputs.items())
        label = "input shape" if len(self.inputs) == 1 else "input shapes"
        return f"{self.about} ({label}: {shapes})" if shapes else self.about


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
