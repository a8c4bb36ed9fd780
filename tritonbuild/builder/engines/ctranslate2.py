"""CTranslate2, which is small enough to come along in the model's folder."""

from dataclasses import replace
from typing import ClassVar

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.runtime import add_wheels
from tritonbuild.builder.engines.base import GenerationEngine, LanguageModel
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require
from tritonbuild.parity.precision import Precision

_CUDA = 12  # Its wheel takes cuBLAS from the image.


class CTranslate2(GenerationEngine):
    name = "ctranslate2"
    precisions = (Precision.FP32, Precision.FP16, Precision.INT8_DYNAMIC)
    other_precision = "A generating model's INT8 is dynamic. Pass precision='int8'."
    notes: ClassVar = {
        Precision.FP16: ("on a CPU, as in this gate, CTranslate2 computes in FP32 from the FP16 weights",)
    }

    def reason(self, model: LanguageModel) -> str | None:
        if not has_architecture(model):
            return None
        return f"since it has the architecture '{model.config.model_type}', and is faster than transformers"

    def check(self, model: LanguageModel, serving: Serving) -> None:
        super().check(model, serving)
        if not has_architecture(model):
            raise BuildError(
                f"CTranslate2 does not have the architecture '{model.config.model_type}'. Leave `engine` out."
            )

    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        shipped, requires = add_wheels(stream.folder, ["tokenizers", "ctranslate2"], job.serving.target)
        return [replace(stream, tools=shipped, requires={**requires, "cuda": _CUDA})]


def has_architecture(model: LanguageModel) -> bool:
    require("ctranslate2", "generation")
    from tritonbuild._backends.generation.preparing import converts

    return converts(model.config)
