"""The parity check of a build: records the source model's outputs, and compares the built model with them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Run, counted
from tritonbuild.parity.comparator import Comparator, Mismatch, Outcome
from tritonbuild.parity.evidence import blank_outputs
from tritonbuild.parity.policy import Policy
from tritonbuild.parity.probes import Prober
from tritonbuild.parity.rounding import Rounded
from tritonbuild.parity.rows import Batching, decide_batching, largest_batch
from tritonbuild.repository.dtypes import Tensors, dtype_name
from tritonbuild.repository.report import Check, OutputParity
from tritonbuild.repository.signature import BATCH


@dataclass(frozen=True)
class Source:
    """The source model that a built model is compared with.

    Attributes:
        rounded: Runs the model with its internal operations rounded differently, if its framework allows that.
        is_arbitrary: Whether it is arbitrary code, which may do anything with values unlike those in the examples.
        may_be_random: Whether it is allowed to return different outputs for the same input.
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


class ParityCheck:
    """Runs the source model on the examples and probes, and checks built models against its outputs.

    Attributes:
        examples: The user's examples, with the source model's outputs.
        axes: The inputs' dynamic axes. They include the batch axis only if the source model accepts more than one
            batch size.
        randomness: The differences between two runs of the source model on the first example.
    """

    def __init__(
        self, source: Source, policy: Policy, ranges: Mapping[str, tuple[float, float]], asked: int | None
    ) -> None:
        """`asked` is the `max_batch_size` that the user requested, or None."""
        self._asked = asked
        self.examples = [
            _run_example(source.run, request, number) for number, request in enumerate(source.examples, 1)
        ]
        first = self.examples[0]
        for number, example in enumerate(self.examples, 1):
            if list(example.outputs) != list(first.outputs):
                raise BuildError(
                    f"The model returns the outputs {list(example.outputs)} for example {number}, but "
                    f"{list(first.outputs)} for example 1. Change the model so that it returns the same outputs, "
                    "in the same order, for every input."
                )
        policy.check(first.outputs)
        self.comparator = Comparator(policy, source.run, source.rounded)
        self.comparator.learn(self.examples)
        self.randomness: list[Mismatch] = self.comparator.changes(first, source.run(first.inputs))
        if source.may_be_random:
            self.comparator.may_be_random = True
            self.comparator.unstable.update(change.output for change in self.randomness)
        self.axes = source.axes
        self.prober = Prober(source.run, self.examples, self.axes, ranges, source.kinds, source.is_arbitrary)
        if self.has_one_batch_size():
            own = self.axes.size(first.inputs, BATCH)
            if all(self.prober.batch(rows) is None for rows in (2, own + 1, 2 * own) if rows != own):
                self.axes = self.axes.without_batch()

    def has_one_batch_size(self) -> bool:
        """Return whether the batch axis is dynamic but has the same size in all examples."""
        return BATCH in self.axes.names and len({self.axes.size(e.inputs, BATCH) for e in self.examples}) == 1

    def probes(self, axes: Axes) -> list[Case]:
        found = self.prober.all(axes, largest_batch(self.prober, self._asked))
        return [case for case in found if list(case.outputs) == list(self.examples[0].outputs)]

    def verify(self, built: Run, axes: Axes, probes: Sequence[Case]) -> Verdict:
        """Compare `built` with the source model on the examples and probes. Raises `ComparisonFailed` on a mismatch."""
        cases = [*self.examples, *probes]
        outcome = self.comparator.compare(built, cases).require()
        detail = (
            f"the outputs match the source model on {counted(len(self.examples), 'example')} and "
            f"{counted(len(probes), 'generated test input')}"
        )
        if self.prober.rejected:
            detail += f"; skipped {len(self.prober.rejected)} more that the source model does not accept"
        notes = [
            f"the dynamic axis '{label}' was checked at only one size, because the source model accepted no "
            "other size that was tried"
            for label in axes.names
            if len({axes.size(case.inputs, label) for case in cases}) == 1
        ]
        notes += comparison_notes(outcome, self.comparator)
        blank = blank_outputs(probes) if probes and outcome.compared else []
        findings = [
            f"output '{name}' was empty or constant for every generated test input, so those inputs cannot show "
            "whether it is correct. Add examples that produce different values for this output"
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
        return decide_batching(built, self.prober, axes, self.comparator, cases, self._asked, by_default)

    def accepted_invalid_probes(self, built: Run, axes: Axes, max_batch_size: int) -> list[Case]:
        """Return the probes that the source model rejects but `built` accepts.

        Probes that Triton would reject because of their shape are left out.
        """
        example = self.examples[0].inputs

        def can_be_sent(case: Case) -> bool:
            if max_batch_size and axes.size(case.inputs, BATCH) > max_batch_size:
                return False
            return all(
                label or size == own
                for name, array in case.inputs.items()
                for label, size, own in zip(axes.labels[name], array.shape, example[name].shape, strict=True)
            )

        return [
            case
            for case in self.prober.rejected.values()
            if can_be_sent(case) and _runs_without_error(built, case)
        ]


def comparison_notes(outcome: Outcome, comparator: Comparator) -> Iterator[str]:
    """Yield report notes on what a successful comparison skipped or allowed as a rounding difference."""
    if outcome.missing:
        yield (
            "the outputs differ from the source model only for inputs with missing values, which does not fail "
            f"the check. The first difference: {outcome.missing}"
        )
    for name in sorted(comparator.unstable):
        yield f"output '{name}' changes between runs on the same input, so only its data type was compared"
    for name, count in sorted(outcome.rounded_floats.items()):
        yield (
            f"output '{name}' is outside the tolerance in {counted(count, 'value')}. This was allowed as a rounding "
            "difference, because the source model's own result changes by a similar amount when it is rounded "
            "differently"
        )
    for name, count in sorted(outcome.tied.items()):
        yield (
            f"output '{name}' differs from the source model in {counted(count, 'value')}. This was allowed as a "
            "rounding difference, because the source model's values are nearly tied there, so a runtime may order "
            "them differently or round them the other way"
        )


def _runs_without_error(built: Run, case: Case) -> bool:
    try:
        built(case.inputs)
    except Exception:
        return False
    return True


def _run_example(source: Run, inputs: Tensors, number: int) -> Case:
    try:
        return Case(f"example {number}", inputs, source(inputs))
    except TritonBuildError:
        raise
    except Exception as error:
        case = Case(f"example {number}", inputs, {})
        types = ", ".join(f"{name} is {dtype_name(array.dtype)}" for name, array in inputs.items())
        raise BuildError(
            f"The source model raised an error for {case}: {describe(error)}. Check the example's types ({types}) "
            "and shapes. In JSON or a list, 1 is an integer and 1.0 is a float. The first axis of each input must "
            "be the batch axis, and each item in a list of examples is a separate request."
        ) from error
