"""The result of building any kind of source model: the files of one version, and the results of its checks."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

from tritonbuild.builder.settings import Serving
from tritonbuild.parity.cases import Case, Run
from tritonbuild.parity.comparator import Comparator, Outcome
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.report import Report
from tritonbuild.repository.sequences import Position
from tritonbuild.repository.signature import Signature

StatefulRun: TypeAlias = Callable[[Tensors, Position], Tensors]


@dataclass(frozen=True)
class SequenceCases:
    """Requests that belong to sequences, in the order to send them, with their reference outputs."""

    positions: Sequence[Position]
    cases: Sequence[Case]

    def compare(self, run: StatefulRun, like: Comparator) -> Outcome:
        """Compare under the policy of `like`, but without its source model, which cannot repeat a single request."""
        comparator, positions = Comparator(like.policy), iter(self.positions)
        comparator.unstable = like.unstable
        return comparator.compare(lambda inputs: run(inputs, next(positions)), self.cases)

    def __str__(self) -> str:
        count = len({position.id for position in self.positions})
        return f"{count} sequences of {len(self.positions) // count} requests"


@dataclass(frozen=True)
class Expectation:
    """The reference outputs that a built model must match.

    Attributes:
        source: Computes the reference outputs in this process.
        comparator: Compares outputs with the reference outputs.
        examples: The examples with their reference outputs. They are stored with the model, and Triton must
            reproduce them.
        probes: Generated test inputs with their reference outputs.
        needs_triton: Whether the probes must also be sent to Triton, as for a model that only Triton can run.
        replay: Whether the examples are sent to this model. False for a model that is checked through another
            one, such as a streaming model through its non-streaming wrapper model.
        sequences: For a stateful model, the sequences that Triton must reproduce. Each of its examples is then a
            sequence of one request.
    """

    source: Run
    comparator: Comparator
    examples: Sequence[Case] = ()
    probes: Sequence[Case] = ()
    needs_triton: bool = True
    replay: bool = True
    sequences: SequenceCases | None = None


@dataclass(frozen=True)
class Artifact:
    """One version of one model that has been built and checked, and is in the staging area.

    Attributes:
        folder: The folder that becomes the version's folder in the repository.
        config: The config fields that this kind of model needs, other than those from its signature.
        requires: What a server must provide to load the model.
        shared_files: Files to put in the model's top-level folder, by path. All versions share them.
        dynamic_batching: Whether Triton should merge requests, provided that the rows are independent.
        takes_any_batch: Whether the batch limit is only tritonbuild's default, so that a pipeline may remove it.
        is_bounded: Whether the model accepts only the sizes within its `bounds`.
        warmups: Requests to warm the model up with, by name. By default, one row of the smallest example is used.
        config_errors: Given a config that the user has changed, returns the settings that the engine cannot
            support.
    """

    name: str
    serving: Serving
    folder: Path
    signature: Signature
    config: ModelConfig
    report: Report
    expectation: Expectation
    precision: Precision = Precision.FP32
    tools: dict[str, str] = field(default_factory=dict)
    requires: dict[str, Any] = field(default_factory=dict)
    shared_files: dict[str, Path] = field(default_factory=dict)
    signed: bool = False
    dynamic_batching: bool = True
    takes_any_batch: bool = False
    is_bounded: bool = False
    warmups: dict[str, Tensors] = field(default_factory=dict)
    config_errors: Callable[[ModelConfig], Iterable[str]] = lambda config: ()

    def expecting(self, **fields: Any) -> "Artifact":
        """Return a copy with these fields of `expectation` replaced."""
        return replace(self, expectation=replace(self.expectation, **fields))

    def with_notes(self, *notes: str) -> "Artifact":
        return self.reporting(notes=(*self.report.notes, *notes))

    def reporting(self, **fields: Any) -> "Artifact":
        """Return a copy with these fields of `report` replaced."""
        return replace(self, report=replace(self.report, **fields))
