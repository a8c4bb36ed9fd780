"""Writes the Python model that takes the audio files, for either kind of speech model."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild._backends.speech.audio import MAX_MINUTES
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.bundle.runtime import add_wheels, copy_step_runtime
from tritonbuild.builder.ensemble import python_config
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.huggingface.speech.transcripts import INPUTS, OUTPUTS, Verdict
from tritonbuild.host.files import folder_size, human_size
from tritonbuild.host.imports import versions
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature

_ROWS = 8
_DECODING = ("soundfile", "cffi", "typing-extensions", "soxr")  # soundfile imports the second and the third.


def speech_artifact(
    job: Job,
    folder: Path,
    settings: dict[str, Any],
    packages: Sequence[str],
    verdict: Verdict,
) -> Artifact:
    """Add the code, the settings and `packages` to `folder`. The caller fills in the report's source and exporter."""
    copy_step_runtime(folder, settings)
    shipped, requires = add_wheels(folder, [*packages, *_DECODING], job.serving.target)
    rows = _ROWS if job.serving.max_batch_size is None else job.serving.max_batch_size
    limit = f"up to {rows} files per request" if rows else "off"
    report = Report(
        "",
        "",
        f"speech-recognition: Python, {human_size(folder_size(folder))}; includes {', '.join(shipped)}",
        f"{limit}; each file is transcribed on its own",
        (verdict.check,),
        verdict.outputs,
        (
            f"audio is converted to mono at {settings['rate']:,} Hz, and can be up to {MAX_MINUTES} minutes long",
        ),
    )
    return Artifact(
        job.name,
        replace(job.serving, warmup=bool(job.serving.warmup)),
        folder,
        Signature(INPUTS, OUTPUTS, rows),
        python_config(),
        report,
        verdict.expectation,
        tools={**versions("transformers"), **shipped},
        requires=requires,
        dynamic_batching=False,
    )
