"""Builds a text generation model: the engine's streaming model, and a non-streaming wrapper with the user's name."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import transformers

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.common.parameters import CHAT_KEY
from tritonbuild._backends.generation import preparing
from tritonbuild._backends.generation.generator import Generator
from tritonbuild.builder.artifact import Artifact, Expectation
from tritonbuild.builder.bundle.runtime import add_wheels, copy_step_runtime
from tritonbuild.builder.engines.base import GenerationEngine, LanguageModel
from tritonbuild.builder.engines.table import generation_engines
from tritonbuild.builder.engines.transformers import Transformers
from tritonbuild.builder.ensemble import python_config, with_wrapper
from tritonbuild.builder.examples import match_examples, split_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.chat_parity import checked_chat
from tritonbuild.builder.sources.huggingface.generation_parity import (
    PROMPTS,
    Reference,
    check_tokens,
    load_reference,
)
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import choose_layout
from tritonbuild.builder.sources.huggingface.loading import loading
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, tensor
from tritonbuild.checks.parallelism import attention_heads, check_heads
from tritonbuild.client.conversations import Conversation, has_conversations, is_conversation
from tritonbuild.errors import BuildError, NotApplicable, ParityError
from tritonbuild.host.files import folder_size, human_size, remove_tree
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.quiet import quiet_logging
from tritonbuild.parity.cases import Case
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.policy import Policy, Tolerance
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Check, Report
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_ROWS = 32
# This delay lets requests that arrive at nearly the same time share a batch, which costs little more than one
# request.
_QUEUE_DELAY_US = 3000
_OUTPUT = "generated_text"
_INPUTS = (tensor("text", "text"),)
_OUTPUTS = (
    tensor(_OUTPUT, "text"),
    *(replace(tensor(name, "json"), optional=True) for name in ("logprobs", "details")),
)


@dataclass(frozen=True)
class _Prepared:
    """A model converted for an engine. `reference` is None if that engine cannot run during the build."""

    engine: GenerationEngine
    reason: str
    settings: dict[str, Any]
    check: Check
    reference: Reference | None


def build_generation(snapshot: Snapshot, job: Job) -> list[Artifact]:
    """Return the models that the non-streaming wrapper model calls, followed by the wrapper."""
    if job.conversion.format not in (None, "python") or job.conversion.accelerator:
        argument = "accelerator" if job.conversion.accelerator else "format"
        raise NotApplicable(
            f"The argument `{argument}` does not apply to {snapshot.description}, because a text generation model "
            "runs in a generation engine. Leave it out. To choose the engine, use `tb.build(engine=...)`.",
            argument,
        )
    with loading(snapshot):
        config = transformers.AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
    files = [*snapshot.folder.glob("*.safetensors"), *snapshot.folder.glob("*.bin")]
    size = sum(file.stat().st_size for file in files)
    layout = choose_layout(job.serving, job.hub.machine, size, heavy_input=False)
    model = LanguageModel(
        snapshot.folder,
        snapshot.on_hub,
        config,
        size,
        layout.on_gpu,
        job.hub.tensor_parallel or 1,
        job.hub.engine_args or {},
    )
    check_heads(attention_heads(config.to_dict()), model.gpus, BuildError)
    prompts, conversations = _examples(job)
    folder, wrapper_folder = job.workspace.folder / "stream", job.workspace.folder / "wrapper"
    prepared = _prepare(snapshot, model, prompts, job, folder)
    engine = prepared.engine
    if job.packaging.env and not engine.takes_env:
        raise NotApplicable(
            f"The argument `env` does not apply to the {engine.name} engine, because tritonbuild or the Triton "
            "image provides its packages. Leave it out.",
            "env",
        )

    stream = _artifact(snapshot, model, prepared, prompts, job, folder)
    if engine.runs_here and not layout.on_gpu:
        stream.config.parameters[engine.threads_key].string_value = str(
            max(1, layout.cores // job.serving.count)
        )
    chat = checked_chat(snapshot, folder, conversations)
    stream = stream.reporting(checks=(prepared.check, *chat.checks)).with_notes(*chat.notes)
    copy_step_runtime(
        folder, {**prepared.settings, "chat": chat.settings, "step": "generation.triton.Stream"}
    )
    copy_step_runtime(wrapper_folder, {"step": "common.streams.Relay"})
    *called, stream = engine.complete(stream, model, job)
    stream, wrapper = with_wrapper(stream, wrapper_folder, engine.wrapper_instances(job.serving))
    if chat.settings:
        add_wheels(folder, ["jinja2", "markupsafe"], job.serving.target)
        stream.config.parameters[CHAT_KEY].string_value = "true"
        wrapper.config.parameters[CHAT_KEY].string_value = "true"
    return [*called, stream, replace(wrapper, tools=versions("transformers", "ctranslate2"))]


def _examples(job: Job) -> tuple[list[str], list[Conversation]]:
    """Return the prompts and the conversations in the examples. Without prompts, built-in ones are used."""
    examples = split_examples(job.checking.examples)
    if is_conversation(examples) and "role" in examples[0]:
        examples = [examples]
    batches = [[own] if is_conversation(own) else own for own in examples if has_conversations(own)]
    calls = match_examples([own for own in examples if not has_conversations(own)] or None, _INPUTS)
    prompts = [text for call in calls for text in decoded(call["text"])]
    return prompts or PROMPTS, [conversation for batch in batches for conversation in batch]


def _prepare(
    snapshot: Snapshot, model: LanguageModel, prompts: list[str], job: Job, folder: Path
) -> _Prepared:
    """Convert the model for the first engine that passes the parity check."""
    source, reference = str(snapshot.folder), None
    failure: BuildError | None = None
    top1 = job.checking.tolerance.top1 if isinstance(job.checking.tolerance, Tolerance) else None
    for engine, reason in generation_engines(model, job.hub.engine):
        engine.check(model, job.serving)
        try:
            precision = engine.precision(job)
        except BuildError as error:
            raise failure or BuildError(f"{error} The selected engine is {engine.name} ({reason}).") from None
        if failure:
            logger.warning("%s", failure)
        remove_tree(folder)
        with loading(snapshot):
            settings = preparing.describe(source, engine.name, precision.family.value, folder)
            settings["context"] = engine.context_length(model, settings["context"])
            if not engine.runs_here:
                check = Check(
                    "parity",
                    "skipped",
                    f"{engine.name} needs the server's GPUs, so it cannot run during the build",
                    0,
                )
                return _Prepared(engine, reason, settings, check, None)
            reference = reference or load_reference(snapshot, settings["encoder_decoder"])
        logger.info(
            "Converting the model for %s, and comparing its tokens with those from transformers", engine.name
        )
        try:
            with loading(snapshot, wrap_errors=False):
                preparing.convert(source, settings, folder)
                check = check_tokens(Generator(settings, folder, "cpu"), reference, prompts, precision, top1)
            return _Prepared(engine, reason, settings, check, reference)
        except BadRequest as error:
            raise BuildError(
                f"{snapshot.description} rejects one of the example prompts: {error}. Provide other prompts with "
                "`tb.build(examples=...)`."
            ) from error
        except ParityError as error:
            failure = ParityError(
                f"In the {engine.name} engine, {snapshot.description} does not match the source model: {error}. "
                f"{_advice(engine, precision, has_run=True)}"
            )
        except (ValueError, RuntimeError, NotImplementedError, AttributeError, KeyError, TypeError) as error:
            failure = BuildError(
                f"The {engine.name} engine cannot run {snapshot.description}: {describe(error)}. "
                f"{_advice(engine, precision, has_run=False)}"
            )
    assert failure is not None
    raise failure


def _advice(engine: GenerationEngine, precision: Precision, has_run: bool) -> str:
    """What to change when an engine generates the wrong tokens (`has_run`) or cannot run the model at all."""
    if has_run and precision is not Precision.FP32:
        return 'To keep the full precision, use `tb.build(precision="fp32")`.'
    if isinstance(engine, Transformers):
        return "To run the model with your own generation code, load it in an `InferenceSpec` and build that."
    if precision not in Transformers.precisions:
        return 'To run it without conversion, use `tb.build(engine="transformers", precision="fp32")`.'
    return 'To run it without conversion, use `tb.build(engine="transformers")`.'


def _artifact(
    snapshot: Snapshot, model: LanguageModel, prepared: _Prepared, prompts: list[str], job: Job, folder: Path
) -> Artifact:
    engine, precision = prepared.engine, prepared.engine.precision(job)
    rows = _ROWS if job.serving.max_batch_size is None else job.serving.max_batch_size
    keeps_type = not engine.runs_here and precision is Precision.FP32
    size = human_size(folder_size(folder) if engine.runs_here else model.size)
    report = Report(
        snapshot.description,
        f"{engine.name}, {prepared.reason}",
        f"text generation in {'the stored precision' if keeps_type else precision.family.name}, {size}; "
        f"context length of {prepared.settings['context']} tokens",
        f"up to {rows} prompts; requests that arrive together are generated together" if rows else "off",
        (prepared.check,),
        (),
        engine.notes.get(precision, ()),
    )
    config = python_config()
    if rows:
        config.dynamic_batching.max_queue_delay_microseconds = _QUEUE_DELAY_US
    serving, signature = replace(job.serving, warmup=False), Signature(_INPUTS, _OUTPUTS, rows)
    expectation = _expectation(prepared.reference, prompts, prepared.settings, precision)
    return Artifact(job.name, serving, folder, signature, config, report, expectation)


def _expectation(
    reference: Reference | None, prompts: list[str], settings: dict[str, Any], precision: Precision
) -> Expectation:
    """The cases for the load check, which use the model's default settings. Only greedy FP32 text is compared."""

    def source(call: Tensors) -> Tensors:
        with quiet_logging():
            texts = [reference.text(text) if reference else "" for text in decoded(call["text"])]
        return {_OUTPUT: encoded(texts)}

    calls = [{"text": encoded([prompt])} for prompt in prompts[:8]]
    examples = [Case(f"example {number}", call, source(call)) for number, call in enumerate(calls, 1)]
    comparator = Comparator(Policy(), source)
    defaults = settings["defaults"]
    is_greedy = not defaults.get("do_sample") and defaults.get("num_beams", 1) == 1
    if reference is None or precision is not Precision.FP32 or not is_greedy:
        comparator.unstable.add(_OUTPUT)
    return Expectation(source, comparator, examples)
