"""Tolerances: how far a built model's outputs may be from the source model's."""

import math
from collections.abc import Collection, Iterable, Mapping
from dataclasses import KW_ONLY, asdict, dataclass, field, replace
from typing import TypeAlias

from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import FLOATS

_RTOL = {"BF16": 4e-2, "FP16": 1e-2, "FP32": 1e-4, "FP64": 1e-6}
# Runtimes differ in whether they flush smaller values to zero.
_UNDERFLOW = {"BF16": 1e-30, "FP16": 1e-6, "FP32": 1e-30, "FP64": 1e-290}


@dataclass(frozen=True)
class Tolerance:
    """How far a built model's outputs may be from the source model's.

    A value passes the parity check if `|built - source| <= atol + rtol * |source|`. By default, floats may differ by
    normal rounding error, and integers, booleans and text must be equal. Setting `rtol` or `atol` also turns off the
    extra allowance for values that are sensitive to rounding in the source model, such as tied scores.

    A model that is built in FP16 or INT8 goes through the accuracy check, which uses `relative_error`, `cosine` and
    `top1`. For such a model, `rtol` and `atol` apply only if you set them.

    There are also strict limits: a relative error of 0.05, a cosine similarity of 0.999, a `top1` of 0.98 and a
    `ranking` of 0.97. `precision="auto"` chooses only a precision that meets them, and a Hugging Face text or image
    task that misses them gets a warning. A limit that you set replaces both the default and the strict one.

    Pass one `Tolerance` for all outputs, or a dict that maps output names to tolerances. Each argument is also an
    attribute, and None keeps its default.

    Args:
        rtol: The relative tolerance. The default depends on the least precise float type among the model's inputs,
            weights and the output: 1e-6 for FP64, 1e-4 for FP32, 1e-2 for FP16 and 4e-2 for BF16.
        atol: The absolute tolerance. By default, each column or JSON field has its own: twice its median magnitude
            times the default `rtol`. `math.inf` excludes the output from the comparison, even if it is text.
        relative_error: The maximum relative error, which is the norm of a row's error divided by the norm of the row,
            as a root mean square over all rows. The default is 0.02 for FP16 and 0.2 for INT8.
        cosine: The minimum mean cosine similarity between a row and the source model's row, from 0 to 1. The default
            is 0.999 for FP16 and 0.98 for INT8.
        top1: The minimum fraction of rows that have the same top-1 class or label as the source model, from 0 to 1.
            It must be met both over all rows and averaged over the classes. The default is 0.99 for FP16 and 0.9 for
            INT8. Unless you set it, it is not applied to outputs that look like embeddings. For a speech model, it is
            the fraction of words that must agree, also in FP32.
        ranking: For a Hugging Face embedding model, the minimum fraction of each input's ten nearest neighbors that
            stay the same. For a reranker, the minimum fraction of pairs of documents that stay in the same order.

    Raises:
        BuildError: A value is negative or is not a number, or `cosine`, `top1` or `ranking` is greater than 1.

    Examples:
        Allow a larger error in one output:

        >>> tolerance = {"output": tb.Tolerance(rtol=1e-3, atol=1e-5)}
        >>> built = tb.build(model, "loose", examples=[x], tolerance=tolerance)
        >>> built.report().outputs[0].rtol
        0.001

        Require a higher cosine similarity from an FP16 or INT8 build:

        >>> tb.Tolerance(cosine=0.9995)
        Tolerance(rtol=None, atol=None, relative_error=None, cosine=0.9995, top1=None, ranking=None)
    """

    rtol: float | None = None
    atol: float | None = None
    _: KW_ONLY
    relative_error: float | None = None
    cosine: float | None = None
    top1: float | None = None
    ranking: float | None = None

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not (isinstance(value, int | float) and value >= 0):
                raise BuildError(
                    f"The argument `{name}` must be a number that is 0 or more, but it is {value!r}."
                )
            if name in ("cosine", "top1", "ranking") and value is not None and value > 1:
                raise BuildError(
                    f"The argument `{name}` must be between 0 and 1, such as 0.99, but it is {value!r}."
                )


_UNSET = Tolerance()

# Either one tolerance for all outputs, or a mapping from output names to their tolerances.
Tolerances: TypeAlias = Tolerance | Mapping[str, Tolerance] | None


def accuracy_limits(tolerance: object) -> Tolerance | None:
    """Return a tolerance without `rtol` and `atol`, which suit only the outputs that they were set for."""
    return replace(tolerance, rtol=None, atol=None) if isinstance(tolerance, Tolerance) else None


@dataclass(frozen=True)
class Reduction:
    """The accuracy loss that is allowed for a reduced precision.

    Attributes:
        limits: The default limits of the accuracy check.
        step: The relative size of a rounding error in this precision.
    """

    limits: Tolerance
    step: float


REDUCTIONS = {
    "fp16": Reduction(Tolerance(relative_error=0.02, cosine=0.999, top1=0.99), 2**-10),
    "int8": Reduction(Tolerance(relative_error=0.2, cosine=0.98, top1=0.9), 2**-7),
}


@dataclass(frozen=True)
class Policy:
    """The rules of a comparison. By default, floats must match within rounding, and other values must be equal.

    Attributes:
        tolerance: The user's tolerance, which overrides the defaults.
        precision: The least precise float type that the model computes in.
        kinds: What each BYTES output contains, such as "json".
        reduction: Set for a model of reduced precision, whose accuracy is measured over all cases together.
        min_rtol: For each output, a lower bound on its default rtol. It is used for results from other hardware.
    """

    tolerance: Tolerances = None
    precision: str = "FP64"
    kinds: Mapping[str, str | None] = field(default_factory=dict)
    reduction: Reduction | None = None
    min_rtol: Mapping[str, float] = field(default_factory=dict)

    def check(self, outputs: Collection[str]) -> None:
        """Raise `BuildError` if the tolerance has the wrong type or names an output that is not in `outputs`."""
        given = {} if self.tolerance is None or isinstance(self.tolerance, Tolerance) else self.tolerance
        if not isinstance(given, Mapping) or not all(isinstance(t, Tolerance) for t in given.values()):
            raise BuildError(
                "The argument `tolerance` must be a `tb.Tolerance` object or a dict that maps output names to "
                f"such objects, but it is {given!r}."
            )
        for name in given.keys() - set(outputs):
            raise BuildError(
                f"The argument `tolerance` names the output {name!r}, but the model has no such output. "
                f"Use one of these names: {', '.join(outputs)}."
            )

    def given(self, name: str) -> Tolerance:
        """Return the tolerance that the user set for an output."""
        if isinstance(self.tolerance, Tolerance):
            return self.tolerance
        return (self.tolerance or {}).get(name, _UNSET)

    def is_default(self, name: str) -> bool:
        return self.given(name).rtol is None and self.given(name).atol is None

    def is_ignored(self, name: str) -> bool:
        return self.given(name).atol == math.inf

    def rounding(self, name: str, dtype: str) -> tuple[float, float]:
        """Return the default rtol for an output's floats, and the magnitude below which they count as zero."""
        own = FLOATS[0] if self.reduction else coarsest([dtype, self.precision])
        return max(_RTOL[own], self.min_rtol.get(name, 0.0)), _UNDERFLOW[own]


def coarsest(dtypes: Iterable[str | None]) -> str:
    """Return the least precise float type in `dtypes`, or FP64 if none of them is a float type."""
    return min((dtype for dtype in dtypes if dtype in FLOATS), key=FLOATS.index, default="FP64")
