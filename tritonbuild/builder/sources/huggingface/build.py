"""Builds a Hugging Face model: its network, and the Python steps around it, which are checked as a whole."""

import contextlib
import importlib
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from tritonbuild._backends.python import kinds
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.examples import match_examples, split_examples
from tritonbuild.builder.fitting import Samples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface import tasks
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import choose_layout
from tritonbuild.builder.sources.huggingface.loading import loading, trying_example
from tritonbuild.builder.sources.huggingface.network import build_network
from tritonbuild.builder.sources.huggingface.tasks.base import Task, Text
from tritonbuild.builder.sources.huggingface.tasks.table import TaskKind
from tritonbuild.builder.sources.huggingface.wiring import Driven, Ensemble, Wired, Wiring
from tritonbuild.builder.sources.pytorch.rounding import with_rounding_noise
from tritonbuild.errors import ParityError
from tritonbuild.host.imports import versions
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case, Origin, Run, counted
from tritonbuild.parity.comparator import Comparator, Outcome
from tritonbuild.parity.parity_check import comparison_notes
from tritonbuild.parity.policy import Policy, Tolerances
from tritonbuild.parity.precision import AUTO_NOTE, Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report

logger = logging.getLogger(__name__)


def build_task(snapshot: Snapshot, kind: TaskKind, job: Job) -> list[Artifact]:
    """Return the parts, followed by the model that callers use, which is checked end to end."""
    logger.info("Loading %s for %s", snapshot.description, kind.name)
    module, _, function = kind.loader.partition(".")
    load = getattr(importlib.import_module(f"{tasks.__name__}.{module}"), function)
    with loading(snapshot):
        task: Task = load(snapshot)
    return _build(task, snapshot, kind, job)


def _build(task: Task, snapshot: Snapshot, kind: TaskKind, job: Job) -> list[Artifact]:
    weights = sum(parameter.nbytes for parameter in task.network.parameters())
    serving = network_engine(job.conversion).placed(job.serving)
    layout = choose_layout(serving, job.hub.machine, weights, task.medium.is_heavy)
    rows, network_rows = task.medium.batch_limits(serving.max_batch_size, layout.on_gpu)
    wiring = (Driven if task.before.calls_network else Ensemble)(task, job, layout, rows)
    examples, probes = _cases(task, wiring, job.checking.examples, rows)
    calls = [
        task.medium.for_export(inputs) for case in examples for inputs in wiring.network_inputs(case.inputs)
    ]
    is_text = isinstance(task.medium, Text)
    network = build_network(
        task.network,
        calls,
        task.medium.axes(),
        layout,
        job,
        is_text,
        partial(_network_samples, task, wiring),
        takes_inputs=True,
        max_batch_size=network_rows,
    )
    wired = wiring.around(network.reporting(warnings=()))  # The model that callers use has them instead.
    comparator = _comparator(task, task.parameters, job.checking.tolerance, network.precision)
    comparator.policy.check(examples[0].outputs)
    # The accuracy of a reduced precision cannot be measured on one example.
    others = task.other_parameters if network.precision is Precision.FP32 else ()
    logger.info("Comparing the model's outputs with those of the Hugging Face library")
    try:
        outcome = comparator.compare(partial(wired.run, task.parameters), [*examples, *probes]).require()
        for parameters in others:
            outcome.counts += _compare_with(
                parameters, task, wired, examples[0], job.checking.tolerance
            ).counts
    except ParityError as error:
        fix = 'To keep the full precision, use `tb.build(precision="fp32")`.'
        if network.precision is Precision.FP32:
            fix = (
                "If this difference is acceptable, allow it with `tb.Tolerance(rtol=..., atol=...)`. Otherwise, "
                "load the model in an `InferenceSpec` and build that."
            )
        elif job.conversion.is_auto:
            workspace = replace(job.workspace, folder=job.workspace.folder / "fp32")
            *parts, whole = _build(
                task, snapshot, kind, replace(job.changed(precision="fp32"), workspace=workspace)
            )
            return [
                *parts,
                whole.with_notes(f"{AUTO_NOTE}FP32 was kept, because with a faster precision, {error}"),
            ]
        raise ParityError(
            f"The model built for {snapshot.description} does not match the Hugging Face library's outputs: "
            f"{error}. {fix}"
        ) from error
    edge_cases = ", ".join(case.about for case in probes)
    edge_cases += "".join(f", the parameters {json.dumps(own, ensure_ascii=False)}" for own in others)
    checks = [
        outcome.check(
            "parity",
            (
                f"the outputs match the Hugging Face library's on {counted(len(examples), 'example')} and on these "
                f"edge cases: {edge_cases}"
            ),
        )
    ]
    checks += [check for check in network.report.checks if check.name != "parity"]
    report = Report(
        snapshot.description,
        network.report.exporter,
        f"{kind.name}: {wired.description}",
        f"up to {rows} rows per request" if rows else "off; a request can have any number of rows",
        tuple(checks),
        outcome.outputs,
        (
            *task.notes,
            *task.medium.notes(),
            str(layout),
            *comparison_notes(outcome, comparator),
            *_precision_notes(network, job),
        ),
        network.report.speed,
        network.report.warnings,
    )
    expectation = Expectation(_reference(task, task.parameters), comparator, examples, probes)
    *parts, whole = wired.finish(report, expectation)
    return [
        *parts,
        replace(whole, tools={**whole.tools, **versions("transformers", "sentence-transformers")}),
    ]


def _network_samples(task: Task, wiring: Wiring) -> Samples:
    """Convert the task's samples to the inputs that its network gets for them."""
    samples = task.samples()
    calibration, held_out = (
        [call for request in part for call in wiring.network_inputs(request)]
        for part in (samples.calibration, samples.held_out)
    )
    return samples._replace(calibration=calibration, held_out=held_out)


def _precision_notes(network: Artifact, job: Job) -> list[str]:
    asked = job.conversion
    if asked.precision is Precision.FP32 and not (
        asked.is_auto or asked.to_float32 or asked.format or asked.accelerator
    ):
        return [
            'this is FP32. To get the fastest precision that keeps its quality, use `tb.build(precision="auto")`'
        ]
    return [note for note in network.report.notes if note.startswith(AUTO_NOTE)]


def _cases(task: Task, wiring: Wiring, given: Any, rows: int) -> tuple[list[Case], list[Case]]:
    """Return the examples and the edge cases, with the library's outputs. Edge cases that it rejects are skipped."""
    calls = [[call] if kinds.is_image(call) else call for call in split_examples(given)]
    reference, examples = _reference(task, task.parameters), []
    for number, call in enumerate(match_examples(calls or None, task.inputs) or task.examples, 1):
        with trying_example(number):
            wiring.network_inputs(call)
            examples.append(Case(f"example {number}", call, reference(call)))
    probes = []
    for about, whole in task.edge_cases.items():
        call = {name: array[: rows or None] for name, array in whole.items()}
        with contextlib.suppress(Exception):
            probes.append(Case(about, call, reference(call), Origin.RESAMPLED))
    return examples, probes


def _compare_with(
    parameters: Mapping[str, Any], task: Task, wired: Wired, example: Case, tolerance: Tolerances
) -> Outcome:
    about = f"{example.about} with the parameters {json.dumps(parameters, ensure_ascii=False)}"
    case = Case(about, example.inputs, _reference(task, parameters)(example.inputs))
    comparator = _comparator(task, parameters, tolerance, Precision.FP32)
    return comparator.compare(partial(wired.run, parameters), [case]).require()


def _reference(task: Task, parameters: Mapping[str, Any]) -> Run:
    def quietly(call: Tensors) -> Tensors:
        with quiet_logging():
            return task.reference(call, **parameters)

    return quietly


def _comparator(
    task: Task, parameters: Mapping[str, Any], tolerance: Tolerances, precision: Precision
) -> Comparator:
    policy = Policy(tolerance, "FP32", {s.name: s.kind for s in task.outputs}, precision.reduction)
    reference = _reference(task, parameters)
    return Comparator(policy, reference, with_rounding_noise(reference))
