"""Builds a CTC model such as wav2vec2: its network, and the Python model that calls it for each window of audio."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import transformers

from tritonbuild._backends.common.parameters import CALLS_KEY
from tritonbuild._backends.speech.ctc import NETWORK_INPUT, NETWORK_OUTPUT, Ctc
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.builder.sources.huggingface.layout import Layout, choose_layout
from tritonbuild.builder.sources.huggingface.loading import load_model, loading
from tritonbuild.builder.sources.huggingface.network import build_network
from tritonbuild.builder.sources.huggingface.speech import samples
from tritonbuild.builder.sources.huggingface.speech.serving import speech_artifact
from tritonbuild.builder.sources.huggingface.speech.transcripts import Transcripts
from tritonbuild.builder.sources.huggingface.tasks.base import Axis
from tritonbuild.errors import BuildError
from tritonbuild.parity.policy import Tolerance, accuracy_limits
from tritonbuild.parity.precision import Precision

_WINDOW_SECONDS, _MARGIN_SECONDS = 30, 5


class CtcNetwork(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_values: Any) -> dict[str, Any]:
        return {NETWORK_OUTPUT: self.model(input_values).logits}


def build_ctc(snapshot: Snapshot, job: Job) -> list[Artifact]:
    """Return the network, followed by the model that calls it."""
    with loading(snapshot):
        pipeline = _pipeline(snapshot)
    settings = _settings(pipeline)

    def reference(audio: Any) -> str:
        return pipeline(audio, chunk_length_s=_WINDOW_SECONDS, stride_length_s=_MARGIN_SECONDS)["text"]

    def logits(values: Any) -> Any:
        return network.expectation.source({NETWORK_INPUT: values})[NETWORK_OUTPUT]

    transcripts = Transcripts(reference, settings["rate"], job.checking)
    weights = sum(parameter.nbytes for parameter in pipeline.model.parameters())
    serving = network_engine(job.conversion).placed(job.serving)
    layout = choose_layout(serving, job.hub.machine, weights, heavy_input=True)
    network = _build_network(pipeline, settings, layout, job)
    verdict = transcripts.compare(Ctc(settings, logits), network.precision, snapshot.description)

    # Each instance waits for one window at a time, so it takes as many as the network has to keep that busy.
    callers = replace(job, serving=job.serving.for_helper(max(network.serving.count, layout.helpers)))
    built = speech_artifact(callers, job.workspace.folder / "audio", settings, [], verdict)
    built.config.parameters[CALLS_KEY].string_value = network.name
    built = built.reporting(
        source=snapshot.description, exporter=network.report.exporter, speed=network.report.speed
    ).with_notes(
        f"the network is the model '{network.name}', which gets windows of {_WINDOW_SECONDS} seconds with "
        f"{_MARGIN_SECONDS} seconds of context at each inner edge",
        *([] if layout.on_gpu else [str(layout)]),
    )
    return [network, built]


def _pipeline(snapshot: Snapshot) -> Any:
    extractor = transformers.AutoFeatureExtractor.from_pretrained(snapshot.folder, trust_remote_code=False)
    tokenizer = transformers.AutoTokenizer.from_pretrained(snapshot.folder, trust_remote_code=False)
    supported = transformers.Wav2Vec2FeatureExtractor, transformers.Wav2Vec2CTCTokenizer
    if not all(map(isinstance, (extractor, tokenizer), supported)):
        raise BuildError(
            f"{snapshot.description} uses {type(extractor).__name__} and {type(tokenizer).__name__}, but a CTC model "
            "must take raw samples and return characters, as wav2vec2 does. Load the model in an `InferenceSpec` and "
            "build that."
        )
    # Only training masks the input, so many models are saved without the weights for that.
    model = load_model(transformers.AutoModelForCTC, snapshot, mask_time_prob=0.0, mask_feature_prob=0.0)
    return transformers.pipeline(
        "automatic-speech-recognition", model, tokenizer=tokenizer, feature_extractor=extractor, device="cpu"
    )


def _settings(pipeline: Any) -> dict[str, Any]:
    """Return the settings that backends/speech/ctc.py describes."""
    config, tokenizer, rate = (
        pipeline.model.config,
        pipeline.tokenizer,
        pipeline.feature_extractor.sampling_rate,
    )
    marks = {tokenizer.word_delimiter_token: tokenizer.replace_word_delimiter_char, tokenizer.pad_token: ""}
    tokens = [marks.get(own, own) for own in tokenizer.convert_ids_to_tokens(list(range(config.vocab_size)))]
    reaches = [(size - 1) * math.prod(config.conv_stride[:n]) for n, size in enumerate(config.conv_kernel)]
    return {
        "step": "speech.triton.CtcStep",
        "rate": rate,
        "normalize": pipeline.feature_extractor.do_normalize,
        "window": _WINDOW_SECONDS * rate,
        "margin": _MARGIN_SECONDS * rate,
        "hop": config.inputs_to_logits_ratio,
        "shortest": 1 + sum(reaches),
        "tokens": [token.lower() for token in tokens] if tokenizer.do_lower_case else tokens,
    }


def _build_network(pipeline: Any, settings: dict[str, Any], layout: Layout, job: Job) -> Artifact:
    """Padding changes the network's outputs, so it does not batch."""
    rate = settings["rate"]
    speech = samples.waveform(samples.example(), rate)
    whole = np.stack(pipeline.feature_extractor(speech, sampling_rate=rate).input_values)
    # In FP32, the network's check runs it hundreds of times, so its examples are short. Whole recordings are compared
    # afterwards. Reduced precision needs enough speech to calibrate and to measure.
    seconds = (0.1, 0.15) if job.conversion.precision is Precision.FP32 else (0.5, 1)
    calls = [{NETWORK_INPUT: whole[:, rate : rate + int(length * rate)]} for length in seconds]
    length = Axis(1, "samples", (settings["shortest"], settings["window"] // 3, settings["window"]))
    # A character that moves to the next frame changes no text, so `top1` is measured on the words instead.
    limits = replace(accuracy_limits(job.checking.tolerance) or Tolerance(), top1=0)
    module = CtcNetwork(pipeline.model)
    return build_network(
        module, calls, [length], layout, job, is_text=False, samples=None, max_batch_size=0, tolerance=limits
    )
