"""The way in for Hugging Face sources, which imports the libraries only once the task is known."""

import contextlib
import os
from pathlib import Path

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.settings import Options, refuse_engine
from tritonbuild.builder.sources.huggingface.hub import fetch
from tritonbuild.builder.sources.huggingface.tasks.table import detect_task, task_named
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import require


def build_hugging_face(
    source: str | os.PathLike[str], options: Options, workspace: Path, stack: contextlib.ExitStack
) -> list[Artifact]:
    asked = None if options.task is None else task_named(options.task)
    if options.dynamic or options.ranges or options.files:
        raise BuildError(
            "`dynamic`, `ranges` and `files` do not apply to a Hugging Face model. Leave them out."
        )
    snapshot = fetch(source)
    task = asked or detect_task(snapshot)
    if task == "text-generation":
        for module in ("torch", "transformers"):
            require(module, "generation")
        from tritonbuild.builder.sources.huggingface.generation import build_generation

        return build_generation(snapshot, options, workspace)
    refuse_engine(options)
    if options.env and options.format != "python":
        raise BuildError("The ensemble brings the packages that it needs, so leave `env` out.")
    for module in ("torch", "transformers", "sentence_transformers", "PIL"):
        require(module, "huggingface")
    from tritonbuild.builder.sources.huggingface.build import build_task

    return build_task(snapshot, task, options, workspace, stack)
