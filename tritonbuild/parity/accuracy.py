"""The measures for a model of reduced precision, whose answers are meant to be near the source's."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tritonbuild.parity.policy import Tolerance
from tritonbuild.repository.dtypes import Array
from tritonbuild.repository.report import OutputParity

# Which of two scores is the higher means nothing if they are within both these shares: of a usual row's range,
# and of the whole output's.
_TIE_IN_ROW, _TIE_IN_OUTPUT = 0.05, 0.02
_SCORES = re.compile("logit|score|prob|class", re.IGNORECASE)
_FEATURES = re.compile("embed|hidden|pool|feature|vector|state", re.IGNORECASE)
_RARE = 5  # Classes with fewer rows count as one class together.
_SCALE_GAP = 30  # Between the sizes of two columns that hold different quantities.
_NEGLIGIBLE = 0.1  # Of the columns. A wide layer has a few that training has switched off.


class TooFar(Exception):
    """A measure is outside its limit."""


@dataclass(frozen=True)
class Pair:
    """One output in one case. For labels, `wrong` says which differ where the source shows no tie."""

    about: str
    expected: Array
    actual: Array
    wrong: Array | None = None


def measure(
    exact: OutputParity, pairs: Sequence[Pair], given: Tolerance, defaults: Tolerance
) -> OutputParity:
    """Add the measures over all cases to an output's figures. Raises `TooFar`."""

    def require(measure: str, value: float, finding: str) -> None:
        limit = getattr(defaults if getattr(given, measure) is None else given, measure)
        if not (value <= limit if measure == "relative_error" else value >= limit):
            raise TooFar(f"output '{exact.name}' has {finding}, and the limit is {measure}={limit:g}")

    def top1(labels: Sequence[Pair], what: str) -> float:
        overall, by_class = agreement(labels)
        require("top1", overall, f"{what} in {overall:.1%} of its rows")
        require("top1", by_class, f"{what} in {by_class:.1%} of each class's rows on average")
        return round(min(overall, by_class), 3)

    if pairs[0].wrong is not None:
        return replace(exact, top1=top1(pairs, "the source's value"))
    pairs = [_finite(exact.name, pair) for pair in pairs if pair.expected.size]
    if not pairs:
        return exact
    relative, cosine = _closeness(pairs)
    require("relative_error", relative, f"a relative error of {relative:.3g}")
    for columns in _smaller_columns(exact.name, pairs):
        own = [Pair(p.about, p.expected[..., columns], p.actual[..., columns]) for p in pairs]
        relative = max(relative, _closeness(own)[0])
        require("relative_error", relative, f"a relative error of {relative:.3g} in column {columns[0]}")
    if cosine is not None:
        require("cosine", cosine, f"a mean cosine of {cosine:.5f} with the source's")
    is_scored = given.top1 is not None or _are_scores(exact.name, pairs)
    best = _best_classes(pairs) if is_scored else []
    return replace(
        exact,
        relative_error=float(f"{relative:.2g}"),
        cosine=cosine and round(cosine, 5),
        top1=top1(best, "the source's highest score") if best else None,
    )


def agreement(pairs: Sequence[Pair]) -> tuple[float, float]:
    """The share of labels that agree: of all, and as the mean over the source's classes.

    The second is what fails a model that always answers the commonest class.
    """
    expected = [label for pair in pairs for label in pair.expected.ravel().tolist()]
    actual = [label for pair in pairs for label in pair.actual.ravel().tolist()]
    if not expected:
        return 1.0, 1.0
    wrong = np.concatenate([np.ravel(pair.wrong) for pair in pairs if pair.wrong is not None])
    counts = Counter(expected)
    if len(set(actual)) == 1 < len(counts):  # No tie excuses a model that has stopped telling rows apart.
        wrong = np.array([label != actual[0] for label in expected])
    numbers = {
        label: number if count >= _RARE else 0 for number, (label, count) in enumerate(counts.items(), 1)
    }
    classes = np.array([numbers[label] for label in expected])
    rows = np.bincount(classes)
    missed = np.bincount(classes, wrong)[rows > 0] / rows[rows > 0]
    return 1 - float(wrong.mean()), 1 - float(missed.mean())


def _closeness(pairs: Sequence[Pair]) -> tuple[float, float | None]:
    """The relative error and the mean cosine of the rows."""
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
    cosine = float(np.average(cosines, weights=weights)) if any(weights) else None
    return math.sqrt(float(np.mean(np.square(errors)))), cosine


def _smaller_columns(name: str, pairs: Sequence[Pair]) -> Iterator[Array]:
    """Groups of columns that are so much smaller than others that a row's length says nothing of them.

    Embeddings and probabilities have none: their small values matter only as much as they are large.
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
    """In FP64, and without the values that stand for infinity, which need only be as far out."""
    expected, actual = pair.expected.astype(np.float64), pair.actual.astype(np.float64)
    with np.errstate(invalid="ignore"):
        masked = _stands_for_infinity(expected) & (actual * np.sign(expected) > 1e3)
    masked |= np.isnan(expected) & np.isnan(actual)
    expected, actual = np.where(masked, 0.0, expected), np.where(masked, 0.0, actual)
    if not (np.isfinite(actual) & np.isfinite(expected)).all():
        raise TooFar(f"on {pair.about}, output '{name}' is NaN or infinite in other places than the source's")
    return Pair(pair.about, expected, actual)


def _stands_for_infinity(values: Array) -> Array:
    """Infinities, and a mask's logits such as -1e9: all equal, and far beyond the other values."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0.0)
    largest = sizes.max(initial=0.0)
    far = sizes >= largest / 100
    is_mask = largest >= 1e4 and sizes[~far].any() and (values[far] <= -0.99 * largest).all()
    return np.asarray(np.isinf(values) | (far & is_mask))


def _are_scores(name: str, pairs: Sequence[Pair]) -> bool:
    """Whether the highest value along the last axis means anything. In an embedding it does not."""
    if _SCORES.search(name):
        return True
    if pairs[0].expected.ndim != 2 or _FEATURES.search(name):
        return False
    return not all(np.allclose(np.linalg.norm(pair.expected, axis=1), 1, atol=1e-3) for pair in pairs)


def _best_classes(pairs: Sequence[Pair]) -> list[Pair]:
    """Scores as the labels that they pick."""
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
