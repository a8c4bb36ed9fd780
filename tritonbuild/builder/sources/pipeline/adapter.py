"""Building a pipeline: each step as a model of its own, and an ensemble that wires them."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.builder.artifact import Artifact, Proof
from tritonbuild.builder.calls import check_examples, split_calls
from tritonbuild.builder.engines.python.describe import describe_inputs
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.ensemble import Link, ensemble_artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Checking, Conversion
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.builder.sources.pipeline.batching import batching_of, fitted
from tritonbuild.builder.sources.pipeline.members import Member, build_member, check_links, default_name
from tritonbuild.builder.sources.pipeline.steps import Pipeline
from tritonbuild.builder.sources.pipeline.wiring import Wire, Wiring, distinctly_named
from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Run
from tritonbuild.parity.gate import Gate, Source
from tritonbuild.parity.policy import Policy, coarsest
from tritonbuild.parity.precision import Precision
from tritonbuild.parity.rounding import Rounding
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import BATCH, Signature, TensorSpec

logger = logging.getLogger(__name__)


def is_pipeline(source: Any) -> bool:
    return isinstance(source, Pipeline)


class PipelineAdapter(Adapter):
    def __init__(self, source: Pipeline, adapter_for: Callable[[Any], Adapter]) -> None:
        super().__init__(source)
        self._adapter_for = adapter_for

    def build(self, job: Job) -> list[Artifact]:
        """The steps that had to be built, and last the ensemble."""
        return _join(self.source, *self._build_steps(job), job)

    def _build_steps(self, job: Job) -> tuple[list[Member], Wiring]:
        wiring = Wiring()
        if self.source.steps[0].inputs is not None:
            wiring.add(_described_inputs(job.checking))
        members: list[Member] = []
        for step, name in zip(self.source.steps, _step_names(self.source), strict=True):
            logger.info("Building step '%s'", name)
            try:
                member = build_member(step, name, wiring, job, self._adapter_for)
                if not wiring.wires:
                    specs = [spec for spec in member.signature.inputs if spec.name in member.examples[0]]
                    wiring.add([Wire(None, s, [call[s.name] for call in member.examples]) for s in specs])
                    member = replace(member, links={wire.spec.name: wire for wire in wiring.wires})
                check_links(member.links, member.signature)
            except BuildError as error:
                raise type(error)(f"In step '{name}': {error}") from error
            for wire in member.links.values():
                wire.taken = True
            wiring.add(
                [Wire(name, s, [own[s.name] for own in member.answers]) for s in member.signature.outputs]
            )
            members.append(member)
        return members, wiring


def _join(pipeline: Pipeline, members: list[Member], wiring: Wiring, job: Job) -> list[Artifact]:
    inputs = {wire.spec.name: wire for wire in wiring.wires if wire.step is None}
    outputs = _outputs(pipeline, wiring, inputs, members)
    batching = batching_of(members, job.serving.max_batch_size)
    members = [fitted(member, batching, job) for member in members]
    limit = batching.max_batch_size
    has_rows = bool(limit or batching.keeps_batch_axis)
    signature = Signature(
        _specs(inputs, has_rows), _specs(outputs, has_rows), limit, batching.keeps_batch_axis
    )

    def run(call: Tensors, rounding: Rounding | None = None) -> Tensors:
        values = {wire.path: call[name] for name, wire in inputs.items()}
        for member in members:
            own = {name: values[wire.path] for name, wire in member.links.items()}
            rounded = member.artifact.proof.judge.rounded if member.artifact else None
            if rounding:
                own = rounding.nudged(own)
            answer = rounded(own, rounding) if rounded and rounding else member.run(own)
            values.update((f"{member.step}.{name}", array) for name, array in answer.items())
        return {name: values[wire.path] for name, wire in outputs.items()}

    logger.info("Running the whole pipeline in Python")
    examples = [
        {name: wire.values[index] for name, wire in inputs.items()}
        for index in range(len(members[0].examples))
    ]
    axes, kinds = find_axes(examples, {}, signature.inputs), {s.name: s.kind for s in signature.inputs}
    source = Source(run, examples, axes, kinds, run, is_arbitrary=True, may_be_random=True)
    floats = coarsest(wire.spec.dtype for wire in wiring.wires)
    policy = Policy(job.checking.tolerance, floats, {spec.name: spec.kind for spec in signature.outputs})
    gate = Gate(source, policy, job.checking.ranges, 0)
    proof = _proof(run, gate, members, job.conversion, limit)
    steps = ", ".join(member.model for member in members)
    report = Report("Pipeline", "none", f"an ensemble of {steps}", batching.reason, (), ())
    links = _links(members, {wire.path: name for name, wire in outputs.items()})
    takes_parameters = any(member.takes_parameters for member in members)
    ensemble = ensemble_artifact(job, links, takes_parameters, signature, report, proof)
    return [*(own for member in members for own in (member.artifact, member.front) if own), ensemble]


def _proof(run: Run, gate: Gate, members: Sequence[Member], asked: Conversion, limit: int) -> Proof:
    """Triton's answers are judged by the coarsest precision among the steps."""
    built = [member.artifact for member in members if member.artifact]
    precision = max((artifact.precision for artifact in built), default=Precision.FP32)
    if asked.precision is not Precision.FP32 and precision is Precision.FP32:
        raise BuildError("`precision` is for networks, and this pipeline exports none with it.")
    if network_engine(asked).is_bounded and not any(artifact.is_bounded for artifact in built):
        raise BuildError("TensorRT is for networks, and this pipeline exports none with it.")
    if any(artifact.is_bounded and artifact.proof.needs_triton for artifact in built):
        probes = []  # They could lead a step outside its bounds.
    else:
        probes = gate.probes(gate.axes) if precision is Precision.FP32 else gate.prober.near(gate.axes, limit)
    gate.judge.learn(probes)
    return Proof(run, gate.judge.reduced(precision.reduction), gate.examples, probes)


def _specs(wires: Mapping[str, Wire], has_rows: bool) -> tuple[TensorSpec, ...]:
    leading = (BATCH,) if has_rows else ()
    return tuple(
        replace(wire.spec, name=name, labels=(*leading, *wire.spec.labels[len(leading) :]))
        for name, wire in wires.items()
    )


def _step_names(pipeline: Pipeline) -> list[str]:
    names = [step.name or default_name(step) for step in pipeline.steps]
    for step in pipeline.steps:
        if step.name and names.count(step.name) > 1:
            raise BuildError(f"Two steps are called '{step.name}'.")
    return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names, 1)]


def _described_inputs(checking: Checking) -> list[Wire]:
    """The pipeline's inputs from the examples alone, where the first step takes only some of them."""
    if not (calls := split_calls(checking.examples)):
        raise BuildError("The pipeline is proven by running it, so give it examples.")
    given = describe_inputs(calls)
    check_examples(given.examples)
    axes = find_axes(given.examples, checking.dynamic)
    return [
        Wire(None, axes.spec(s, given.examples[0]), [e[s.name] for e in given.examples])
        for s in given.side.specs
    ]


def _outputs(
    pipeline: Pipeline, wiring: Wiring, inputs: Mapping[str, Wire], members: Sequence[Member]
) -> dict[str, Wire]:
    if pipeline.outputs is None:
        outputs = distinctly_named([w for w in wiring.wires if w.step and not w.taken], list(inputs))
    else:
        outputs = wiring.named(pipeline.outputs, "The pipeline's `outputs`")
    for name, wire in outputs.items():
        if wire.step is None or name in inputs or list(outputs.values()).count(wire) > 1:
            raise BuildError(
                f"Output '{name}' must be a step's output, returned once, under a name that no input has."
            )
        wire.taken = True
    for name, wire in inputs.items():
        if not wire.taken:
            raise BuildError(f"No step takes the pipeline's input '{name}'.")
    for member in members:
        if not any(wire.taken for wire in wiring.wires if wire.step == member.step):
            raise BuildError(
                f"Nothing takes an output of step '{member.step}'. Return one, or drop the step."
            )
    return outputs


def _links(members: Sequence[Member], returned: Mapping[str, str]) -> Iterator[Link]:
    """`returned` is each output's name by its tensor's path."""
    used = {wire.path for member in members for wire in member.links.values()} | set(returned)
    for member in members:
        inputs = {name: returned.get(wire.path, wire.path) for name, wire in member.links.items()}
        paths = {spec.name: f"{member.step}.{spec.name}" for spec in member.signature.outputs}
        outputs = {name: returned.get(path, path) for name, path in paths.items() if path in used}
        yield Link(member.front.name if member.front else member.model, inputs, outputs)
