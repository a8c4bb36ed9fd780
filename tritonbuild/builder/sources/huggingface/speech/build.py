"""Chooses how to build a speech model from its architecture."""

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require


def build_speech(snapshot: Snapshot, job: Job) -> list[Artifact]:
    for module in ("torch", "transformers", "soundfile", "soxr", "ctranslate2"):
        require(module, "audio")
    config = snapshot.read("config.json")
    architecture = (config.get("architectures") or ["not specified"])[0]
    if config.get("model_type") == "whisper":
        from tritonbuild.builder.sources.huggingface.speech.whisper import build_whisper

        return build_whisper(snapshot, job)
    if architecture.endswith("ForCTC"):
        from tritonbuild.builder.sources.huggingface.speech.ctc import build_ctc

        return build_ctc(snapshot, job)
    raise BuildError(
        f"The architecture of {snapshot.description} is {architecture}, but speech recognition requires Whisper or "
        "a CTC model such as Wav2Vec2ForCTC. Load the model in an `InferenceSpec` and build that."
    )
