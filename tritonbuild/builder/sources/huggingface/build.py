"""Building a Hugging Face model: the network, the steps around it, and the ensemble that is proven as a whole."""

import contextlib
import importlib
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.python import kinds
from tritonbuild.builder.artifact import Artifact, Proof
from tritonbuild.builder.calls import match_calls, split_calls
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.ensemble import Link, ensemble_artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface import tasks
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import Layout, choose_layout
from tritonbuild.builder.sources.huggingface.loading import loading
from tritonbuild.builder.sources.huggingface.steps import build_step, write_step
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tasks.table import TaskKind
from tritonbuild.builder.sources.pytorch.adapter import ModuleAdapter
from tritonbuild.builder.sources.pytorch.rounding import with_other_rounding
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.noise import quiet_logging
from tritonbuild.parity.cases import Case, Origin, Run
from tritonbuild.parity.gate import remarks
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_LENGTH = "seq"
_USUAL_LENGTH = 128
# The least padded lengths. On a CPU the network skips its padding, so there nearly all texts can have one shape.
_GPU_LENGTH, _CPU_LENGTH = 16, 128


def build_task(snapshot: Snapshot, kind: TaskKind, job: Job) -> list[Artifact]:
    """The steps, and last the ensemble."""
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
            found.update(member.proof.source(taken))
        return {spec.name: found[spec.name] for spec in task.outputs}

    judge = _judge(task, examples, job.checking.tolerance, network.precision)
    logger.info("Comparing the whole with the library's own answers")
    try:
        outcome = judge.compare(run, [*examples, *probes]).require()
    except ParityError as error:
        raise ParityError(
            f"The ensemble for {snapshot.description} is not like the library: {error}."
        ) from error
    odd = ", ".join(case.about for case in probes)
    checks = [outcome.check("parity", f"{len(examples)} examples match the library, and so do {odd}")]
    checks += [check for check in network.report.checks if check.name != "parity"]
    report = Report(
        snapshot.description,
        network.report.exporter,
        f"{kind.name}: an ensemble of {', '.join(member.name for member in members)}",
        f"up to {rows} rows a request" if rows else "off; a request takes any number of rows",
        tuple(checks),
        outcome.outputs,
        (*task.notes, *task.medium.notes(), str(layout), *remarks(outcome, judge)),
        network.report.speed,
    )
    whole = job.changed(config=None, target=network.serving.target)
    signature = Signature(tuple(task.inputs), tuple(task.outputs), rows)
    proof = Proof(task.reference, judge, examples, probes)
    ensemble = ensemble_artifact(whole, map(_link, members), True, signature, report, proof)
    return [*members, replace(ensemble, tools=versions("transformers", "sentence-transformers"))]


def _build_network(task: Task, calls: list[Tensors], rows: int, layout: Layout, job: Job) -> Artifact:
    """Built as any other network, and then fitted to its machine."""
    engine = network_engine(job.conversion)
    own: dict[str, Any] = {"examples": calls, "instances": layout.groups, "max_batch_size": rows}
    if isinstance(task.medium, Text):
        longest = task.medium.max_length
        own["dynamic"] = {name: {1: _LENGTH} for name in calls[0]}
        if engine.is_bounded:
            own["bounds"] = {_LENGTH: (1, min(_USUAL_LENGTH, longest), longest), **job.conversion.bounds}
    step = job.step("network", takes_inputs=True, is_network=True, config=job.serving.config, **own)
    [network] = ModuleAdapter(task.network).build(replace(step, trusts_inputs=True))
    if not layout.on_gpu:
        network.config.parameters[engine.threads_key].string_value = str(layout.threads)
    return engine.fit_transformer(network, layout.on_gpu, isinstance(task.medium, Text))


def _with_steps(network: Artifact, task: Task, rows: int, layout: Layout, job: Job) -> list[Artifact]:
    least = (_GPU_LENGTH if layout.on_gpu else _CPU_LENGTH) if network.dynamic_batching else 0
    signature = Signature(tuple(task.inputs), network.signature.inputs, rows)
    before = build_step(task.before, job.step("preprocess"), signature, least, layout.helpers)
    if task.after is None:
        return [before, network]
    made = network.signature.outputs
    inputs = (*made, *(spec for spec in task.inputs if spec.name in task.after.takes))
    outputs = tuple(spec for spec in task.outputs if spec.name not in {own.name for own in made})
    signature = Signature(inputs, outputs, rows)
    after = build_step(task.after, job.step("postprocess"), signature, least, layout.helpers)
    return [before, network, after]


def _link(member: Artifact) -> Link:
    """Each tensor has one name throughout."""
    inputs, outputs = member.signature.inputs, member.signature.outputs
    return Link(member.name, {s.name: s.name for s in inputs}, {s.name: s.name for s in outputs})


def _cases(task: Task, before: Run, given: Any, rows: int) -> tuple[list[Case], list[Case]]:
    """The examples and the odd inputs, with the library's answers. One that it refuses is not valid input."""
    calls = [[call] if kinds.is_image(call) else call for call in split_calls(given)]
    examples = []
    for number, call in enumerate(match_calls(calls or None, task.inputs) or task.examples, 1):
        try:
            before(call)
            examples.append(Case(f"example {number}", call, _quietly(task.reference, call)))
        except Exception as error:
            cause = error if isinstance(error, BadRequest) else describe(error)
            raise BuildError(f"The model fails on example {number}: {cause}.") from error
    probes = []
    for about, whole in task.edges.items():
        call = {name: array[: rows or None] for name, array in whole.items()}
        with contextlib.suppress(Exception):
            probes.append(Case(about, call, _quietly(task.reference, call), Origin.RESAMPLED))
    return examples, probes


def _quietly(run: Run, call: Tensors) -> Tensors:
    with quiet_logging():
        return run(call)


def _judge(task: Task, examples: list[Case], tolerance: Tolerances, precision: Precision) -> Judge:
    policy = Policy(tolerance, "FP32", {s.name: s.kind for s in task.outputs}, precision.reduction)
    policy.check(examples[0].outputs)
    reference = partial(_quietly, task.reference)
    return Judge(policy, reference, with_other_rounding(reference))
