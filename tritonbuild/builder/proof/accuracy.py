"""Judging a model of reduced precision, whose answers are meant to be near the source's and not the same."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tritonbuild.builder.proof.compare import Tolerance, Tolerances, magnitude
from tritonbuild.builder.proof.parity import Judge, answer_of
from tritonbuild.builder.proof.probes import Case, Run
from tritonbuild.errors import ParityError
from tritonbuild.repository.dtypes import Array, is_float
from tritonbuild.repository.report import OutputParity

_DEFAULTS = {
    "fp16": Tolerance(relative_error=0.02, cosine=0.999, top1=0.99),
    "int8": Tolerance(relative_error=0.2, cosine=0.98, top1=0.9),
}
_NEAR_TIE = 0.02  # Of the scores' whole range. Which of two such scores is the higher means nothing.
_SCORES = re.compile("logit|score|prob|class", re.IGNORECASE)
_FEATURES = re.compile("embed|hidden|pool|feature|vector|state", re.IGNORECASE)
_REPLAY_MARGIN = 3
_FP16_ROUNDING = 5e-3  # Of the largest value.


@dataclass(frozen=True)
class _Pair:
    case: Case
    expected: Array
    actual: Array


class AccuracyJudge(Judge):
    """Judges each output over all cases together: by relative error, cosine and top-1 agreement."""

    def __init__(self, exact: Judge, tolerance: Tolerances, precision: str) -> None:
        super().__init__(exact.comparer.coarsened(), exact.source)
        self.unstable = exact.unstable
        self._tolerance = tolerance
        self._defaults = _DEFAULTS[precision.partition("-")[0]]

    def prove(self, run: Run, examples: Sequence[Case], probes: Sequence[Case]) -> tuple[OutputParity, ...]:
        names = [n for n in examples[0].outputs if n not in self.unstable and not self.comparer.is_ignored(n)]
        pairs: dict[str, list[_Pair]] = {name: [] for name in names}
        for case in (*examples, *probes):
            answer = answer_of(run, case)
            for name in names:
                expected, actual = case.outputs[name], answer.get(name)
                alike = actual is not None and (actual.shape, actual.dtype) == (
                    expected.shape,
                    expected.dtype,
                )
                difference = self.comparer.difference(name, expected, actual)
                if actual is None or not alike or (difference.outside and not self.comparer.is_default(name)):
                    raise ParityError(f"on {case}, {difference.detail}")
                pairs[name].append(_Pair(case, expected, actual))
        return tuple(
            (self._floats if is_float(pairs[name][0].expected) else self._labels)(
                name, pairs[name], len(examples)
            )
            for name in names
        )

    def _own(self, name: str) -> Tolerance:
        given = self._tolerance
        return (given if isinstance(given, Tolerance) else (given or {}).get(name)) or Tolerance()

    def _require(self, name: str, measure: str, value: float, finding: str) -> None:
        own = getattr(self._own(name), measure)
        limit = getattr(self._defaults, measure) if own is None else own
        if not (value <= limit if measure == "relative_error" else value >= limit):
            raise ParityError(f"output '{name}' has {finding}, and the limit is {measure}={limit:g}")

    def _labels(self, name: str, pairs: list[_Pair], examples: int) -> OutputParity:
        wrong = sum(self.comparer.difference(name, pair.expected, pair.actual).outside for pair in pairs)
        share = 1 - wrong / max(1, sum(pair.expected.size for pair in pairs))
        self._require(name, "top1", share, f"{share:.1%} of the source's values")
        return OutputParity(name, 0.0, 0.0, 0.0, top1=round(share, 3))

    def _floats(self, name: str, given: list[_Pair], examples: int) -> OutputParity:
        pairs = [_finite(name, pair) for pair in given if pair.expected.size] or given[:1]
        typical = math.sqrt(float(np.mean([np.mean(pair.expected**2) for pair in pairs])))
        errors, cosines, weights = [], [], []
        for pair in pairs:
            expected, actual = (np.atleast_1d(side) for side in (pair.expected, pair.actual))
            expected, actual = (side.reshape(len(side), -1) for side in (expected, actual))
            norms = np.linalg.norm(expected, axis=1)
            # A row near zero is measured against a typical one.
            scale = np.maximum(norms, max(typical * math.sqrt(expected.shape[1]), 1e-30))
            errors += (np.linalg.norm(actual - expected, axis=1) / scale).tolist()
            lengths = np.maximum(norms * np.linalg.norm(actual, axis=1), 1e-300)
            if expected.shape[1] > 1:
                cosines += ((expected * actual).sum(1) / lengths).tolist()
                weights += ((norms / scale) ** 2).tolist()
        relative = math.sqrt(float(np.mean(np.square(errors))))
        self._require(name, "relative_error", relative, f"a relative error of {relative:.3g}")
        cosine = float(np.average(cosines, weights=weights)) if any(weights) else None
        if cosine is not None:
            self._require(name, "cosine", cosine, f"a mean cosine of {cosine:.5f} with the source's")
        top1 = _top1(pairs) if self._own(name).top1 is not None or _are_scores(name, pairs) else None
        if top1 is not None:
            self._require(name, "top1", top1, f"the source's highest score in {top1:.1%} of its rows")
        largest = [float(np.abs(pair.actual - pair.expected).max(initial=0.0)) for pair in pairs]
        # What a deployment's answers are held to, element by element. A GPU also rounds what a CPU does not.
        atol = max(_REPLAY_MARGIN * max(largest), _FP16_ROUNDING * max(magnitude(p.expected) for p in given))
        error, atol, relative = (float(f"{x:.2g}") for x in (max(largest[:examples]), atol, relative))
        return OutputParity(
            name, error, 0.0, atol, relative, cosine and round(cosine, 5), top1 and round(top1, 3)
        )


def _finite(name: str, pair: _Pair) -> _Pair:
    """In FP64, and without the values that stand for infinity, which need only be as far out."""
    expected, actual = pair.expected.astype(np.float64), pair.actual.astype(np.float64)
    with np.errstate(invalid="ignore"):
        masked = (np.abs(expected) > magnitude(pair.expected)) & (actual * np.sign(expected) > 1e3)
    masked |= np.isnan(expected) & np.isnan(actual)
    expected, actual = np.where(masked, 0.0, expected), np.where(masked, 0.0, actual)
    if not (np.isfinite(actual) & np.isfinite(expected)).all():
        raise ParityError(
            f"on {pair.case}, output '{name}' is NaN or infinite in other places than the source's"
        )
    return _Pair(pair.case, expected, actual)


def _are_scores(name: str, pairs: list[_Pair]) -> bool:
    """Whether the highest value along the last axis means anything. In an embedding it does not."""
    first = pairs[0].expected
    if _SCORES.search(name):
        return True
    if first.ndim != 2 or _FEATURES.search(name):
        return False
    return not all(np.allclose(np.linalg.norm(pair.expected, axis=1), 1, atol=1e-3) for pair in pairs)


def _top1(pairs: list[_Pair]) -> float | None:
    scored = [pair for pair in pairs if pair.expected.ndim > 1 and pair.expected.shape[-1] > 1]
    if not scored:
        return None
    spread = max(pair.expected.max() for pair in scored) - min(pair.expected.min() for pair in scored)
    agreed = []
    for pair in scored:
        chosen = np.take_along_axis(pair.expected, pair.actual.argmax(-1, keepdims=True), -1)
        agreed += (pair.expected.max(-1, keepdims=True) - chosen <= _NEAR_TIE * spread).ravel().tolist()
    return float(np.mean(agreed))
