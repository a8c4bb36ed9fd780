"""The one comparison: whether a model gives the answers that its source gave."""

import copy
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from tritonbuild.errors import ParityError
from tritonbuild.parity import accuracy
from tritonbuild.parity.answers import Answer, answer_of, by_element, usual_scales
from tritonbuild.parity.cases import Case, Origin, Run, counted
from tritonbuild.parity.policy import REDUCTIONS, Policy, Reduction, coarsest
from tritonbuild.parity.rounding import Rounded, redrawn
from tritonbuild.repository.dtypes import Array, Tensors
from tritonbuild.repository.report import Check, OutputParity

_MOST_DRAWS = 24
_FEW_DRAWS = 4
_REPEATS = 8
# The default atol is rtol times this many times the median size in the value's column.
_SCALES = 2


@dataclass(frozen=True)
class Mismatch:
    """How one output differs from the source's.

    Attributes:
        size: The error as a share of the output's largest float. Infinite for values that are not floats.
    """

    output: str
    detail: str
    size: float = np.inf


@dataclass
class Outcome:
    """What a comparison found.

    Attributes:
        counts: By output, the number of values that were compared and agreed.
        failure: What is wrong, in words.
        case: The case on which it failed.
        cause: What the model raised on that case.
        excused: By output, the number of floats that differ where the source itself depends on rounding.
        tied: The same for labels and other exact values.
        missing: The first difference on an input with missing values, which fails nothing.
    """

    counts: Counter[str] = field(default_factory=Counter)
    outputs: tuple[OutputParity, ...] = ()
    failure: str | None = None
    case: Case | None = None
    cause: Exception | None = None
    excused: Counter[str] = field(default_factory=Counter)
    tied: Counter[str] = field(default_factory=Counter)
    missing: str | None = None

    @property
    def compared(self) -> int:
        return self.counts.total()

    @property
    def status(self) -> Literal["passed", "failed", "not checked"]:
        return "failed" if self.failure else "passed" if self.compared else "not checked"

    def require(self) -> "Outcome":
        """Raise `Different` if it failed."""
        if self.failure:
            raise Different(self) from self.cause
        return self

    def check(self, name: str, passed: str, unchecked: str = "no value could be compared") -> Check:
        """As a line of a report, with the words for either result. A failure is raised."""
        if self.require().compared:
            return Check(name, "passed", passed, self.compared)
        return Check(name, "skipped", unchecked, 0)


class Different(ParityError):
    """A comparison failed. Whoever asked for it says of what, and raises a plain `ParityError`."""

    def __init__(self, outcome: Outcome) -> None:
        super().__init__(outcome.failure)
        self.is_on_derived_probe = outcome.case is not None and outcome.case.origin.is_derived


class Judge:
    """Compares answers under a policy, with what is known about their source.

    Under the default tolerance, a value that is off is excused if the source's own value at that very position
    moves about as far when the source is rounded differently.

    Attributes:
        source: None where it cannot be asked. Then only a case's own `slack` excuses anything.
        rounded: The source with other rounding inside. Without it, only its inputs are rounded differently.
        scales: The usual size of each column and JSON field.
        may_be_random: Whether the source may answer differently each time.
        unstable: The outputs in which it does. They are not compared.
    """

    def __init__(
        self,
        policy: Policy,
        source: Run | None = None,
        rounded: Rounded | None = None,
        scales: Tensors | None = None,
    ) -> None:
        """Without `scales`, they are learnt from the typical cases that it is given."""
        self.policy, self.source, self.rounded = policy, source, rounded
        self.scales = scales or {}
        self.may_be_random = False
        self.unstable: set[str] = set()
        self._typical: dict[Case, None] | None = None if scales else {}

    def reduced(self, reduction: Reduction | None) -> "Judge":
        """This judge for a model of reduced precision."""
        other = copy.copy(self)
        other.policy = replace(self.policy, reduction=reduction)
        return other

    def learn(self, cases: Iterable[Case]) -> None:
        """Take the scales from these cases too."""
        if self._typical is None:
            return
        if new := [case for case in cases if case.origin.is_typical and case not in self._typical]:
            self._typical = {**self._typical, **dict.fromkeys(new)}
            self.scales = usual_scales([answer for case in self._typical for answer in self._answers(case)])

    def compare(self, run: Run, cases: Sequence[Case]) -> Outcome:
        """Whether `run` gives each case's answer. It stops at the first that it does not."""
        self.learn(cases)
        outcome = Outcome()
        answered = []
        for case in cases:
            cause = None
            try:
                actual = run(case.inputs)
            except Exception as error:
                failure, cause = f"it fails on {case}, which the source answers: {error}", error
            else:
                if (mismatch := self._first_mismatch(case, actual, outcome)) is None:
                    # Only the examples' answers are needed again, and a large model's would fill the memory.
                    is_needed = self.policy.reduction or case.origin is Origin.EXAMPLE
                    answered += [(case, actual)] if is_needed else []
                    continue
                failure = f"on {case}, {mismatch.detail}"
            if case.origin is not Origin.MISSING:
                return replace(outcome, failure=failure, case=case, cause=cause)
            outcome.missing = outcome.missing or failure
        try:
            outcome.outputs = tuple(self._figures(answered))
        except accuracy.TooFar as error:
            outcome.failure = str(error)
        return outcome

    def mismatches(self, case: Case, actual: Tensors, tally: Outcome | None = None) -> Iterator[Mismatch]:
        """The outputs of `actual` that are not the case's answer. What is compared is counted in `tally`."""
        tally = tally or Outcome()
        for answer in self._answers(case):
            name, got = answer.name, actual.get(answer.name)
            if name in self.unstable and got is not None and got.dtype == answer.array.dtype:
                continue
            misfit = answer.misfit(got)
            if found := Mismatch(name, misfit) if misfit else self._values(case, answer, actual[name], tally):
                yield found
            else:
                tally.counts[name] += answer.numbers.size

    def changes(self, case: Case, again: Tensors) -> list[Mismatch]:
        """How the source's second answer differs from its first, beyond the tolerance."""
        return list(Judge(self.policy, scales=self.scales).mismatches(case, again))

    def slack(self, case: Case) -> Tensors:
        """What rounding explains beyond the tolerance, to be kept for a time when the source is gone.

        Labels get the rounding of FP16, which is about that of a GPU's TF32.
        """
        step = max(own.step for own in (REDUCTIONS["fp16"], self.policy.reduction) if own)
        found = {}
        runs = functools.cache(lambda own: list(self._redrawn(case, _FEW_DRAWS, own)))
        for answer in self._answers(case):
            if (atol := self.policy.given(answer.name).atol) is not None:
                found[answer.name] = np.array(float(atol))
            elif answer.name not in self.unstable:
                drift = np.zeros(answer.numbers.shape)
                for own, chosen in ((0.0, answer.floats), (step, ~answer.floats)):
                    for moved in self._drifts(answer, runs(own) if chosen.any() else ()):
                        drift = np.where(chosen, np.fmax(drift, moved), drift)
                if (drift > self._allowed(answer)).any():
                    found[answer.name] = self._margin(answer) * drift
        return found

    def _answers(self, case: Case) -> Iterator[Answer]:
        for name, array in case.outputs.items():
            if not self.policy.is_ignored(name):
                yield answer_of(name, array, self.policy.kinds.get(name))

    def _bounds(self, answer: Answer) -> tuple[Array, Array]:
        """The rtol and atol of each value."""
        rtol = atol = np.array(0.0)
        if answer.float_type:
            default, underflow = self.policy.rounding(answer.name, answer.float_type)
            rtol = default * answer.floats
            atol = (default * _SCALES * answer.scales(self.scales) + underflow) * answer.floats
        given = self.policy.given(answer.name)
        return (
            rtol if given.rtol is None else np.array(given.rtol),
            atol if given.atol is None else np.array(given.atol),
        )

    def _allowed(self, answer: Answer) -> Array:
        rtol, atol = self._bounds(answer)
        return np.asarray(atol + rtol * np.nan_to_num(np.abs(answer.numbers), posinf=0.0))

    def _margin(self, answer: Answer) -> float:
        """How much further than in a few draws rounding may move a value. Short floats leave little room."""
        return 2 if coarsest([self.policy.precision, answer.float_type]) in ("FP16", "BF16") else 10

    def _values(self, case: Case, answer: Answer, actual: Array, tally: Outcome) -> Mismatch | None:
        name = answer.name
        if self.policy.reduction and self.policy.is_default(name):
            return None  # It is judged over all cases together.
        errors = answer.errors(actual)
        if not errors.any():
            return None
        allowed = self._allowed(answer)
        outside = ~(errors <= allowed)
        wrong = self._unexplained(case, answer, errors, outside, _MOST_DRAWS)
        if not wrong.any():
            tally.excused += Counter({name: int(np.sum(outside & answer.floats))})
            tally.tied += Counter({name: int(np.sum(outside & ~answer.floats))})
            return None
        worst = int(np.where(wrong, np.nan_to_num(errors, nan=np.inf), -1.0).argmax())
        detail = (
            f"output '{name}' of shape {list(answer.array.shape)} {answer.describe(worst, actual)}, with "
            f"{wrong.sum()} of {counted(wrong.size, 'value')} outside the tolerance"
        )
        if limit := np.broadcast_to(allowed, errors.shape).flat[worst]:
            detail += f", which is {limit:.2g} there"
        largest = _largest(np.abs(answer.numbers))
        is_float = np.broadcast_to(answer.floats, errors.shape).flat[worst]
        return Mismatch(name, detail, errors.flat[worst] / largest if is_float and largest else np.inf)

    def _unexplained(self, case: Case, answer: Answer, errors: Array, outside: Array, draws: int) -> Array:
        """Those of the values `outside` the tolerance at which the source does not depend on rounding."""
        wrong = np.asarray(outside & ~(errors <= case.slack.get(answer.name, 0.0)))
        if wrong.any() and self.policy.is_default(answer.name):
            step = self.policy.reduction.step if self.policy.reduction else 0.0
            for drift in self._drifts(answer, self._redrawn(case, draws, step)):
                wrong = np.asarray(wrong & ~(errors <= self._margin(answer) * drift))
                if not wrong.any():
                    break
        return wrong

    def _redrawn(self, case: Case, draws: int, least_step: float) -> Iterator[Tensors]:
        """The source's answer, and then its answers under other rounding."""
        if self.source is not None:
            yield from redrawn(self.source, self.rounded, case.inputs, draws, least_step)

    def _drifts(self, answer: Answer, runs: Iterable[Tensors]) -> Iterator[Array]:
        """How far each of the source's values has moved in each run after the first."""
        name, first = answer.name, None
        for run in runs:
            if first is None and name in run:
                first = answer_of(name, run[name], self.policy.kinds.get(name))
            elif first and first.numbers.shape == answer.numbers.shape and not first.misfit(run.get(name)):
                yield first.errors(run[name])

    def _first_mismatch(self, case: Case, actual: Tensors, tally: Outcome) -> Mismatch | None:
        """An output that turns out to be random is no mismatch, and was never really compared."""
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

    def _figures(self, answered: Sequence[tuple[Case, Tensors]]) -> Iterator[OutputParity]:
        pairs: dict[str, list[tuple[Case, Answer, Array]]] = {}
        for case, actual in answered:
            for answer in self._answers(case):
                if answer.name not in self.unstable:
                    pairs.setdefault(answer.name, []).append((case, answer, actual[answer.name]))
        for name, own in pairs.items():
            examples = [(answer, got) for case, answer, got in own if case.origin is Origin.EXAMPLE]
            found = [(answer.errors(got), *self._bounds(answer)) for answer, got in examples]
            largest, rtol, atol = (max(map(_largest, part)) for part in zip(*found, strict=True))
            figures = OutputParity(name, *(float(f"{x:.2g}") for x in (largest, rtol, atol)))
            if self.policy.reduction:
                given, defaults = self.policy.given(name), self.policy.reduction.limits
                figures = accuracy.measure(figures, [self._pair(*one) for one in own], given, defaults)
            yield figures

    def _pair(self, case: Case, answer: Answer, actual: Array) -> accuracy.Pair:
        if answer.array.dtype.kind != "O" and answer.float_type:
            return accuracy.Pair(str(case), answer.array, actual)
        errors = answer.errors(actual)
        outside = ~(errors <= self._allowed(answer))
        wrong = self._unexplained(case, answer, errors, outside, _FEW_DRAWS)
        return accuracy.Pair(str(case), answer.array, actual, by_element(answer, wrong))


def _largest(values: Array) -> float:
    return float(np.max(values, initial=0.0, where=np.isfinite(values)))
