"""Building a generating model: the engine's decoupled model, and a plain front under the user's name."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import transformers

from tritonbuild._backends.common import BadRequest
from tritonbuild._backends.common.parameters import CALLS_KEY, THREADS_KEY
from tritonbuild._backends.generation import preparing
from tritonbuild._backends.generation.generator import Generator
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.environment import Env, auto_env, explicit_env, wants_auto
from tritonbuild.builder.bundle.runtime import add_wheels, ship_step
from tritonbuild.builder.calls import match_calls
from tritonbuild.builder.engines.table import Choice, choose_engines
from tritonbuild.builder.engines.vllm import vllm_model
from tritonbuild.builder.settings import Options
from tritonbuild.builder.sources.huggingface.generation_proof import PROMPTS, Reference, load_reference, prove
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import choose_layout
from tritonbuild.builder.sources.huggingface.tasks.base import decoded, encoded, loading, tensor
from tritonbuild.errors import BuildError, ParityError
from tritonbuild.host.files import folder_size, human_size, remove_tree
from tritonbuild.host.imports import describe, versions
from tritonbuild.host.noise import quiet_logging
from tritonbuild.parity.cases import Case, Run
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.policy import Policy, Tolerance
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.environments import ENV_FILE, ENV_KEY, MODEL_DIRECTORY
from tritonbuild.repository.report import Check, Report
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)

_ROWS = 32
# Callers who ask at nearly the same time then share a batch, which costs little more than one.
_GATHERING_US = 3000
_FRONTS_FOR_VLLM = 16  # Each waits for one batch of requests, and vLLM takes new ones meanwhile.
_OUTPUT = "generated_text"
_FP16_NOTE = "on a CPU, as in this gate, CTranslate2 computes in FP32 from the FP16 weights"
_TORCH = ["torch", "transformers"]


def build_generation(snapshot: Snapshot, options: Options, workspace: Path) -> list[Artifact]:
    """The models that the front calls, and last the front."""
    precision = _precision(options)
    with loading(snapshot):
        config = transformers.AutoConfig.from_pretrained(snapshot.folder, trust_remote_code=False)
    weights = sum(
        file.stat().st_size
        for suffix in ("safetensors", "bin")
        for file in snapshot.folder.glob(f"*.{suffix}")
    )
    layout = choose_layout(options, weights, heavy_input=False)
    choices = choose_engines(config, weights, layout.on_gpu, options)
    rows = _ROWS if options.max_batch_size is None else options.max_batch_size
    inputs = (tensor("text", "text"),)
    signature = Signature(
        inputs, (tensor(_OUTPUT, "text"), replace(tensor("logprobs", "json"), optional=True)), rows
    )
    prompts = [
        text for call in match_calls(options.examples, inputs) for text in decoded(call["text"])
    ] or PROMPTS
    folder = workspace / "stream"
    choice, settings, check, reference = _prepare(snapshot, choices, precision, prompts, options, folder)

    is_vllm, stream_name = choice.engine == "vllm", f"{options.name}_stream"
    examples, judge, source = _examples(reference, prompts, settings, precision)
    report = Report(
        snapshot.description,
        f"{choice.engine}, {choice.reason}",
        f"text generation in {'its own type' if is_vllm and precision == 'fp32' else precision.upper()}, "
        f"{human_size(weights if is_vllm else folder_size(folder))}; a context of {settings['context']} tokens",
        f"up to {rows} prompts; requests that arrive together are generated together" if rows else "off",
        (check,),
        (),
        (_FP16_NOTE,) if (choice.engine, precision) == ("ctranslate2", "fp16") else (),
    )
    own = replace(options, name=stream_name, warmup=False)
    stream = Artifact(own, folder, signature, _config(rows), report, examples, judge, source, replay=False)
    stream.config.model_transaction_policy.decoupled = True
    called = []
    if is_vllm:
        called = [vllm_model(stream, snapshot, f"{options.name}_vllm", precision, workspace / "vllm")]
        settings["calls"] = stream.config.parameters[CALLS_KEY].string_value = called[0].options.name
        report = replace(report, notes=called[0].report.notes)
        stream = replace(stream, options=replace(own, device="cpu", instances=1))
    elif not layout.on_gpu:
        threads = max(1, layout.cores // sum(group.count for group in own.groups))
        stream.config.parameters[THREADS_KEY].string_value = str(threads)
    stream = _with_packages(stream, choice.engine, settings)

    front = workspace / "front"
    ship_step(front, {"step": "common.streams.Collector"})
    front_config = _config(rows)
    front_config.parameters[configs.STREAM_KEY].string_value = stream_name
    count = _FRONTS_FOR_VLLM if is_vllm else sum(group.count for group in own.groups)
    plain = replace(options, device="cpu", instances=count, config=None, warmup=False)
    tools = versions("transformers", "ctranslate2")
    return [
        *called,
        stream,
        Artifact(plain, front, signature, front_config, report, examples, judge, source, tools=tools),
    ]


def _precision(options: Options) -> str:
    if options.format not in (None, "python") or options.accelerator:
        raise BuildError(
            "A generating model runs in an engine of its own, so choose `engine` in place of a format."
        )
    if options.precision == "int8-static":
        raise BuildError("A generating model's INT8 is dynamic. Pass precision='int8'.")
    return options.precision.partition("-")[0]


def _prepare(
    snapshot: Snapshot,
    choices: list[Choice],
    precision: str,
    prompts: list[str],
    options: Options,
    folder: Path,
) -> tuple[Choice, dict[str, Any], Check, Reference | None]:
    """The first engine that passes the gate."""
    source, reference = str(snapshot.folder), None
    failure: BuildError | None = None
    top1 = options.tolerance.top1 if isinstance(options.tolerance, Tolerance) else None
    for choice in choices:
        if choice.engine == "transformers" and precision == "int8":
            raise failure or BuildError(
                f"INT8 needs CTranslate2, and the engine is transformers, {choice.reason}."
            )
        remove_tree(folder)
        with loading(snapshot):
            settings = preparing.describe(source, choice.engine, precision, folder)
            if choice.engine == "vllm":
                return (
                    choice,
                    settings,
                    Check("parity", "skipped", "vLLM runs only on the server's GPUs", 0),
                    None,
                )
            reference = reference or load_reference(snapshot, settings["encoder_decoder"])
        logger.info(
            "Converting it for %s, and comparing its tokens with those of transformers", choice.engine
        )
        try:
            with loading(snapshot, as_ours=False):
                preparing.convert(source, settings, folder)
                check = prove(Generator(settings, folder, "cpu"), reference, prompts, precision, top1)
            return choice, settings, check, reference
        except BadRequest as error:
            raise BuildError(f"An example is refused: {error}.") from error
        except ParityError as error:
            failure = ParityError(
                f"In {choice.engine}, {snapshot.description} is not like its source: {error}."
            )
        except (ValueError, RuntimeError, NotImplementedError, AttributeError, KeyError, TypeError) as error:
            failure = BuildError(f"{choice.engine} cannot run {snapshot.description}: {describe(error)}")
        if choice is not choices[-1]:
            logger.warning("%s", failure)
    assert failure is not None
    raise failure


def _examples(
    reference: Reference | None, prompts: list[str], settings: dict[str, Any], precision: str
) -> tuple[list[Case], Judge, Run]:
    """With the model's own defaults. Only greedy FP32 text can be compared with what a server answers."""

    def source(call: Tensors) -> Tensors:
        with quiet_logging():
            return {
                _OUTPUT: encoded(
                    [reference.text(text) if reference else "" for text in decoded(call["text"])]
                )
            }

    calls = [{"text": encoded([prompt])} for prompt in prompts[:8]]
    examples = [Case(f"example {number}", call, source(call)) for number, call in enumerate(calls, 1)]
    judge = Judge(Policy(), source)
    defaults = settings["defaults"]
    if (
        reference is None
        or precision != "fp32"
        or defaults.get("do_sample")
        or defaults.get("num_beams", 1) > 1
    ):
        judge.unstable.add(_OUTPUT)
    return examples, judge, source


def _config(rows: int) -> ModelConfig:
    config = configs.from_dict(
        {"backend": "python", "parameters": {configs.PARAMETERS_KEY: "json"}}, "the config"
    )
    if rows:
        config.dynamic_batching.max_queue_delay_microseconds = _GATHERING_US
    return config


def _with_packages(stream: Artifact, engine: str, settings: dict[str, Any]) -> Artifact:
    """CTranslate2 comes along in the model's folder. torch is too large for that, and needs an environment."""
    options = stream.options
    ship_step(stream.folder, {**settings, "step": "generation.triton.Stream"})
    if engine != "transformers":
        if options.env:
            raise BuildError(
                f"With {engine}, the model brings the packages that it needs, so leave `env` out."
            )
        packages = (
            ["tokenizers", "ctranslate2"] if engine == "ctranslate2" else []
        )  # vLLM's image has tokenizers.
        shipped, requires = add_wheels(stream.folder, packages, options.target)
        cuda = {"cuda": 12} if engine == "ctranslate2" else {}  # Its wheel takes cuBLAS from the image.
        return replace(stream, tools=shipped, requires={**requires, **cuda})
    env: Env | None = (
        auto_env(_TORCH, options.target)
        if wants_auto(options.env, options.target, tied=False)
        else explicit_env(options.env, options.target)
    )
    if env is None:
        note = "the server needs torch and transformers; with a `target`, an environment is packed"
        return replace(stream, requires={"packages": _TORCH}, report=replace(stream.report, notes=(note,)))
    stream.config.parameters[ENV_KEY].string_value = f"{MODEL_DIRECTORY}/{ENV_FILE}"
    return replace(stream, requires={"env": vars(env.facts)}, shared_files={ENV_FILE: env.archive})
