"""The precisions that a model can be built in."""

from enum import Enum

from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import REDUCTIONS, Reduction

AUTO = "auto"
AUTO_NOTE = "precision 'auto': "  # The start of the note in a report that says what was chosen.


class Precision(Enum):
    """A precision, ordered from the most precise to the least. An engine resolves `INT8` to dynamic or static."""

    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT8_DYNAMIC = "int8-dynamic"
    INT8_STATIC = "int8-static"

    @classmethod
    def _missing_(cls, value: object) -> None:
        choices = ", ".join(own.value for own in cls)
        raise BuildError(f"The argument `precision` must be one of {choices} or {AUTO}, but it is {value!r}.")

    @classmethod
    def starting_at(cls, asked: "str | Precision") -> "Precision":
        """Return the precision that was asked for, or FP32 for "auto", which the others are measured against."""
        return cls.FP32 if asked == AUTO else cls(asked)

    def __lt__(self, other: "Precision") -> bool:
        """Return whether this precision is more precise than `other`."""
        return list(Precision).index(self) < list(Precision).index(other)

    @property
    def family(self) -> "Precision":
        """`INT8` for both dynamic and static INT8, and otherwise this precision itself."""
        return Precision.INT8 if self in (Precision.INT8_DYNAMIC, Precision.INT8_STATIC) else self

    @property
    def reduction(self) -> Reduction | None:
        """The accuracy loss that is allowed. It is None for FP32, which must match the source model."""
        return REDUCTIONS.get(self.family.value)
