"""Building a generating model: the engine's decoupled model, and a plain front under the user's name."""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import transformers

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.generation import preparing
from tritonbuild._backends.generation.generator import Generator
from tritonbuild.builder.artifact import Artifact, Proof
from tritonbuild.builder.bundle.runtime import ship_step
from tritonbuild.builder.calls import match_calls
from tritonbuild.builder.engines.base import GenerationEngine, LanguageModel
from tritonbuild.builder.engines.table import generation_engines
from tritonbuild.builder.ensemble import behind_a_front, python_config
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.generation_proof import PROMPTS, Reference, load_reference, prove
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import choose_layout
from tritonbuild.builder.sources.huggingface.loading import loading
from tritonbuild.builder.sources.huggingface.tensors import decoded, encoded, tensor
from tritonbuild.checks.parallelism import attention_heads, check_heads
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size, remove_tree
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.noise import quiet_logging
from tritonbuild.parity.cases import Case
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy, Tolerance
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Check, Report
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_ROWS = 32
# Callers who ask at nearly the same time then share a batch, which costs little more than one.
_GATHERING_US = 3000
_OUTPUT = "generated_text"
_INPUTS = (tensor("text", "text"),)
_OUTPUTS = (tensor(_OUTPUT, "text"), replace(tensor("logprobs", "json"), optional=True))


@dataclass(frozen=True)
class _Prepared:
    """A model in an engine. It has no `reference` if that engine cannot run here."""

    engine: GenerationEngine
    reason: str
    settings: dict[str, Any]
    check: Check
    reference: Reference | None


def build_generation(snapshot: Snapshot, job: Job) -> list[Artifact]:
    """The models that the front calls, and last the front."""
    if job.conversion.format not in (None, "python") or job.conversion.accelerator:
        raise BuildError(
            "A generating model runs in an engine of its own, so choose `engine` in place of a format."
        )
    with loading(snapshot):
        config = transformers.AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
    files = [*snapshot.folder.glob("*.safetensors"), *snapshot.folder.glob("*.bin")]
    size = sum(file.stat().st_size for file in files)
    layout = choose_layout(job.serving, job.hub.machine, size, heavy_input=False)
    model = LanguageModel(
        snapshot.folder, snapshot.on_hub, config, size, layout.on_gpu, job.hub.tensor_parallel or 1
    )
    check_heads(attention_heads(config.to_dict()), model.gpus, BuildError)
    calls = match_calls(job.checking.examples, _INPUTS)
    prompts = [text for call in calls for text in decoded(call["text"])] or PROMPTS
    folder, front_folder = job.workspace.folder / "stream", job.workspace.folder / "front"
    prepared = _prepare(snapshot, model, prompts, job, folder)
    engine = prepared.engine
    if job.packaging.env and not engine.takes_env:
        raise BuildError(
            f"With {engine.name}, the model brings the packages that it needs, so leave `env` out."
        )

    stream = _artifact(snapshot, model, prepared, prompts, job, folder)
    if engine.runs_here and not layout.on_gpu:
        stream.config.parameters[engine.threads_key].string_value = str(
            max(1, layout.cores // job.serving.count)
        )
    ship_step(folder, {**prepared.settings, "step": "generation.triton.Stream"})
    ship_step(front_folder, {"step": "common.streams.Collector"})
    *called, stream = engine.complete(stream, model, job)
    stream, front = behind_a_front(stream, front_folder, engine.fronts(job.serving))
    return [*called, stream, replace(front, tools=versions("transformers", "ctranslate2"))]


def _prepare(
    snapshot: Snapshot, model: LanguageModel, prompts: list[str], job: Job, folder: Path
) -> _Prepared:
    """The first engine that passes the gate."""
    source, reference = str(snapshot.folder), None
    failure: BuildError | None = None
    top1 = job.checking.tolerance.top1 if isinstance(job.checking.tolerance, Tolerance) else None
    for engine, reason in generation_engines(model, job.hub.engine):
        engine.check(model, job.serving)
        try:
            precision = engine.precision(job)
        except BuildError as error:
            raise failure or BuildError(f"{error} The engine is {engine.name}, {reason}.") from None
        if failure:
            logger.warning("%s", failure)
        remove_tree(folder)
        with loading(snapshot):
            settings = preparing.describe(source, engine.name, precision.family.value, folder)
            if not engine.runs_here:
                check = Check("parity", "skipped", f"{engine.name} runs only on the server's GPUs", 0)
                return _Prepared(engine, reason, settings, check, None)
            reference = reference or load_reference(snapshot, settings["encoder_decoder"])
        logger.info("Converting it for %s, and comparing its tokens with those of transformers", engine.name)
        try:
            with loading(snapshot, as_ours=False):
                preparing.convert(source, settings, folder)
                check = prove(Generator(settings, folder, "cpu"), reference, prompts, precision, top1)
            return _Prepared(engine, reason, settings, check, reference)
        except BadRequest as error:
            raise BuildError(f"An example is refused: {error}.") from error
        except ParityError as error:
            failure = ParityError(
                f"In {engine.name}, {snapshot.description} is not like its source: {error}."
            )
        except (ValueError, RuntimeError, NotImplementedError, AttributeError, KeyError, TypeError) as error:
            failure = BuildError(f"{engine.name} cannot run {snapshot.description}: {describe(error)}")
    assert failure is not None
    raise failure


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
        f"text generation in {'its own type' if keeps_type else precision.family.name}, {size}; "
        f"a context of {prepared.settings['context']} tokens",
        f"up to {rows} prompts; requests that arrive together are generated together" if rows else "off",
        (prepared.check,),
        (),
        engine.notes.get(precision, ()),
    )
    config = python_config()
    if rows:
        config.dynamic_batching.max_queue_delay_microseconds = _GATHERING_US
    serving, signature = replace(job.serving, warmup=False), Signature(_INPUTS, _OUTPUTS, rows)
    proof = _proof(prepared.reference, prompts, prepared.settings, precision)
    return Artifact(job.name, serving, folder, signature, config, report, proof)


def _proof(
    reference: Reference | None, prompts: list[str], settings: dict[str, Any], precision: Precision
) -> Proof:
    """With the model's own defaults. Only greedy FP32 text can be compared with what a server answers."""

    def source(call: Tensors) -> Tensors:
        with quiet_logging():
            texts = [reference.text(text) if reference else "" for text in decoded(call["text"])]
        return {_OUTPUT: encoded(texts)}

    calls = [{"text": encoded([prompt])} for prompt in prompts[:8]]
    examples = [Case(f"example {number}", call, source(call)) for number, call in enumerate(calls, 1)]
    judge = Judge(Policy(), source)
    defaults = settings["defaults"]
    is_greedy = not defaults.get("do_sample") and defaults.get("num_beams", 1) == 1
    if reference is None or precision is not Precision.FP32 or not is_greedy:
        judge.unstable.add(_OUTPUT)
    return Proof(source, judge, examples)
