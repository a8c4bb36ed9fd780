"""The precisions that a model can be built in."""

from enum import Enum

from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import REDUCTIONS, Reduction


class Precision(Enum):
    """From the finest to the coarsest. An engine turns `INT8` into the kind of it that it runs."""

    FP32 = "fp32"
    FP16 = "fp16"
    INT8 = "int8"
    INT8_DYNAMIC = "int8-dynamic"
    INT8_STATIC = "int8-static"

    @classmethod
    def _missing_(cls, value: object) -> None:
        raise BuildError(f"precision must be one of {', '.join(own.value for own in cls)}, not {value!r}.")

    def __lt__(self, other: "Precision") -> bool:
        """Whether this one is finer."""
        return list(Precision).index(self) < list(Precision).index(other)

    @property
    def family(self) -> "Precision":
        """`INT8` for either kind of it, and otherwise itself."""
        return Precision.INT8 if self in (Precision.INT8_DYNAMIC, Precision.INT8_STATIC) else self

    @property
    def reduction(self) -> Reduction | None:
        """What it may cost in accuracy. None for FP32, which must give the source's answers."""
        return REDUCTIONS.get(self.family.value)
