"""The parity gate as a whole: what the source answers, and whether something built answers the same."""

from collections.abc import Sequence
from dataclasses import dataclass

from tritonbuild.builder.axes import Axes, find_axes
from tritonbuild.builder.calls import check_examples
from tritonbuild.builder.options import Options
from tritonbuild.builder.proof.compare import Comparer, Difference
from tritonbuild.builder.proof.parity import Judge
from tritonbuild.builder.proof.probes import Case, Prober, Run
from tritonbuild.builder.proof.rows import Batching, decide_batching, largest_batch
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Check, OutputParity
from tritonbuild.repository.signature import BATCH, TensorSpec


@dataclass(frozen=True)
class Verdict:
    parity: Check
    outputs: tuple[OutputParity, ...]
    notes: list[str]


class Gate:
    """Holds the source's answers to the examples and the probes.

    Attributes:
        examples: The user's examples, with the source's answers.
        axes: The inputs' dynamic axes. The batch axis is among them only if the source takes other sizes.
    """

    def __init__(
        self,
        source: Run,
        inputs: Sequence[Tensors],
        options: Options,
        precision: str,
        declared: Sequence[TensorSpec] | None = None,
        specs: tuple[Sequence[TensorSpec], Sequence[TensorSpec]] = ((), ()),
        arbitrary: bool = False,
        free: Sequence[TensorSpec] = (),
    ) -> None:
        """`declared` are the inputs of a source that fixes their shapes itself. `specs` give the kinds of the
        inputs and of the outputs. `arbitrary` code gets only probes with values like the examples'. `free` is
        as for `find_axes`.
        """
        input_kinds, output_kinds = ({spec.name: spec.kind for spec in side} for side in specs)
        check_examples(inputs)
        self._source = source
        self._asked = options.max_batch_size
        self.examples = [_answer(source, call, number) for number, call in enumerate(inputs, 1)]
        for number, example in enumerate(self.examples, 1):
            if list(example.outputs) != list(self.examples[0].outputs):
                raise BuildError(
                    f"The model returns {', '.join(example.outputs)} for example {number}, but "
                    f"{', '.join(self.examples[0].outputs)} for example 1. Its outputs must always be the same."
                )
        self.judge = Judge(
            Comparer(options.tolerance, [e.outputs for e in self.examples], precision, output_kinds), source
        )
        self.axes = find_axes(inputs, options.dynamic, declared, free)
        self.prober = Prober(source, self.examples, self.axes, options.ranges, input_kinds, arbitrary)
        if self.has_one_batch_size():
            own = self.axes.size(inputs[0], BATCH)
            if all(self.prober.batch(rows) is None for rows in (2, own + 1, 2 * own) if rows != own):
                self.axes = self.axes.without_batch()

    def has_one_batch_size(self) -> bool:
        """Whether the batch axis is dynamic, yet has the same size in all examples."""
        return BATCH in self.axes.names and len({self.axes.size(e.inputs, BATCH) for e in self.examples}) == 1

    def accepts(self, inputs: Tensors) -> bool:
        return self.prober.answer("a sample", inputs) is not None

    def randomness(self) -> list[Difference]:
        """How the source's answer changes when it is asked twice."""
        first = self.examples[0]
        return [
            d for d in self.judge.comparer.differences(first.outputs, self._source(first.inputs)) if d.outside
        ]

    def probes(self, axes: Axes) -> list[Case]:
        found = self.prober.all(axes, largest_batch(self.prober, self._asked))
        return [case for case in found if list(case.outputs) == list(self.examples[0].outputs)]

    def prove(self, built: Run, axes: Axes, probes: Sequence[Case]) -> Verdict:
        """Raise `ParityError` unless `built` gives the source's answers."""
        self.judge.excused.clear()
        self.judge.tied.clear()
        outputs = self.judge.prove(built, self.examples, probes)
        detail = (
            f"{_count(len(self.examples), 'example')} and {_count(len(probes), 'probe')} match the source"
        )
        if self.prober.rejected:
            detail += f", which rejects {self.prober.rejected} more"
        notes = []
        for label in axes.names:
            if len({axes.size(case.inputs, label) for case in (*self.examples, *probes)}) == 1:
                notes.append(f"only one size along {label} was proven, since the source took no other")
        for name in sorted(self.judge.unstable):
            notes.append(f"output '{name}' differs from call to call, so only its type was compared")
        for name in sorted(self.judge.tied):
            notes.append(
                f"where scores are equal, output '{name}' may order them differently from the source"
            )
        if self.judge.excused:
            notes.append(
                f"in {_count(len(self.judge.excused), 'case')} the error passed the tolerance, but the source's "
                "own answer moves as much when its input is rounded differently"
            )
        return Verdict(
            Check("parity", "passed", detail)
            if outputs
            else Check("parity", "skipped", "no output could be compared"),
            outputs,
            notes,
        )

    def batching(self, built: Run, axes: Axes, probes: Sequence[Case]) -> Batching:
        return decide_batching(built, self.prober, axes, self.judge, [*self.examples, *probes], self._asked)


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


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
