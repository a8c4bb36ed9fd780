"""Building a Hugging Face model: the network, the steps around it, and the ensemble that is proven as a whole."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.python import kinds
from tritonbuild._backends.tasks.answers import MAX_WINDOWS
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.calls import match_calls, split_calls
from tritonbuild.builder.settings import Options, step_options
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import Layout, choose_layout
from tritonbuild.builder.sources.huggingface.network import build_task_network
from tritonbuild.builder.sources.huggingface.steps import step_artifact, write_step
from tritonbuild.builder.sources.huggingface.tasks import answering, classifying, sentences
from tritonbuild.builder.sources.huggingface.tasks.base import Task, loading
from tritonbuild.builder.sources.pytorch.rounding import with_other_rounding
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.noise import quiet_logging
from tritonbuild.parity.cases import Case, Origin, Run
from tritonbuild.parity.gate import remarks
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy, reduction_of
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_LOADERS: dict[str, Callable[[Snapshot], Task]] = {
    "embedding": sentences.embedding,
    "reranking": sentences.reranking,
    "text-classification": classifying.text_classification,
    "token-classification": classifying.token_classification,
    "image-classification": classifying.image_classification,
    "question-answering": answering.question_answering,
}
_TEXT_ROWS, _IMAGE_ROWS = 64, 16
# The least padded lengths. On a CPU the network skips its padding, so there nearly all texts can have one shape.
_GPU_LENGTH, _CPU_LENGTH = 16, 128


def build_task(
    snapshot: Snapshot, name: str, options: Options, workspace: Path, stack: contextlib.ExitStack
) -> list[Artifact]:
    """The steps, and last the ensemble."""
    logger.info("Loading %s for %s", snapshot.description, name)
    with loading(snapshot):
        task = _LOADERS[name](snapshot)
    weights = sum(parameter.nbytes for parameter in task.network.parameters())
    layout = choose_layout(options, weights, heavy_input=task.tokenizer is None)
    rows, network_rows = _batch_limits(name, task, layout, options.max_batch_size)
    unpadded = write_step(workspace / "unpadded", {**task.before, "least_padded": 0}, task.tokenizer)
    examples, probes = _cases(task, unpadded, options, rows)
    calls = [unpadded(case.inputs) for case in examples]
    network, run_network = build_task_network(
        task, calls, network_rows, layout, options, workspace / "network", stack
    )

    least = (_GPU_LENGTH if layout.on_gpu else _CPU_LENGTH) if network.dynamic_batching else 0
    settings = [{**step, "least_padded": least} for step in (task.before, task.after) if step]
    folders = [workspace / part for part in ("preprocess", "postprocess")]
    before, *after = (write_step(f, own, task.tokenizer) for f, own in zip(folders, settings, strict=False))

    def run(inputs: Tensors) -> Tensors:
        found = {**inputs, **run_network(before(inputs))}
        found.update(after[0](found) if after else {})
        return {spec.name: found[spec.name] for spec in task.outputs}

    made = {spec.name for spec in network.signature.outputs}
    signatures = [
        Signature(tuple(task.inputs), network.signature.inputs, rows),
        Signature(
            (*network.signature.outputs, *(spec for spec in task.inputs if spec.name in task.after_takes)),
            tuple(spec for spec in task.outputs if spec.name not in made),
            rows,
        ),
    ]
    step_calls = [[case.inputs for case in examples], [{**examples[0].inputs, **network.examples[0].outputs}]]
    steps = [
        step_artifact(folder, own, step, signature, inputs, _helper_options(options, folder.name, layout))
        for folder, own, step, signature, inputs in zip(
            folders, settings, [before, *after], signatures, step_calls, strict=False
        )
    ]
    members = [steps[0], network, *steps[1:]]
    judge = _judge(task, examples, options, network.precision)
    logger.info("Comparing the whole with the library's own answers")
    try:
        outcome = judge.compare(run, [*examples, *probes]).require()
    except ParityError as error:
        raise ParityError(
            f"The ensemble for {snapshot.description} is not like the library: {error}."
        ) from error
    odd = ", ".join(case.about for case in probes)
    checks = [outcome.check("parity", f"{len(examples)} examples match the library, and so do {odd}")]
    checks += [check for check in network.report.checks if check.name in ("precision", "tensorrt")]
    report = Report(
        snapshot.description,
        network.report.exporter,
        f"{name}: an ensemble of {', '.join(member.options.name for member in members)}",
        f"up to {rows} rows a request" if rows else "off; a request takes any number of rows",
        tuple(checks),
        outcome.outputs,
        (*task.notes, *_limits(task), str(layout), *remarks(outcome, judge)),
        network.report.speed,
    )
    (workspace / "ensemble").mkdir()
    ensemble = Artifact(
        replace(options, warmup=False, config=None, target=network.options.target),
        workspace / "ensemble",
        Signature(tuple(task.inputs), tuple(task.outputs), rows),
        _ensemble(members),
        report,
        examples,
        judge,
        task.reference,
        probes,
        tools=versions("transformers", "sentence-transformers"),
        precision=network.precision,
    )
    return [*members, ensemble]


def _batch_limits(name: str, task: Task, layout: Layout, asked: int | None) -> tuple[int, int]:
    """The most rows in a request to the ensemble, and to the network."""
    if name == "question-answering":  # Its network's rows are windows, of which a pair has any number.
        if asked:
            raise BuildError(
                "Question answering takes any number of pairs a request, so leave max_batch_size out."
            )
        return 0, MAX_WINDOWS if layout.on_gpu else 0
    rows = asked if asked is not None else _TEXT_ROWS if task.tokenizer else _IMAGE_ROWS
    return rows, rows


def _cases(task: Task, before: Run, options: Options, rows: int) -> tuple[list[Case], list[Case]]:
    """The examples and the odd inputs, with the library's answers. One that it refuses is not valid input."""
    given = [[call] if kinds.is_image(call) else call for call in split_calls(options.examples)]
    examples = []
    for number, call in enumerate(match_calls(given or None, task.inputs) or task.examples, 1):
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


def _judge(task: Task, examples: list[Case], options: Options, precision: str) -> Judge:
    policy = Policy(
        options.tolerance, "FP32", {s.name: s.kind for s in task.outputs}, reduction_of(precision)
    )
    policy.check(examples[0].outputs)
    reference = partial(_quietly, task.reference)
    return Judge(policy, reference, with_other_rounding(reference))


def _helper_options(options: Options, step: str, layout: Layout) -> Options:
    own: dict[str, Any] = {"device": "cpu", "instances": layout.helpers}
    return step_options(options, step, own, False, False)


def _limits(task: Task) -> list[str]:
    length = task.before.get("max_length")
    if "stride" in task.before:
        return [
            f"a long context is read in windows of {length} tokens that overlap by {task.before['stride']}"
        ]
    return [f"a text is cut at {length} tokens"] if length else []


def _ensemble(members: Sequence[Artifact]) -> ModelConfig:
    """Each tensor has one name throughout."""
    config = configs.parse('platform: "ensemble"')
    for member in members:
        step = config.ensemble_scheduling.step.add(model_name=member.options.name, model_version=-1)
        step.input_map.update({spec.name: spec.name for spec in member.signature.inputs})
        step.output_map.update({spec.name: spec.name for spec in member.signature.outputs})
    config.parameters[configs.PARAMETERS_KEY].string_value = "json"
    return config
