"""Comparing a built model with its source, case by case."""

from collections.abc import Sequence

import ml_dtypes
import numpy as np

from tritonbuild.builder.proof.compare import Comparer, Difference
from tritonbuild.builder.proof.probes import Case, Run
from tritonbuild.errors import ParityError
from tritonbuild.repository.dtypes import Array, Tensors, is_float
from tritonbuild.repository.report import OutputParity
from tritonbuild.repository.signature import Signature

_NUDGES = 3
NUDGE_STEPS = 4  # Units in the last place.
_MARGIN = 10
_REPEATS = 8


class Judge:
    """Tells a wrong answer from rounding.

    Some models magnify rounding: a sine of a large number, a softmax of large logits, a value cut to an
    integer. Under default tolerances a difference is therefore excused when the source's own answer moves
    about as much once its inputs are nudged by a few units in the last place.

    Attributes:
        tied: The outputs of indices that were seen to order equal scores differently.
        nudged: For a source of token ids, which cannot be nudged, the source with its embeddings nudged.
        allow_random: Whether the source may answer differently each time.
        unstable: The outputs in which it was seen to. Only their types are compared.
    """

    def __init__(self, comparer: Comparer, source: Run) -> None:
        self.comparer = comparer
        self.source = source
        self.excused: set[str] = set()
        self.tied: set[str] = set()
        self.nudged: Run | None = None
        self.allow_random = False
        self.unstable: set[str] = set()

    def prove(self, run: Run, examples: Sequence[Case], probes: Sequence[Case]) -> tuple[OutputParity, ...]:
        """Raise `ParityError` unless `run` gives each case's answer."""
        largest = dict.fromkeys(examples[0].outputs, 0.0)
        for index, case in enumerate([*examples, *probes]):
            actual = answer_of(run, case)
            if mismatch := self.mismatch(case, actual):
                raise ParityError(f"on {case}, {mismatch.detail}")
            if index < len(examples):
                for difference in self.comparer.differences(case.outputs, actual):
                    largest[difference.output] = max(largest[difference.output], difference.largest)
        figures = {
            name: (error, *self.comparer.bounds(name, examples[0].outputs[name]))
            for name, error in largest.items()
            if name not in self.unstable and not self.comparer.is_ignored(name)
        }
        return tuple(OutputParity(name, *(float(f"{x:.2g}") for x in own)) for name, own in figures.items())

    def mismatch(self, case: Case, actual: Tensors, source: Run | None = None) -> Difference | None:
        """The first output of `actual` that is not the case's answer."""
        for difference in self.comparer.differences(case.outputs, actual):
            if difference.outside and (
                source is not None or not self._is_random(case, difference.output, actual)
            ):
                if source is None and _is_tie(case, difference.output, actual):
                    self.tied.add(difference.output)
                elif self._is_rounding(case, difference, source or self.source):
                    self.excused.add(case.about)
                else:
                    return difference
        return None

    def _is_random(self, case: Case, name: str, actual: Tensors) -> bool:
        expected = case.outputs[name]
        if not self.allow_random or name not in actual or actual[name].dtype != expected.dtype:
            return False
        again = (
            self.comparer.difference(name, expected, self.source(case.inputs)[name]) for _ in range(_REPEATS)
        )
        if name not in self.unstable and any(difference.outside for difference in again):
            self.unstable.add(name)
        return name in self.unstable

    def _is_rounding(self, case: Case, difference: Difference, source: Run) -> bool:
        name = difference.output
        if not self.comparer.is_default(name) or not np.isfinite(difference.largest):
            return False
        if any(map(is_float, case.inputs.values())):
            nudged = _with_nudged_inputs(source)
        elif self.nudged:
            source, nudged = self.source, self.nudged
        else:
            return False
        try:
            unmoved = source(case.inputs)[name]
            for _ in range(_NUDGES):
                answer = nudged(case.inputs)[name]
                drift = self.comparer.difference(name, unmoved, answer).largest
                changed = int(np.sum(answer != unmoved))
                if difference.largest <= _MARGIN * drift < np.inf and difference.outside <= _MARGIN * changed:
                    return True
        except Exception:  # The source takes only the exact values, so it shows no such leeway.
            return False
        return False


def _with_nudged_inputs(source: Run) -> Run:
    rng = np.random.default_rng(0)

    def nudge(array: Array) -> Array:
        step = NUDGE_STEPS * float(ml_dtypes.finfo(array.dtype).eps)
        moved = array.astype(np.float64) * (1 + step * rng.choice((-1, 1), array.shape))
        return np.asarray(moved).astype(array.dtype)

    return lambda inputs: source({key: nudge(a) if is_float(a) else a for key, a in inputs.items()})


def _is_tie(case: Case, name: str, actual: Tensors) -> bool:
    """Whether an output of indices differs only in the order of equal scores, which no runtime promises."""
    indices = case.outputs[name]
    if (
        indices.dtype != np.int64
        or name not in actual
        or actual[name].shape != indices.shape
        or not indices.ndim
    ):
        return False
    if case.saturates:
        return True
    for scores in case.outputs.values():  # As `topk` and `sort` return them beside the indices.
        if is_float(scores) and scores.shape == indices.shape and scores.ndim > 1 and scores.shape[-1] > 1:
            equal = scores[..., 1:] == scores[..., :-1]
            edge = np.zeros_like(equal[..., :1])
            tied = np.concatenate([edge, equal], -1) | np.concatenate([equal, edge], -1)
            tied[..., -1] |= scores[..., -1] == 0  # With a zero that did not make the cut.
            if tied[indices != actual[name]].all():
                return True
    return False


def answer_of(run: Run, case: Case) -> Tensors:
    try:
        return run(case.inputs)
    except Exception as error:
        raise ParityError(f"it fails on {case}, which the source answers: {error}") from error


def check_declared_shapes(signature: Signature, cases: Sequence[Case]) -> None:
    """Triton refuses an answer whose shape the config does not allow."""
    for case in cases:
        for spec in signature.outputs:
            if not spec.fits(shape := case.outputs[spec.name].shape):
                raise ParityError(f"it declares {spec}, but on {case} the source gives shape {list(shape)}")
