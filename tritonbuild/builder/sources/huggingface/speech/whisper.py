"""Builds a Whisper model for CTranslate2."""

import logging
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from ctranslate2.converters import TransformersConverter
from transformers.models.whisper.tokenization_whisper import TO_LANGUAGE_CODE

from tritonbuild._backends.common.steps import TOKENIZER_FILE
from tritonbuild._backends.speech.whisper import FILTERS_FILE, WEIGHTS_FOLDER, Whisper
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.ctranslate2 import CUDA, CTranslate2
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import choose_layout
from tritonbuild.builder.sources.huggingface.loading import load_model, loading
from tritonbuild.builder.sources.huggingface.speech.serving import speech_artifact
from tritonbuild.builder.sources.huggingface.speech.transcripts import Transcripts
from tritonbuild.errors import BuildError, NotApplicable
from tritonbuild.parity.precision import Precision

logger = logging.getLogger(__name__)

_TYPES = {Precision.FP32: "float32", Precision.FP16: "float16", Precision.INT8: "int8"}
_GREEDY = {"num_beams": 1, "do_sample": False, "use_cache": True}


def build_whisper(snapshot: Snapshot, job: Job) -> list[Artifact]:
    if job.conversion.format or job.conversion.accelerator or job.conversion.bounds:
        argument = next(name for name in ("accelerator", "bounds", "format") if getattr(job.conversion, name))
        raise NotApplicable(
            f"The argument `{argument}` does not apply to {snapshot.description}, because Whisper runs in "
            "CTranslate2. Leave it out.",
            argument,
        )
    engine, folder = CTranslate2(), job.workspace.folder / "whisper"
    precision = engine.precision(job)
    with loading(snapshot):
        model = load_model(transformers.WhisperForConditionalGeneration, snapshot)
        processor = transformers.WhisperProcessor.from_pretrained(snapshot.folder)
        settings = _settings(snapshot, model, processor.feature_extractor)
    transcripts = Transcripts(
        partial(_transcribe, model, processor, settings), settings["rate"], job.checking
    )
    logger.info("Converting the model for CTranslate2")
    with loading(snapshot):
        _convert(snapshot, processor, precision, folder)
    verdict = transcripts.compare(Whisper(settings, folder), precision, snapshot.description)

    weights = sum(parameter.nbytes for parameter in model.parameters())
    layout = choose_layout(job.serving, job.hub.machine, weights, heavy_input=False)
    placed = job.changed(instances=layout.groups)
    built = speech_artifact(placed, folder, settings, ["ctranslate2", "tokenizers"], verdict)
    if not layout.on_gpu:
        built.config.parameters[engine.threads_key].string_value = str(layout.threads)
    default = settings["language"]
    language = f"is '{default}'" if default else "is detected in the first 30 seconds of each file"
    built = built.reporting(
        source=snapshot.description,
        exporter=f"ctranslate2 in {precision.family.name}, because it runs Whisper without torch",
    ).with_notes(
        f"decoding is greedy, and the language {language} unless a request sets the parameter 'language'",
        *engine.notes.get(precision, ()),
        *([] if layout.on_gpu else [str(layout)]),
    )
    return [replace(built, precision=precision, requires={**built.requires, "cuda": CUDA})]


def _settings(snapshot: Snapshot, model: Any, extractor: Any) -> dict[str, Any]:
    """Return the settings that backends/speech/whisper.py describes."""
    own = model.generation_config.to_dict()
    if "no_timestamps_token_id" not in own:
        raise BuildError(
            f"The file generation_config.json of {snapshot.description} is missing, or is too old to list Whisper's "
            "special tokens. Copy that file from the model that it was fine-tuned from, such as openai/whisper-small."
        )
    languages = {token.strip("<|>"): number for token, number in own.get("lang_to_id", {}).items()}
    languages = languages or {"en": None}
    names = {name: code for name, code in TO_LANGUAGE_CODE.items() if code in languages}
    # A fine-tuned model names its language, or has the language's token as the first one to force.
    forced = dict(own.get("forced_decoder_ids") or ()).get(1)
    named = (own.get("language") or "").strip("<|>").lower()
    fixed = next((code for code, number in languages.items() if number in (forced, None)), None)
    first_timestamp = own.get("max_initial_timestamp_index")
    return {
        "step": "speech.triton.WhisperStep",
        "rate": extractor.sampling_rate,
        "window": extractor.nb_max_frames,
        "hop": extractor.hop_length,
        "context": model.config.max_target_positions,
        "first_timestamp": model.config.max_source_positions if first_timestamp is None else first_timestamp,
        "start": own["decoder_start_token_id"],
        "transcribe": own.get("task_to_id", {}).get("transcribe"),
        "no_timestamps": own["no_timestamps_token_id"],
        "end": int(np.min(own["eos_token_id"])),
        "language": names.get(named, named) or fixed,
        "languages": languages,
        "names": names,
    }


def _transcribe(model: Any, processor: Any, settings: dict[str, Any], samples: Any) -> str:
    """Transcribe with transformers, which uses timestamps to continue a recording that is longer than a window."""
    extractor = processor.feature_extractor
    is_long = len(samples) > extractor.n_samples
    whole = {"truncation": False, "padding": "longest"} if is_long else {}
    inputs = extractor(
        samples, sampling_rate=settings["rate"], return_tensors="pt", return_attention_mask=True, **whole
    )
    task = {"task": "transcribe", "language": settings["language"]} if settings["transcribe"] else {}
    [tokens] = model.generate(
        **inputs, **task, **_GREEDY, return_timestamps=is_long, max_length=settings["context"]
    )
    return processor.tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def _convert(snapshot: Snapshot, processor: Any, precision: Precision, folder: Path) -> None:
    folder.mkdir(parents=True)
    converter = TransformersConverter(str(snapshot.folder))
    converter.convert(str(folder / WEIGHTS_FOLDER), quantization=_TYPES[precision.family])
    (folder / TOKENIZER_FILE).write_bytes(processor.tokenizer.backend_tokenizer.to_str().encode())
    np.save(folder / FILTERS_FILE, processor.feature_extractor.mel_filters)
