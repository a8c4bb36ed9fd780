"""What a build proved about one version of a model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Check:
    """One step of the proof. One that fails raises `ParityError`, so no report holds it.

    Attributes:
        status: "passed" where values were compared and agreed. Otherwise "skipped", printed as "not checked".
        compared: The number of those values. None in a report from before they were counted.
    """

    name: str
    status: Literal["passed", "skipped"]
    detail: str
    compared: int | None = None

    def __str__(self) -> str:
        if self.status == "skipped":
            return f"not checked: {self.detail}"
        return f"passed: {self.detail}" + (f" ({self.compared:,} values compared)" if self.compared else "")


@dataclass(frozen=True)
class OutputParity:
    """The largest difference from the source in one output on the examples, and its tolerance there.

    By default each column has an atol of its own, and this is the largest.
    The other measures are set for a model of reduced precision, where they apply. See `Tolerance`.
    """

    name: str
    max_error: float
    rtol: float
    atol: float
    relative_error: float | None = None
    cosine: float | None = None
    top1: float | None = None

    @property
    def is_reduced(self) -> bool:
        return self.relative_error is not None or self.top1 is not None

    def __str__(self) -> str:
        if not self.is_reduced:
            limits = f"rtol {self.rtol:.2g}, atol up to {self.atol:.2g}"
            return f"{self.name}: off by at most {self.max_error:.2g} on the examples ({limits})"
        measures = (
            ("relative error {:.2g}", self.relative_error),
            ("cosine {:.5f}", self.cosine),
            ("top-1 agreement {:.1%}", self.top1),
        )
        return f"{self.name}: " + ", ".join(
            text.format(value) for text, value in measures if value is not None
        )


@dataclass(frozen=True)
class Report:
    """What a build proved. `print` it to read it.

    Attributes:
        source: What was built, such as a module's class name.
        exporter: What wrote the model file, such as "dynamo" or "tracer".
        artifact: What the model file is, such as its ONNX versions.
        batching: Whether Triton may batch requests, and why.
        notes: Anything else that the build decided or could not prove.
        speed: For reduced precision, how it compares with FP32. Timings are not stored, so only the
            repository that `build` returned has this.
        warnings: What a caller of the model may not expect, each with its fix.
    """

    source: str
    exporter: str
    artifact: str
    batching: str
    checks: tuple[Check, ...]
    outputs: tuple[OutputParity, ...]
    notes: tuple[str, ...] = ()
    speed: str | None = None
    warnings: tuple[str, ...] = ()

    def __str__(self) -> str:
        rows = [("source", self.source), ("exporter", self.exporter), ("artifact", self.artifact)]
        rows += [("WARNING", warning) for warning in self.warnings]
        rows += [(check.name, str(check)) for check in self.checks]
        rows += [("output", str(output)) for output in self.outputs]
        rows += [("speed", self.speed)] if self.speed else []
        rows += [("batching", self.batching), *(("note", note) for note in self.notes)]
        return "\n".join(f"{label:<9} {text}" for label, text in rows)


def report_to_json(report: Report) -> dict[str, Any]:
    data = {key: value for key, value in asdict(report).items() if key != "speed"}
    # Beside the checks, since earlier releases refuse a check with a further key.
    return {**data, "compared": [check.pop("compared") for check in data["checks"]]}


def report_from_json(data: dict[str, Any]) -> Report:
    counts = data.get("compared", [None] * len(data["checks"]))
    return Report(
        data["source"],
        data["exporter"],
        data["artifact"],
        data["batching"],
        tuple(Check(**check, compared=count) for check, count in zip(data["checks"], counts, strict=True)),
        tuple(OutputParity(**output) for output in data["outputs"]),
        tuple(data["notes"]),
        warnings=tuple(data.get("warnings", ())),
    )
