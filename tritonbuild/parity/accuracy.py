"""The accuracy check for FP16 and INT8 models, whose outputs only need to be close to the source model's."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tritonbuild.parity.policy import Tolerance
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.report import OutputParity

# Two scores count as a tie if their difference is within both of these fractions: one of the median row's range,
# and one of the whole output's range.
_TIE_IN_ROW, _TIE_IN_OUTPUT = 0.05, 0.02
_SCORES = re.compile("logit|score|prob|class", re.IGNORECASE)
_FEATURES = re.compile("embed|hidden|pool|feature|vector|state", re.IGNORECASE)
_RARE = 5  # Classes with fewer rows than this are pooled into a single class.
_SCALE_GAP = (
    30  # Columns whose magnitudes differ by more than this factor are treated as different quantities.
)
# A group of small columns is ignored if it is less than this fraction of all columns, because a wide layer
# usually has a few units that training has switched off.
_NEGLIGIBLE = 0.1

_HOW_TO_SET = {
    "relative_error": "`tb.Tolerance(relative_error=...)`",
    "cosine": "`tb.Tolerance(cosine=...)`",
    "top1": "`tb.Tolerance(top1=...)`",
}


class LimitExceeded(Exception):
    """An accuracy metric is outside its limit."""


@dataclass(frozen=True)
class Pair:
    """The expected and actual values of one output in one test case.

    For labels, `wrong` marks the values that differ without a tie in the source model to explain it.
    """

    about: str
    expected: Array
    actual: Array
    wrong: Array | None = None


def measure(
    exact: OutputParity, pairs: Sequence[Pair], given: Tolerance, defaults: Tolerance
) -> OutputParity:
    """Return `exact` with the accuracy metrics over all cases added.

    A limit comes from `given` if the user set it, and otherwise from `defaults`. Raises `LimitExceeded` if a metric
    is outside its limit.
    """

    def require(measure: str, value: float, finding: str) -> None:
        limit = getattr(defaults if getattr(given, measure) is None else given, measure)
        if not (value <= limit if measure == "relative_error" else value >= limit):
            bound = "maximum" if measure == "relative_error" else "minimum"
            shown = f"{limit:g} ({limit:.1%})" if measure == "top1" else f"{limit:.10g}"
            raise LimitExceeded(
                f"output '{exact.name}' has {finding}, but the required {bound} is {shown}, which can be changed "
                f"with {_HOW_TO_SET[measure]}"
            )

    def top1(labels: Sequence[Pair], what: str) -> float:
        overall, by_class = agreement(labels)
        require("top1", overall, f"{what} in only {overall:.1%} of its rows")
        require("top1", by_class, f"{what} in only {by_class:.1%} of its rows, averaged over the classes")
        return round(min(overall, by_class), 3)

    if pairs[0].wrong is not None:
        return replace(exact, top1=top1(pairs, "the same value as the source model"))
    pairs = [_finite(exact.name, pair) for pair in pairs if pair.expected.size]
    if not pairs:
        return exact
    relative, cosine = closeness(pairs)
    require("relative_error", relative, f"a relative error of {relative:.3g}")
    for columns in _smaller_columns(exact.name, pairs):
        own = [Pair(p.about, p.expected[..., columns], p.actual[..., columns]) for p in pairs]
        relative = max(relative, closeness(own)[0])
        require("relative_error", relative, f"a relative error of {relative:.3g} in column {columns[0]}")
    if cosine is not None:
        require("cosine", cosine, f"a mean cosine similarity of {cosine:.5f} to the source model's output")
    is_scored = given.top1 is not None or are_scores(exact.name, pairs)
    best = _best_classes(pairs) if is_scored else []
    return replace(
        exact,
        relative_error=float(f"{relative:.2g}"),
        cosine=cosine and round(cosine, 5),
        top1=top1(best, "the same top-1 class as the source model") if best else None,
    )


def agreement(pairs: Sequence[Pair]) -> tuple[float, float]:
    """Return the fraction of labels that agree, both overall and averaged over the source model's classes.

    The per-class average catches a model that always predicts the most common class.
    """
    expected = [label for pair in pairs for label in pair.expected.ravel().tolist()]
    actual = [label for pair in pairs for label in pair.actual.ravel().tolist()]
    if not expected:
        return 1.0, 1.0
    wrong = np.concatenate([np.ravel(pair.wrong) for pair in pairs if pair.wrong is not None])
    counts = Counter(expected)
    if len(set(actual)) == 1 < len(counts):  # Ties are not allowed for if every row gets the same label.
        wrong = np.array([label != actual[0] for label in expected])
    numbers = {
        label: number if count >= _RARE else 0 for number, (label, count) in enumerate(counts.items(), 1)
    }
    classes = np.array([numbers[label] for label in expected])
    rows = np.bincount(classes)
    missed = np.bincount(classes, wrong)[rows > 0] / rows[rows > 0]
    return 1 - float(wrong.mean()), 1 - float(missed.mean())


def closeness(pairs: Sequence[Pair]) -> tuple[float, float | None]:
    """Return the root mean square of the rows' relative errors, and the rows' mean cosine similarity."""
    typical = math.sqrt(float(np.mean([np.mean(pair.expected**2) for pair in pairs])))
    errors, cosines, weights = [], [], []
    for pair in pairs:
        expected, actual = (np.atleast_1d(side) for side in (pair.expected, pair.actual))
        expected, actual = (side.reshape(len(side), -1) for side in (expected, actual))
        norms = np.linalg.norm(expected, axis=1)
        # The error of a row that is near zero is measured against the norm of a typical row.
        scale = np.maximum(norms, max(typical * math.sqrt(expected.shape[1]), 1e-30))
        errors += (np.linalg.norm(actual - expected, axis=1) / scale).tolist()
        lengths = np.maximum(norms * np.linalg.norm(actual, axis=1), 1e-300)
        if expected.shape[1] > 1:
            cosines += ((expected * actual).sum(1) / lengths).tolist()
            weights += ((norms / scale) ** 2).tolist()
    cosine = float(np.average(cosines, weights=weights)) if any(weights) else None
    return math.sqrt(float(np.mean(np.square(errors)))), cosine


def _smaller_columns(name: str, pairs: Sequence[Pair]) -> Iterator[Array]:
    """Yield groups of columns that are so much smaller than the others that a row's norm hides their errors.

    Embeddings and probabilities have no such groups, because their small values really are less important.
    """
    widths = {pair.expected.shape[-1] if pair.expected.ndim > 1 else 1 for pair in pairs}
    if len(widths) > 1 or _FEATURES.search(name):
        return
    table = np.concatenate([pair.expected.reshape(-1, *widths) for pair in pairs])
    if table.min() >= 0 and table.max() <= 1:
        return
    sizes = np.sqrt((table**2).mean(0))
    order = np.argsort(sizes)[np.sum(sizes == 0) :]
    gaps = np.flatnonzero(sizes[order][1:] > _SCALE_GAP * sizes[order][:-1]) + 1
    yield from (group for group in np.split(order, gaps)[:-1] if len(group) >= _NEGLIGIBLE * len(sizes))


def _finite(name: str, pair: Pair) -> Pair:
    """Convert a pair to FP64, and replace matching infinities and NaNs with zeros.

    Where the expected value represents infinity, the actual value only needs to be large and have the same sign.
    """
    expected, actual = pair.expected.astype(np.float64), pair.actual.astype(np.float64)
    with np.errstate(invalid="ignore"):
        masked = _stands_for_infinity(expected) & (actual * np.sign(expected) > 1e3)
    masked |= np.isnan(expected) & np.isnan(actual)
    expected, actual = np.where(masked, 0.0, expected), np.where(masked, 0.0, actual)
    if not (np.isfinite(actual) & np.isfinite(expected)).all():
        raise LimitExceeded(
            f"for {pair.about}, output '{name}' has NaN or infinite values at different positions than the "
            "source model's output"
        )
    return Pair(pair.about, expected, actual)


def _stands_for_infinity(values: Array) -> Array:
    """Mark infinities and masked logits such as -1e9, which are all equal and far below the other values."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
    largest = sizes.max(initial=0.0)
    far = sizes >= largest / 100
    is_mask = largest >= 1e4 and sizes[~far].any() and (values[far] <= -0.99 * largest).all()
    return np.asarray(np.isinf(values) | (far & is_mask))


def are_scores(name: str, pairs: Sequence[Pair]) -> bool:
    """Return whether the argmax along the last axis is meaningful. It is for logits, but not for embeddings."""
    if _SCORES.search(name):
        return True
    if pairs[0].expected.ndim != 2 or _FEATURES.search(name):
        return False
    return not all(np.allclose(np.linalg.norm(pair.expected, axis=1), 1, atol=1e-3) for pair in pairs)


def _best_classes(pairs: Sequence[Pair]) -> list[Pair]:
    """Convert scores to the labels of their top-1 classes."""
    scored = [pair for pair in pairs if pair.expected.ndim > 1 and pair.expected.shape[-1] > 1]
    if not scored:
        return []
    ranges = np.concatenate([np.ptp(pair.expected, axis=-1).ravel() for pair in scored])
    whole = max(pair.expected.max() for pair in scored) - min(pair.expected.min() for pair in scored)
    tie = min(_TIE_IN_ROW * np.median(ranges[ranges > 0]), _TIE_IN_OUTPUT * whole) if ranges.any() else 0.0
    labels = []
    for pair in scored:
        chosen = np.take_along_axis(pair.expected, pair.actual.argmax(-1, keepdims=True), -1)[..., 0]
        wrong = pair.expected.max(-1) - chosen > tie
        labels.append(Pair(pair.about, pair.expected.argmax(-1), pair.actual.argmax(-1), wrong))
    return labels
