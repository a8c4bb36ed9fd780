"""What a build proved about one version of a model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Check:
    """One step of the proof. A step that did not run is "skipped"; one that fails stops the build."""

    name: str
    status: Literal["passed", "skipped"]
    detail: str


@dataclass(frozen=True)
class OutputParity:
    """The largest difference from the source in one output on the examples, and its tolerance there."""

    name: str
    max_error: float
    rtol: float
    atol: float


@dataclass(frozen=True)
class Report:
    """What a build proved. `print` it to read it.

    Attributes:
        source: What was built, such as a module's class name.
        exporter: What wrote the model file, such as "dynamo" or "tracer".
        artifact: What the model file is, such as its ONNX versions.
        batching: Whether Triton may batch requests, and why.
        notes: Anything else that the build decided or could not prove.
    """

    source: str
    exporter: str
    artifact: str
    batching: str
    checks: tuple[Check, ...]
    outputs: tuple[OutputParity, ...]
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        rows = [("source", self.source), ("exporter", self.exporter), ("artifact", self.artifact)]
        rows += [(check.name, f"{check.status}: {check.detail}") for check in self.checks]
        rows += [
            (
                "output",
                f"{o.name}: off by at most {o.max_error:.2g} on the examples (rtol {o.rtol:.2g}, atol {o.atol:.2g})",
            )
            for o in self.outputs
        ]
        rows += [("batching", self.batching), *(("note", note) for note in self.notes)]
        return "\n".join(f"{label:<9} {text}" for label, text in rows)


def report_to_json(report: Report) -> dict[str, Any]:
    return asdict(report)


def report_from_json(data: dict[str, Any]) -> Report:
    return Report(
        data["source"],
        data["exporter"],
        data["artifact"],
        data["batching"],
        tuple(Check(**check) for check in data["checks"]),
        tuple(OutputParity(**output) for output in data["outputs"]),
        tuple(data["notes"]),
    )
