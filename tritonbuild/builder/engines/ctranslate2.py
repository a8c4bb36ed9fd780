"""Text generation with CTranslate2, whose wheel is small enough to be copied into the model's folder."""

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

CUDA = 12  # The CTranslate2 wheel loads this CUDA version's cuBLAS from the server's image.


class CTranslate2(GenerationEngine):
    name = "ctranslate2"
    precisions = (Precision.FP32, Precision.FP16, Precision.INT8_DYNAMIC)
    precision_error = (
        "CTranslate2 does not support the precision 'int8-static'. For dynamic INT8 quantization, use "
        '`tb.build(precision="int8")`.'
    )
    notes: ClassVar = {
        Precision.FP16: (
            "the accuracy check ran on the CPU, where CTranslate2 uses the FP16 weights but computes in FP32",
        )
    }

    def reason(self, model: LanguageModel) -> str | None:
        if not has_architecture(model):
            return None
        return f"because it supports the architecture '{model.config.model_type}' and is faster than transformers"

    def check(self, model: LanguageModel, serving: Serving) -> None:
        super().check(model, serving)
        if not has_architecture(model):
            raise BuildError(
                f"CTranslate2 does not support the architecture '{model.config.model_type}'. Remove the argument "
                "`engine`, so that tritonbuild chooses an engine that does."
            )

    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        versions, requires = add_wheels(stream.folder, ["tokenizers", "ctranslate2"], job.serving.target)
        return [replace(stream, tools=versions, requires={**requires, "cuda": CUDA})]


def has_architecture(model: LanguageModel) -> bool:
    require("ctranslate2", "generation")
    from tritonbuild._backends.generation.preparing import converts

    return converts(model.config)
