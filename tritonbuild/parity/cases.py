"""A call of a model, with the answer that its source gives."""

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeAlias

from tritonbuild.repository.dtypes import Tensors

Run: TypeAlias = Callable[[Tensors], Tensors]


class Origin(enum.Enum):
    """Where a case's inputs come from."""

    EXAMPLE = enum.auto()
    RANDOM = enum.auto()  # Seeded noise, of the examples' size or of another.
    RESAMPLED = enum.auto()  # The examples' values, repeated, mixed or slightly changed.
    DISTORTED = enum.auto()  # The examples, shifted or partly blanked.
    MISSING = enum.auto()  # The examples, with missing values that they do not have themselves.

    @property
    def is_typical(self) -> bool:
        """Whether the answers show how large each column of an output usually is."""
        return self in (Origin.EXAMPLE, Origin.RESAMPLED)

    @property
    def is_derived(self) -> bool:
        """Whether the inputs are made from the examples, and so keep what the model looks for in them."""
        return self not in (Origin.EXAMPLE, Origin.RANDOM)


@dataclass(frozen=True, eq=False)
class Case:
    """A call, what is special about it, and the source's answer.

    Attributes:
        slack: By output, the difference at each position that rounding in the source is already known to
            explain. It is for comparisons in which the source cannot be asked.
    """

    about: str
    inputs: Tensors
    outputs: Tensors
    origin: Origin = Origin.EXAMPLE
    slack: Tensors = field(default_factory=dict)

    def __str__(self) -> str:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in self.inputs.items())
        return f"{self.about} ({shapes})" if shapes else self.about


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
