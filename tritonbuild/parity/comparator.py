"""Compares a model's outputs with the source model's. Every comparison in tritonbuild goes through this module."""

import copy
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tritonbuild.errors import ParityError
from tritonbuild.parity import accuracy
from tritonbuild.parity.cases import Case, Origin, Run, counted
from tritonbuild.parity.outputs import ExpectedOutput, by_element, expected_output, usual_scales
from tritonbuild.parity.policy import REDUCTIONS, Policy, Reduction, coarsest
from tritonbuild.parity.rounding import Rounded, rerun_with_rounding
from tritonbuild.repository.dtypes import Array, Tensors
from tritonbuild.repository.report import Check, OutputParity

_MAX_DRAWS = 24
_FEW_DRAWS = 4
_REPEATS = 8
# The default atol of a value is rtol * _SCALES * the median magnitude of its column.
_SCALES = 2


@dataclass(frozen=True)
class Mismatch:
    """How one output differs from the source model's.

    Attributes:
        size: The error as a fraction of the output's largest float. It is infinite for values that are not floats.
    """

    output: str
    detail: str
    size: float = np.inf


@dataclass
class Outcome:
    """The result of a comparison.

    Attributes:
        counts: For each output, the number of values that were compared and matched.
        failure: A description of the failure, or None. It starts in lower case and has no final period, so that
            callers can include it in their own message.
        case: The case on which the comparison failed.
        cause: The exception that the model raised on that case, if any.
        rounded_floats: For each output, the number of floats that are outside the tolerance but were allowed as
            rounding differences.
        tied: The same count for labels and other values that must normally be equal.
        missing: The first difference on an input with missing values. It does not fail the comparison.
    """

    counts: Counter[str] = field(default_factory=Counter)
    outputs: tuple[OutputParity, ...] = ()
    failure: str | None = None
    case: Case | None = None
    cause: Exception | None = None
    rounded_floats: Counter[str] = field(default_factory=Counter)
    tied: Counter[str] = field(default_factory=Counter)
    missing: str | None = None

    @property
    def compared(self) -> int:
        return self.counts.total()

    @property
    def status(self) -> Literal["passed", "failed", "not checked"]:
        return "failed" if self.failure else "passed" if self.compared else "not checked"

    def require(self) -> "Outcome":
        """Return this outcome, or raise `ComparisonFailed` if the comparison failed."""
        if self.failure:
            raise ComparisonFailed(self) from self.cause
        return self

    def check(
        self, name: str, passed: str, unchecked: str = "there were no output values to compare"
    ) -> Check:
        """Convert this outcome to a check for a report, or raise `ComparisonFailed` if the comparison failed.

        The check's detail is `passed` if any values were compared, and otherwise `unchecked`.
        """
        if self.require().compared:
            return Check(name, "passed", passed, self.compared)
        return Check(name, "skipped", unchecked, 0)


class ComparisonFailed(ParityError):
    """A comparison failed. The caller catches this and raises a `ParityError` that says what was compared."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.failure)
        self.is_on_derived_probe = outcome.case is not None and outcome.case.origin.is_derived


class Comparator:
    """Compares a model's outputs with the source model's, under a policy.

    With the default tolerance, a value outside the tolerance is allowed as a rounding difference if the source
    model's own value at the same position changes by a similar amount when the source model is rounded differently.

    Attributes:
        source: Runs the source model, or None if it is not available. Without it, only the rounding allowance stored
            in a case (`Case.allowance`) applies.
        rounded: Runs the source model with its internal operations rounded differently. Without it, only the inputs
            are rounded differently.
        scales: The usual magnitude of each column and JSON field.
        may_be_random: Whether the source model is allowed to return different outputs for the same input.
        unstable: The outputs that were found to be random. Their values are not compared.
    """

    def __init__(
        self,
        policy: Policy,
        source: Run | None = None,
        rounded: Rounded | None = None,
        scales: Tensors | None = None,
    ) -> None:
        """If `scales` is not given, the scales are learned from the typical cases that this comparator sees."""
        self.policy, self.source, self.rounded = policy, source, rounded
        self.scales = scales or {}
        self.may_be_random = False
        self.unstable: set[str] = set()
        self._typical: dict[Case, None] | None = None if scales else {}

    def reduced(self, reduction: Reduction | None) -> "Comparator":
        """Return a copy of this comparator for a model of reduced precision."""
        other = copy.copy(self)
        other.policy = replace(self.policy, reduction=reduction)
        return other

    def learn(self, cases: Iterable[Case]) -> None:
        """Update the scales with the typical cases among `cases`."""
        if self._typical is None:
            return
        if new := [case for case in cases if case.origin.is_typical and case not in self._typical]:
            self._typical = {**self._typical, **dict.fromkeys(new)}
            self.scales = usual_scales(
                [expected for case in self._typical for expected in self.expected_outputs(case)]
            )

    def compare(self, run: Run, cases: Sequence[Case]) -> Outcome:
        """Run each case with `run` and compare the outputs. Stops at the first case that fails."""
        self.learn(cases)
        outcome = Outcome()
        results = []
        for case in cases:
            cause = None
            try:
                actual = run(case.inputs)
            except Exception as error:
                failure = f"{case} works in the source model, but caused an error here: {error}"
                cause = error
            else:
                if (mismatch := self._first_mismatch(case, actual, outcome)) is None:
                    # Keep only the outputs that the report needs, since a large model's outputs could fill the memory.
                    is_needed = self.policy.reduction or case.origin is Origin.EXAMPLE
                    results += [(case, actual)] if is_needed else []
                    continue
                failure = f"for {case}, {mismatch.detail}"
            if case.origin is not Origin.MISSING:
                return replace(outcome, failure=failure, case=case, cause=cause)
            outcome.missing = outcome.missing or failure
        try:
            outcome.outputs = tuple(self._summaries(results))
        except accuracy.LimitExceeded as error:
            outcome.failure = str(error)
        return outcome

    def mismatches(self, case: Case, actual: Tensors, tally: Outcome | None = None) -> Iterator[Mismatch]:
        """Yield a mismatch for each output in `actual` that differs from the case. Counts are added to `tally`."""
        tally = tally or Outcome()
        for expected in self.expected_outputs(case):
            name, got = expected.name, actual.get(expected.name)
            if name in self.unstable and got is not None and got.dtype == expected.array.dtype:
                continue
            layout_mismatch = expected.layout_mismatch(got)
            if (
                found := Mismatch(name, layout_mismatch)
                if layout_mismatch
                else self._values(case, expected, actual[name], tally)
            ):
                yield found
            else:
                tally.counts[name] += expected.numbers.size

    def changes(self, case: Case, again: Tensors) -> list[Mismatch]:
        """Return the outputs that changed by more than the tolerance in a second run of the source model."""
        return list(Comparator(self.policy, scales=self.scales).mismatches(case, again))

    def allowance(self, case: Case) -> Tensors:
        """Compute a case's rounding allowance, to store for later comparisons without the source model.

        The allowance covers the differences beyond the tolerance that rounding explains. For labels, it assumes FP16
        rounding, which is about as coarse as a GPU's TF32.
        """
        step = max(own.step for own in (REDUCTIONS["fp16"], self.policy.reduction) if own)
        found = {}
        runs = functools.cache(lambda own: list(self._reruns(case, _FEW_DRAWS, own)))
        for expected in self.expected_outputs(case):
            if (atol := self.policy.given(expected.name).atol) is not None:
                found[expected.name] = np.array(float(atol))
            elif expected.name not in self.unstable:
                drift = np.zeros(expected.numbers.shape)
                for own, chosen in ((0.0, expected.floats), (step, ~expected.floats)):
                    for moved in self._drifts(expected, runs(own) if chosen.any() else ()):
                        drift = np.where(chosen, np.fmax(drift, moved), drift)
                if (drift > self._allowed(expected)).any():
                    found[expected.name] = self._margin(expected) * drift
        return found

    def excess(self, expected: ExpectedOutput, actual: Array) -> Array:
        """Return the error of each value that is outside the tolerance, and 0 for the others."""
        errors = expected.errors(actual)
        return np.where(
            errors <= self._allowed(expected), 0.0, np.nan_to_num(errors, nan=np.inf, posinf=np.inf)
        )

    def expected_outputs(self, case: Case) -> Iterator[ExpectedOutput]:
        for name, array in case.outputs.items():
            if not self.policy.is_ignored(name):
                yield expected_output(name, array, self.policy.kinds.get(name))

    def _bounds(self, expected: ExpectedOutput) -> tuple[Array, Array]:
        """Return the rtol and atol of each value."""
        rtol = atol = np.array(0.0)
        if expected.float_type:
            default, underflow = self.policy.rounding(expected.name, expected.float_type)
            rtol = default * expected.floats
            atol = (default * _SCALES * expected.scales(self.scales) + underflow) * expected.floats
        given = self.policy.given(expected.name)
        return (
            rtol if given.rtol is None else np.array(given.rtol),
            atol if given.atol is None else np.array(given.atol),
        )

    def _allowed(self, expected: ExpectedOutput) -> Array:
        rtol, atol = self._bounds(expected)
        return np.asarray(atol + rtol * np.nan_to_num(np.abs(expected.numbers), posinf=0.0))

    def _margin(self, expected: ExpectedOutput) -> float:
        """Return how many times larger than the observed rounding drift an error may be.

        A few reruns underestimate how far rounding can move a value. The margin is smaller for 16-bit floats, whose
        drift is already large.
        """
        return 2 if coarsest([self.policy.precision, expected.float_type]) in ("FP16", "BF16") else 10

    def _values(self, case: Case, expected: ExpectedOutput, actual: Array, tally: Outcome) -> Mismatch | None:
        name = expected.name
        if self.policy.reduction and self.policy.is_default(name):
            return None  # The accuracy check measures this output over all cases together.
        errors = expected.errors(actual)
        if not errors.any():
            return None
        allowed = self._allowed(expected)
        outside = ~(errors <= allowed)
        wrong = self._unexplained(case, expected, errors, outside, _MAX_DRAWS)
        if not wrong.any():
            tally.rounded_floats += Counter({name: int(np.sum(outside & expected.floats))})
            tally.tied += Counter({name: int(np.sum(outside & ~expected.floats))})
            return None
        worst = int(np.where(wrong, np.nan_to_num(errors, nan=np.inf), -1.0).argmax())
        detail = (
            f"output '{name}' {expected.describe(worst, actual)}. The output has shape {list(expected.array.shape)}, "
            f"and {wrong.sum()} of its {counted(wrong.size, 'value')} {'is' if wrong.sum() == 1 else 'are'} "
            "outside the tolerance"
        )
        if limit := np.broadcast_to(allowed, errors.shape).flat[worst]:
            detail += f", which allows a difference of {limit:.2g} at that index"
        largest = _largest(np.abs(expected.numbers))
        is_float = np.broadcast_to(expected.floats, errors.shape).flat[worst]
        return Mismatch(name, detail, errors.flat[worst] / largest if is_float and largest else np.inf)

    def _unexplained(
        self, case: Case, expected: ExpectedOutput, errors: Array, outside: Array, draws: int
    ) -> Array:
        """Return a mask of the values that are `outside` the tolerance and that rounding does not explain."""
        wrong = np.asarray(outside & ~(errors <= case.allowance.get(expected.name, 0.0)))
        if wrong.any() and self.policy.is_default(expected.name):
            step = self.policy.reduction.step if self.policy.reduction else 0.0
            for drift in self._drifts(expected, self._reruns(case, draws, step)):
                wrong = np.asarray(wrong & ~(errors <= self._margin(expected) * drift))
                if not wrong.any():
                    break
        return wrong

    def _reruns(self, case: Case, draws: int, min_step: float) -> Iterator[Tensors]:
        """Yield the source model's outputs, and then its outputs with different rounding."""
        if self.source is not None:
            yield from rerun_with_rounding(self.source, self.rounded, case.inputs, draws, min_step)

    def _drifts(self, expected: ExpectedOutput, runs: Iterable[Tensors]) -> Iterator[Array]:
        """For each run after the first, yield how far each value has moved from the first run."""
        name, first = expected.name, None
        for run in runs:
            if first is None and name in run:
                first = expected_output(name, run[name], self.policy.kinds.get(name))
            elif (
                first
                and first.numbers.shape == expected.numbers.shape
                and not first.layout_mismatch(run.get(name))
            ):
                yield first.errors(run[name])

    def _first_mismatch(self, case: Case, actual: Tensors, tally: Outcome) -> Mismatch | None:
        """Return the first mismatch. An output that turns out to be random is skipped, and counts as not compared."""
        for found in self.mismatches(case, actual, tally):
            if found.output in self.unstable or not self._is_random(case, found.output):
                return found
            self.unstable.add(found.output)
            del tally.counts[found.output]
        return None

    def _is_random(self, case: Case, name: str) -> bool:
        if not self.may_be_random or self.source is None:
            return False
        changes = (self.changes(case, self.source(case.inputs)) for _ in range(_REPEATS))
        return any(change.output == name for found in changes for change in found)

    def _summaries(self, results: Sequence[tuple[Case, Tensors]]) -> Iterator[OutputParity]:
        pairs: dict[str, list[tuple[Case, ExpectedOutput, Array]]] = {}
        for case, actual in results:
            for expected in self.expected_outputs(case):
                if expected.name not in self.unstable:
                    pairs.setdefault(expected.name, []).append((case, expected, actual[expected.name]))
        for name, own in pairs.items():
            examples = [(expected, got) for case, expected, got in own if case.origin is Origin.EXAMPLE]
            found = [(expected.errors(got), *self._bounds(expected)) for expected, got in examples]
            largest, rtol, atol = (max(map(_largest, part)) for part in zip(*found, strict=True))
            summary = OutputParity(name, *(float(f"{x:.2g}") for x in (largest, rtol, atol)))
            if self.policy.reduction:
                given, defaults = self.policy.given(name), self.policy.reduction.limits
                summary = accuracy.measure(summary, [self._pair(*one) for one in own], given, defaults)
            yield summary

    def _pair(self, case: Case, expected: ExpectedOutput, actual: Array) -> accuracy.Pair:
        if expected.array.dtype.kind != "O" and expected.float_type:
            return accuracy.Pair(str(case), expected.array, actual)
        errors = expected.errors(actual)
        outside = ~(errors <= self._allowed(expected))
        wrong = self._unexplained(case, expected, errors, outside, _FEW_DRAWS)
        return accuracy.Pair(str(case), expected.array, actual, by_element(expected, wrong))


def _largest(values: Array) -> float:
    return float(np.max(values, initial=0.0, where=np.isfinite(values)))
