"""The adapter for a Hugging Face folder or Hub model. It imports the libraries only once the task is known."""

import os
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.base import Adapter
from tritonbuild.builder.sources.huggingface.hub import fetch
from tritonbuild.builder.sources.huggingface.speech.build import build_speech
from tritonbuild.builder.sources.huggingface.tasks.table import GENERATION, SPEECH, detect_task, task_named
from tritonbuild.errors import NotApplicable
from tritonbuild.host.imports import require


def is_hugging_face(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return str(source).startswith("hf:") or any(
        Path(source, n).is_file() for n in ("config.json", "modules.json")
    )


class HuggingFaceAdapter(Adapter):
    is_from_hub = True

    def build(self, job: Job) -> list[Artifact]:
        asked = None if job.hub.task is None else task_named(job.hub.task)
        unused = {
            "dynamic": job.checking.dynamic,
            "ranges": job.checking.ranges,
            "files": job.packaging.files,
        }
        for argument in filter(unused.get, unused):
            raise NotApplicable(
                f"The argument `{argument}` does not apply to a Hugging Face model such as {self.source}. Leave "
                "it out.",
                argument,
            )
        snapshot = fetch(self.source)
        kind = asked or detect_task(snapshot)
        if kind is GENERATION:
            for module in ("torch", "transformers"):
                require(module, "generation")
            from tritonbuild.builder.sources.huggingface.generation import build_generation

            return build_generation(snapshot, job)
        job.hub.reject_generation_arguments()
        if job.packaging.env and not network_engine(job.conversion).takes_env:
            raise NotApplicable(
                f"The argument `env` does not apply to {snapshot.description}, because the built model already "
                "includes the packages that it needs. Leave it out.",
                "env",
            )
        if kind is SPEECH:
            return build_speech(snapshot, job)
        for module in ("torch", "transformers", "sentence_transformers", "PIL"):
            require(module, "huggingface")
        from tritonbuild.builder.sources.huggingface.build import build_task

        return build_task(snapshot, kind, job)
