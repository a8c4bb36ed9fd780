"""Builds a pipeline: each step as a separate model, and an ensemble that connects them."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.engines.python.describe import describe_inputs
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.ensemble import Link, ensemble_artifact
from tritonbuild.builder.examples import check_examples, split_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Checking, Conversion
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.builder.sources.pipeline.batching import batching_of, fitted
from tritonbuild.builder.sources.pipeline.members import Member, build_member, check_links, default_name
from tritonbuild.builder.sources.pipeline.steps import Pipeline
from tritonbuild.builder.sources.pipeline.wiring import Wire, Wiring, distinctly_named
from tritonbuild.errors import BuildError, NotApplicable
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Run
from tritonbuild.parity.parity_check import ParityCheck, Source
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
        """Return the steps that had to be built, followed by the ensemble."""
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
                error.args = (f"In step '{name}': {error}",)
                raise
            for wire in member.links.values():
                wire.taken = True
            wiring.add(
                [
                    Wire(name, s, [own[s.name] for own in member.example_outputs])
                    for s in member.signature.outputs
                ]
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
            rounded = member.artifact.expectation.comparator.rounded if member.artifact else None
            if rounding:
                own = rounding.nudged(own)
            results = rounded(own, rounding) if rounded and rounding else member.run(own)
            values.update((f"{member.step}.{name}", array) for name, array in results.items())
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
    parity_check = ParityCheck(source, policy, job.checking.ranges, 0)
    expectation = _expectation(run, parity_check, members, job.conversion, limit)
    steps = ", ".join(member.model for member in members)
    report = Report("Pipeline", "none", f"an ensemble of {steps}", batching.reason, (), ())
    links = _links(members, {wire.path: name for name, wire in outputs.items()})
    takes_parameters = any(member.takes_parameters for member in members)
    ensemble = ensemble_artifact(job, links, takes_parameters, signature, report, expectation)
    return [*(own for member in members for own in (member.artifact, member.splitter) if own), ensemble]


def _expectation(
    run: Run, parity_check: ParityCheck, members: Sequence[Member], asked: Conversion, limit: int
) -> Expectation:
    """The cases for the load check. Triton's outputs are compared at the lowest precision among the steps."""
    built = [member.artifact for member in members if member.artifact]
    precision = max((artifact.precision for artifact in built), default=Precision.FP32)
    if asked.precision is not Precision.FP32 and precision is Precision.FP32:
        raise NotApplicable(
            f"The argument `precision` is '{asked.precision.value}', but it applies only to exported networks, "
            "and no step of this pipeline is exported with it. Leave it out.",
            "precision",
        )
    if network_engine(asked).is_bounded and not any(artifact.is_bounded for artifact in built):
        argument = "accelerator" if asked.accelerator else "format"
        raise NotApplicable(
            "TensorRT applies only to exported networks, and no step of this pipeline is built with it. Leave "
            f"out the argument `{argument}`.",
            argument,
        )
    if any(artifact.is_bounded and artifact.expectation.needs_triton for artifact in built):
        probes = []  # Probes could give a step an input that is outside its TensorRT bounds.
    else:
        probes = (
            parity_check.probes(parity_check.axes)
            if precision is Precision.FP32
            else parity_check.prober.near(parity_check.axes, limit)
        )
    parity_check.comparator.learn(probes)
    return Expectation(
        run, parity_check.comparator.reduced(precision.reduction), parity_check.examples, probes
    )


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
            raise BuildError(
                f"Two steps of the pipeline are named '{step.name}'. Give each a different name with "
                "`tb.Step(name=...)`."
            )
    return [name if names.count(name) == 1 else f"{name}_{number}" for number, name in enumerate(names, 1)]


def _described_inputs(checking: Checking) -> list[Wire]:
    """Infer the pipeline's inputs from the examples alone, for a first step that may use only some of them."""
    if not (calls := split_examples(checking.examples)):
        raise BuildError(
            "tritonbuild has to run the pipeline to check it, but no examples were given. Provide at least one "
            "with `tb.build(examples=...)`."
        )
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
        outputs = wiring.named(pipeline.outputs, "`tb.Pipeline(outputs=...)`")
    for name, wire in outputs.items():
        if wire.step is None or name in inputs or list(outputs.values()).count(wire) > 1:
            raise BuildError(
                f"The pipeline cannot return '{wire.path}' as output '{name}'. Each output must come from a step, "
                "be listed only once, and have a name that no pipeline input has. Change it in "
                "`tb.Pipeline(outputs=...)`."
            )
        wire.taken = True
    for name, wire in inputs.items():
        if not wire.taken:
            raise BuildError(
                f"No step uses the pipeline's input '{name}'. Remove it from the examples, or connect it to a "
                "step with `tb.Step(inputs=...)`."
            )
    for member in members:
        if not any(wire.taken for wire in wiring.wires if wire.step == member.step):
            raise BuildError(
                f"The outputs of step '{member.step}' are not used. Return one with `tb.Pipeline(outputs=...)`, "
                "or remove the step."
            )
    return outputs


def _links(members: Sequence[Member], returned: Mapping[str, str]) -> Iterator[Link]:
    """Yield the ensemble's steps. `returned` maps the path of each returned tensor to its output name."""
    used = {wire.path for member in members for wire in member.links.values()} | set(returned)
    for member in members:
        inputs = {name: returned.get(wire.path, wire.path) for name, wire in member.links.items()}
        paths = {spec.name: f"{member.step}.{spec.name}" for spec in member.signature.outputs}
        outputs = {name: returned.get(path, path) for name, path in paths.items() if path in used}
        yield Link(member.splitter.name if member.splitter else member.model, inputs, outputs)
