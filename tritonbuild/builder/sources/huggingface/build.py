"""Builds a Hugging Face model: the network, its pre- and postprocessing steps, and the ensemble of all three."""

import contextlib
import importlib
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.python import kinds
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.ensemble import Link, ensemble_artifact
from tritonbuild.builder.examples import match_examples, split_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface import tasks
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import Layout, choose_layout
from tritonbuild.builder.sources.huggingface.loading import loading
from tritonbuild.builder.sources.huggingface.steps import build_step, write_step
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tasks.table import TaskKind
from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter
from tritonbuild.builder.sources.pytorch.rounding import with_rounding_noise
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case, Origin, Run
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.parity_check import comparison_notes
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_LENGTH = "seq"
_USUAL_LENGTH = 128
# Minimum padded lengths. On a CPU the network skips padding, so a long minimum is cheap, and it gives nearly all
# texts the same shape.
_GPU_LENGTH, _CPU_LENGTH = 16, 128


class _TaskNetwork(ModuleAdapter):
    """A Hugging Face model's network. Its code is not the user's, so errors do not advise changing it."""

    is_from_hub = True


def build_task(snapshot: Snapshot, kind: TaskKind, job: Job) -> list[Artifact]:
    """Return the steps, followed by the ensemble, which is checked end to end."""
    logger.info("Loading %s for %s", snapshot.description, kind.name)
    module, _, function = kind.loader.partition(".")
    load = getattr(importlib.import_module(f"{tasks.__name__}.{module}"), function)
    with loading(snapshot):
        task: Task = load(snapshot)
    weights = sum(parameter.nbytes for parameter in task.network.parameters())
    serving = network_engine(job.conversion).placed(job.serving)
    layout = choose_layout(serving, job.hub.machine, weights, task.medium.is_heavy)
    rows, network_rows = task.medium.batch_limits(serving.max_batch_size, layout.on_gpu)
    unpadded = write_step(job.workspace.folder / "unpadded", task.before, 0)
    examples, probes = _cases(task, unpadded, job.checking.examples, rows)
    network = _build_network(task, [unpadded(case.inputs) for case in examples], network_rows, layout, job)
    members = _with_steps(network, task, rows, layout, job)

    def run(inputs: Tensors) -> Tensors:
        found = dict(inputs)
        for member in members:
            taken = {spec.name: found[spec.name] for spec in member.signature.inputs}
            found.update(member.expectation.source(taken))
        return {spec.name: found[spec.name] for spec in task.outputs}

    comparator = _comparator(task, examples, job.checking.tolerance, network.precision)
    logger.info("Comparing the ensemble's outputs with those of the Hugging Face library")
    try:
        outcome = comparator.compare(run, [*examples, *probes]).require()
    except ParityError as error:
        fix = 'To keep the full precision, use `tb.build(precision="fp32")`.'
        if network.precision is Precision.FP32:
            fix = (
                "If this difference is acceptable, allow it with `tb.Tolerance(rtol=..., atol=...)`. Otherwise, "
                "load the model in an `InferenceSpec` and build that."
            )
        raise ParityError(
            f"The ensemble built for {snapshot.description} does not match the Hugging Face library's outputs: "
            f"{error}. {fix}"
        ) from error
    edge_cases = ", ".join(case.about for case in probes)
    checks = [
        outcome.check(
            "parity",
            (
                f"the outputs match the Hugging Face library's on {len(examples)} examples and on these edge cases: "
                f"{edge_cases}"
            ),
        )
    ]
    checks += [check for check in network.report.checks if check.name != "parity"]
    report = Report(
        snapshot.description,
        network.report.exporter,
        f"{kind.name}: an ensemble of {', '.join(member.name for member in members)}",
        f"up to {rows} rows per request" if rows else "off; a request can have any number of rows",
        tuple(checks),
        outcome.outputs,
        (*task.notes, *task.medium.notes(), str(layout), *comparison_notes(outcome, comparator)),
        network.report.speed,
    )
    whole = job.changed(config=None, target=network.serving.target)
    signature = Signature(tuple(task.inputs), tuple(task.outputs), rows)
    expectation = Expectation(task.reference, comparator, examples, probes)
    ensemble = ensemble_artifact(whole, map(_link, members), True, signature, report, expectation)
    return [*members, replace(ensemble, tools=versions("transformers", "sentence-transformers"))]


def _build_network(task: Task, calls: list[Tensors], rows: int, layout: Layout, job: Job) -> Artifact:
    """Build the network like any other torch module, and then optimizes it for the serving machine."""
    engine = network_engine(job.conversion)
    own: dict[str, Any] = {"examples": calls, "instances": layout.groups, "max_batch_size": rows}
    if isinstance(task.medium, Text):
        longest = task.medium.max_length
        own["dynamic"] = {name: {1: _LENGTH} for name in calls[0]}
        if engine.is_bounded:
            own["bounds"] = {_LENGTH: (1, min(_USUAL_LENGTH, longest), longest), **job.conversion.bounds}
    step = job.step("network", takes_inputs=True, is_network=True, config=job.serving.config, **own)
    [network] = _TaskNetwork(task.network).build(replace(step, trusts_inputs=True))
    if not layout.on_gpu:
        network.config.parameters[engine.threads_key].string_value = str(layout.threads)
    return engine.fit_transformer(network, layout.on_gpu, isinstance(task.medium, Text))


def _with_steps(network: Artifact, task: Task, rows: int, layout: Layout, job: Job) -> list[Artifact]:
    min_length = (_GPU_LENGTH if layout.on_gpu else _CPU_LENGTH) if network.dynamic_batching else 0
    signature = Signature(tuple(task.inputs), network.signature.inputs, rows)
    before = build_step(task.before, job.step("preprocess"), signature, min_length, layout.helpers)
    if task.after is None:
        return [before, network]
    made = network.signature.outputs
    inputs = (*made, *(spec for spec in task.inputs if spec.name in task.after.takes))
    outputs = tuple(spec for spec in task.outputs if spec.name not in {own.name for own in made})
    signature = Signature(inputs, outputs, rows)
    after = build_step(task.after, job.step("postprocess"), signature, min_length, layout.helpers)
    return [before, network, after]


def _link(member: Artifact) -> Link:
    """Link a step into the ensemble. Each tensor has the same name in every step."""
    inputs, outputs = member.signature.inputs, member.signature.outputs
    return Link(member.name, {s.name: s.name for s in inputs}, {s.name: s.name for s in outputs})


def _cases(task: Task, before: Run, given: Any, rows: int) -> tuple[list[Case], list[Case]]:
    """Return the examples and the edge cases, with the library's outputs. Edge cases that it rejects are skipped."""
    calls = [[call] if kinds.is_image(call) else call for call in split_examples(given)]
    examples = []
    for number, call in enumerate(match_examples(calls or None, task.inputs) or task.examples, 1):
        try:
            before(call)
            examples.append(Case(f"example {number}", call, _quietly(task.reference, call)))
        except Exception as error:
            cause = error if isinstance(error, BadRequest) else describe(error)
            raise BuildError(
                f"The Hugging Face model fails on example {number}: {cause}. Fix that example, or leave out the "
                "argument `examples` to use built-in ones."
            ) from error
    probes = []
    for about, whole in task.edge_cases.items():
        call = {name: array[: rows or None] for name, array in whole.items()}
        with contextlib.suppress(Exception):
            probes.append(Case(about, call, _quietly(task.reference, call), Origin.RESAMPLED))
    return examples, probes


def _quietly(run: Run, call: Tensors) -> Tensors:
    with quiet_logging():
        return run(call)


def _comparator(task: Task, examples: list[Case], tolerance: Tolerances, precision: Precision) -> Comparator:
    policy = Policy(tolerance, "FP32", {s.name: s.kind for s in task.outputs}, precision.reduction)
    policy.check(examples[0].outputs)
    reference = partial(_quietly, task.reference)
    return Comparator(policy, reference, with_rounding_noise(reference))
