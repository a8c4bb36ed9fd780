"""What every kind of source turns into: the files of one version, and what was proved about them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.settings import Serving
from tritonbuild.parity.cases import Case, Run
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature


@dataclass(frozen=True)
class Proof:
    """The answers that a model must give.

    Attributes:
        source: Gives those answers in this process.
        examples: They are stored, and Triton must repeat them.
        probes: Further cases.
        needs_triton: Whether Triton must repeat the probes too, as for a model that only Triton can run.
        replay: False for a model that is proven through another, such as a stream through its plain front.
    """

    source: Run
    judge: Judge
    examples: Sequence[Case] = ()
    probes: Sequence[Case] = ()
    needs_triton: bool = True
    replay: bool = True


@dataclass(frozen=True)
class Artifact:
    """One version of one model, proven and waiting in the staging area.

    Attributes:
        folder: Becomes the version's folder.
        config: The fields that this kind of model needs, apart from its signature.
        requires: What a server must offer to load it.
        shared_files: Files for the model's own folder, which all its versions share, by name.
        dynamic_batching: Whether Triton should merge requests, where the rows allow that.
        takes_any_batch: Whether its batch limit is only our default, so that a pipeline may lift it.
        is_bounded: Whether it takes only the sizes within its `bounds`.
        config_faults: What its engine cannot do in a config that the user has changed.
    """

    name: str
    serving: Serving
    folder: Path
    signature: Signature
    config: ModelConfig
    report: Report
    proof: Proof
    precision: Precision = Precision.FP32
    tools: dict[str, str] = field(default_factory=dict)
    requires: dict[str, Any] = field(default_factory=dict)
    shared_files: dict[str, Path] = field(default_factory=dict)
    signed: bool = False
    dynamic_batching: bool = True
    takes_any_batch: bool = False
    is_bounded: bool = False
    config_faults: Callable[[ModelConfig], Iterable[str]] = lambda config: ()

    def proving(self, **fields: Any) -> "Artifact":
        """The same with other values in its proof."""
        return replace(self, proof=replace(self.proof, **fields))

    def with_notes(self, *notes: str) -> "Artifact":
        return self.reporting(notes=(*self.report.notes, *notes))

    def reporting(self, **fields: Any) -> "Artifact":
        """The same with other values in its report."""
        return replace(self, report=replace(self.report, **fields))
