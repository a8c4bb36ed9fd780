"""Generating with transformers itself. torch is too large for the model's folder, and needs an environment."""

from dataclasses import replace

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.environment import auto_env, explicit_env, wants_auto
from tritonbuild.builder.engines.base import GenerationEngine, LanguageModel
from tritonbuild.builder.engines.ctranslate2 import has_architecture
from tritonbuild.builder.engines.python.engine import with_environment
from tritonbuild.builder.job import Job
from tritonbuild.parity.precision import Precision

_PACKAGES = ["torch", "transformers"]


class Transformers(GenerationEngine):
    name = "transformers"
    precisions = (Precision.FP32, Precision.FP16)
    other_precision = "INT8 needs CTranslate2, and precision='int8'."
    takes_env = True

    def reason(self, model: LanguageModel) -> str:
        if has_architecture(model):
            return "since CTranslate2 did not give the model's answers"
        return f"since CTranslate2 does not have the architecture '{model.config.model_type}'"

    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        asked, target = job.packaging.env, job.serving.target
        is_auto = wants_auto(asked, target, tied=False)
        if env := auto_env(_PACKAGES, target) if is_auto else explicit_env(asked, target):
            return [with_environment(stream, env)]
        note = "the server needs torch and transformers; with a `target`, an environment is packed"
        return [replace(stream, requires={"packages": _PACKAGES}).with_notes(note)]
