"""What every kind of source turns into: the files of one version, and what was proved about them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.builder.proof.parity import Judge
from tritonbuild.builder.proof.probes import Case
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature


@dataclass(frozen=True)
class Artifact:
    """One version of one model, proven and waiting in the staging area.

    Attributes:
        folder: Becomes the version's folder.
        config: The fields that this kind of model needs, apart from its signature.
        examples: With the source's answers, for Triton to repeat.
        requires: What a server must offer to load it.
    """

    folder: Path
    signature: Signature
    config: ModelConfig
    report: Report
    examples: list[Case]
    judge: Judge
    tools: dict[str, str]
    requires: dict[str, Any]
