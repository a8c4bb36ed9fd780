"""The build report, which records what was built and checked for one version of a model."""

from dataclasses import asdict, dataclass
from typing import Any, Literal


@dataclass(frozen=True)
class Check:
    """The result of one check, such as the parity check of a build.

    A check that fails raises `ParityError`, so a report never contains a failed check.

    Attributes:
        name: What was checked. For example, "parity" compares the exported model with the source model, "precision"
            checks the accuracy of an FP16 or INT8 model, "quality" holds it to the strict limits, and "triton" runs
            the model in Triton. After a deployment, it is the name of the model whose examples were replayed.
        status: "passed" if values were compared and they matched, or "skipped" if nothing was compared. A skipped
            check is printed as "not checked".
        detail: A description of what was compared, or of why the check was skipped.
        compared: The number of output values that were compared, or None if a stored report does not have the count.

    Examples:
        >>> check = repo.report().checks[0]
        >>> check.name, check.status, check.compared > 0
        ('parity', 'passed', True)
        >>> print(check)
        passed: the outputs match the source model on 1 example and ... values compared)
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
    """How closely one output of the built model matches the source model.

    `relative_error`, `cosine` and `top1` are measured only for FP16 and INT8 builds, and are None if they do not
    apply to the output. `Tolerance` defines them and sets their limits.

    Attributes:
        name: The name of the output.
        max_error: The largest absolute difference from the source model on the examples.
        rtol: The relative tolerance for this output.
        atol: The absolute tolerance for this output. By default each column has its own, and this is the largest.
        relative_error: The root mean square of the rows' relative errors.
        cosine: The mean cosine similarity between a row and the source model's row.
        top1: The fraction of rows with the same top-1 class or label as the source model. It is the lower of the
            overall fraction and the average over the classes.

    Examples:
        >>> output = repo.report().outputs[0]
        >>> output.name, output.rtol
        ('output', 0.0001)
        >>> output.max_error < 1e-4
        True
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
        """Whether this output has accuracy metrics, which are measured for FP16 and INT8 builds."""
        return self.relative_error is not None or self.top1 is not None

    def __str__(self) -> str:
        if not self.is_reduced and self.max_error == self.rtol == self.atol == 0:
            return f"{self.name}: exactly equal on the examples"
        if not self.is_reduced:
            limits = f"tolerance: rtol {self.rtol:.2g}, atol up to {self.atol:.2g}"
            return f"{self.name}: maximum absolute error {self.max_error:.2g} on the examples ({limits})"
        measures = (
            ("relative error {:.2g}", self.relative_error),
            ("cosine similarity {:.5f}", self.cosine),
            ("top-1 agreement {:.1%}", self.top1),
        )
        return f"{self.name}: " + ", ".join(
            text.format(value) for text, value in measures if value is not None
        )


@dataclass(frozen=True)
class Report:
    """What a build produced and which checks it passed.

    Get a report with `Repository.report`, and print it for a readable summary.

    Attributes:
        source: A description of the source model, such as the class name of a PyTorch module.
        exporter: The tool that wrote the model file, such as "dynamo" or "tracer".
        artifact: A description of the model file, such as its ONNX opset and size.
        batching: Whether Triton may merge requests into batches, and why.
        checks: The checks that passed or were skipped.
        outputs: How closely each output matches the source model.
        notes: Other decisions that the build made, and anything that it could not check.
        speed: For an FP16 or INT8 build, its speed compared with FP32, and otherwise None. With `precision="auto"`, it
            has a line with the speed and quality of each candidate. Timings are not stored, so this is available only
            from the `Repository` object that `build` returned.
        warnings: Behavior of the built model that you may not expect, each with a way to fix it.

    Examples:
        >>> report = repo.report()
        >>> print(report)
        source    ...Linear...
        parity    passed: ...
        batching  up to 32 rows; ...
        >>> report.warnings
        ()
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
        rows += [("speed", line) for line in (self.speed or "").splitlines()]
        rows += [("batching", self.batching), *(("note", note) for note in self.notes)]
        return "\n".join(f"{label:<9} {text}" for label, text in rows)


def report_to_json(report: Report) -> dict[str, Any]:
    data = {key: value for key, value in asdict(report).items() if key != "speed"}
    # The counts are stored outside the checks, because earlier releases reject a check with an additional key.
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
