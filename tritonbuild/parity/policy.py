"""How close is close enough."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, astuple, dataclass, field
from typing import TypeAlias

from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import FLOATS

_RTOL = {"BF16": 4e-2, "FP16": 1e-2, "FP32": 1e-4, "FP64": 1e-6}
# Runtimes differ in whether they flush smaller values to zero.
_UNDERFLOW = {"BF16": 1e-30, "FP16": 1e-6, "FP32": 1e-30, "FP64": 1e-290}


@dataclass(frozen=True)
class Tolerance:
    """An element passes when `|built - source| <= atol + rtol * |source|`. None keeps a part's default.

    An infinite `atol` leaves an output out of the comparison, even one of text. The other fields are the
    limits for a model of reduced precision, to which `rtol` and `atol` apply only where they are set.

    Attributes:
        relative_error: The most that rows may be off, each as a share of its length, in root mean square.
        cosine: The least mean cosine between a row and the source's.
        top1: The least share of rows with the source's highest score, or of labels that equal the source's.
            It holds over all rows, and also as the mean over the classes.
    """

    rtol: float | None = None
    atol: float | None = None
    _: KW_ONLY
    relative_error: float | None = None
    cosine: float | None = None
    top1: float | None = None

    def __post_init__(self) -> None:
        for value in astuple(self):
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise BuildError(f"A tolerance must be a number, 0 or more. Got {value!r}.")
        if max(self.cosine or 0, self.top1 or 0) > 1:
            raise BuildError("The limits for cosine and top1 are between 0 and 1, as in 0.99.")


_UNSET = Tolerance()

# One for all outputs, or one for each output that it names.
Tolerances: TypeAlias = Tolerance | Mapping[str, Tolerance] | None


@dataclass(frozen=True)
class Reduction:
    """What a reduced precision may cost.

    Attributes:
        limits: The default limits.
        step: The relative size of its rounding.
    """

    limits: Tolerance
    step: float


REDUCTIONS = {
    "fp16": Reduction(Tolerance(relative_error=0.02, cosine=0.999, top1=0.99), 2**-10),
    "int8": Reduction(Tolerance(relative_error=0.2, cosine=0.98, top1=0.9), 2**-7),
}


@dataclass(frozen=True)
class Policy:
    """What a comparison requires. By default floats agree within rounding, and all else is exact.

    Attributes:
        tolerance: The user's, which takes the place of the defaults.
        precision: The coarsest float type that the model computes in.
        kinds: What each BYTES output holds, such as "json".
        reduction: For a model of reduced precision, which is judged over all cases together.
        least_rtol: Raises an output's default rtol, for answers from other hardware.
    """

    tolerance: Tolerances = None
    precision: str = "FP64"
    kinds: Mapping[str, str | None] = field(default_factory=dict)
    reduction: Reduction | None = None
    least_rtol: Mapping[str, float] = field(default_factory=dict)

    def check(self, outputs: Collection[str]) -> None:
        """Refuse a tolerance that is not about these outputs."""
        given = {} if self.tolerance is None or isinstance(self.tolerance, Tolerance) else self.tolerance
        if not isinstance(given, Mapping) or not all(isinstance(t, Tolerance) for t in given.values()):
            raise BuildError(f"tolerance must be a Tolerance, or a dict of them by output. Got {given!r}.")
        for name in given.keys() - set(outputs):
            raise BuildError(
                f"tolerance names the output {name!r}, but the outputs are: {', '.join(outputs)}."
            )

    def given(self, name: str) -> Tolerance:
        """What the user set for an output."""
        if isinstance(self.tolerance, Tolerance):
            return self.tolerance
        return (self.tolerance or {}).get(name, _UNSET)

    def is_default(self, name: str) -> bool:
        return self.given(name).rtol is None and self.given(name).atol is None

    def is_ignored(self, name: str) -> bool:
        return self.given(name).atol == math.inf

    def rounding(self, name: str, dtype: str) -> tuple[float, float]:
        """The default rtol for an output's floats, and the size below which they count as zero."""
        own = FLOATS[0] if self.reduction else coarsest([dtype, self.precision])
        return max(_RTOL[own], self.least_rtol.get(name, 0.0)), _UNDERFLOW[own]


def coarsest(dtypes: Iterable[str | None]) -> str:
    """The least precise float type among these, or FP64 where there is none."""
    return min((dtype for dtype in dtypes if dtype in FLOATS), key=FLOATS.index, default="FP64")
