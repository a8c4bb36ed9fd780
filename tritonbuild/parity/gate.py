"""The parity check of a build: what the source answers, and whether something built answers the same."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Run, counted
from tritonbuild.parity.evidence import blank_outputs
from tritonbuild.parity.judge import Judge, Mismatch, Outcome
from tritonbuild.parity.policy import Policy
from tritonbuild.parity.probes import Prober
from tritonbuild.parity.rounding import Rounded
from tritonbuild.parity.rows import Batching, decide_batching, largest_batch
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Check, OutputParity
from tritonbuild.repository.signature import BATCH


@dataclass(frozen=True)
class Source:
    """A model to compare with.

    Attributes:
        rounded: The same with other rounding inside, where its framework allows that.
        is_arbitrary: Whether it is code that may do anything with values unlike the examples'.
        may_be_random: Whether it may answer differently each time.
    """

    run: Run
    examples: Sequence[Tensors]
    axes: Axes
    kinds: Mapping[str, str | None]
    rounded: Rounded | None = None
    is_arbitrary: bool = False
    may_be_random: bool = False


@dataclass(frozen=True)
class Verdict:
    parity: Check
    outputs: tuple[OutputParity, ...]
    notes: list[str]
    warnings: list[str]


class Gate:
    """Holds the source's answers to the examples and the probes.

    Attributes:
        examples: The user's examples, with the source's answers.
        axes: The inputs' dynamic axes. The batch axis is among them only if the source takes other sizes.
        randomness: How the source's answer changes when it is asked twice.
    """

    def __init__(
        self, source: Source, policy: Policy, ranges: Mapping[str, tuple[float, float]], asked: int | None
    ) -> None:
        """`asked` is the user's max_batch_size."""
        self._asked = asked
        self.examples = [_answer(source.run, call, number) for number, call in enumerate(source.examples, 1)]
        first = self.examples[0]
        for number, example in enumerate(self.examples, 1):
            if list(example.outputs) != list(first.outputs):
                raise BuildError(
                    f"The model returns {', '.join(example.outputs)} for example {number}, but "
                    f"{', '.join(first.outputs)} for example 1. Its outputs must always be the same."
                )
        policy.check(first.outputs)
        self.judge = Judge(policy, source.run, source.rounded)
        self.judge.learn(self.examples)
        self.randomness: list[Mismatch] = self.judge.changes(first, source.run(first.inputs))
        if source.may_be_random:
            self.judge.may_be_random = True
            self.judge.unstable.update(change.output for change in self.randomness)
        self.axes = source.axes
        self.prober = Prober(source.run, self.examples, self.axes, ranges, source.kinds, source.is_arbitrary)
        if self.has_one_batch_size():
            own = self.axes.size(first.inputs, BATCH)
            if all(self.prober.batch(rows) is None for rows in (2, own + 1, 2 * own) if rows != own):
                self.axes = self.axes.without_batch()

    def has_one_batch_size(self) -> bool:
        """Whether the batch axis is dynamic, yet has the same size in all examples."""
        return BATCH in self.axes.names and len({self.axes.size(e.inputs, BATCH) for e in self.examples}) == 1

    def probes(self, axes: Axes) -> list[Case]:
        found = self.prober.all(axes, largest_batch(self.prober, self._asked))
        return [case for case in found if list(case.outputs) == list(self.examples[0].outputs)]

    def prove(self, built: Run, axes: Axes, probes: Sequence[Case]) -> Verdict:
        """Raise `Different` unless `built` gives the source's answers."""
        cases = [*self.examples, *probes]
        outcome = self.judge.compare(built, cases).require()
        detail = (
            f"{counted(len(self.examples), 'example')} and {counted(len(probes), 'probe')} match the source"
        )
        if self.prober.rejected:
            detail += f", which rejects {len(self.prober.rejected)} more"
        notes = [
            f"only one size along {label} was proven, since the source took no other"
            for label in axes.names
            if len({axes.size(case.inputs, label) for case in cases}) == 1
        ]
        notes += remarks(outcome, self.judge)
        blank = blank_outputs(probes) if probes and outcome.compared else []
        findings = [
            f"output '{name}' was empty or constant in every probe, so the probes are no evidence for it. Add "
            "examples for which it differs"
            for name in blank
        ]
        warnings = findings if len(blank) == len(self.examples[0].outputs) else []
        return Verdict(
            outcome.check("parity", detail),
            outcome.outputs,
            notes if warnings else notes + findings,
            warnings,
        )

    def batching(self, built: Run, axes: Axes, probes: Sequence[Case], by_default: bool) -> Batching:
        cases = [*self.examples, *probes]
        return decide_batching(built, self.prober, axes, self.judge, cases, self._asked, by_default)

    def answered_anyway(self, built: Run, axes: Axes, max_batch_size: int) -> list[Case]:
        """The probes that the source rejects and `built` answers, of those that a caller could send."""
        example = self.examples[0].inputs

        def can_be_sent(case: Case) -> bool:
            if max_batch_size and axes.size(case.inputs, BATCH) > max_batch_size:
                return False
            return all(
                label or size == own
                for name, array in case.inputs.items()
                for label, size, own in zip(axes.labels[name], array.shape, example[name].shape, strict=True)
            )

        return [case for case in self.prober.rejected.values() if can_be_sent(case) and _answers(built, case)]


def remarks(outcome: Outcome, judge: Judge) -> Iterator[str]:
    """What a comparison that passed left out or excused."""
    if outcome.missing:
        yield f"answers differ from the source's only where an input has missing values: {outcome.missing}"
    for name in sorted(judge.unstable):
        yield f"output '{name}' differs from call to call, so only its type was compared"
    for name, count in sorted(outcome.excused.items()):
        yield (
            f"output '{name}' is outside the tolerance in {counted(count, 'value')}, where the source's own answer "
            "moves as much when it is rounded differently"
        )
    for name, count in sorted(outcome.tied.items()):
        yield (
            f"where the source's values tie within rounding, output '{name}' may order them differently or round "
            f"the other way, as it did in {counted(count, 'value')}"
        )


def _answers(built: Run, case: Case) -> bool:
    try:
        built(case.inputs)
    except Exception:
        return False
    return True


def _answer(source: Run, inputs: Tensors, number: int) -> Case:
    try:
        return Case(f"example {number}", inputs, source(inputs))
    except TritonBuildError:
        raise
    except Exception as error:
        case = Case(f"example {number}", inputs, {})
        raise BuildError(
            f"The model itself fails on {case}: {describe(error)}. Examples need a batch axis first, and a "
            "list of examples is a list of calls."
        ) from error
