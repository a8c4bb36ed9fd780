"""What `tune` tried, and what came of it."""

import os
from dataclasses import dataclass

from tritonbuild.tuning.display import table, write_chart
from tritonbuild.tuning.load import Measurement


@dataclass(frozen=True)
class Trial:
    """One set of settings, in words and as the fields of each model that it changes."""

    settings: str
    changes: dict[str, dict[str, object]]
    result: Measurement


@dataclass(frozen=True)
class Tuning:
    """What `tune` found. `print` it for the trade-off; `dataclasses.asdict` gives its JSON form.

    Attributes:
        trials: In the order tried. The first is the model as it was.
        best: The index among them of the settings that won. 0 unless repeated runs showed another to be better.
        gain: How many times better those are, from the repeated runs.
        written: Whether the repository was changed.
        verdict: The outcome, in words.
    """

    model: str
    objective: str
    trials: tuple[Trial, ...]
    best: int
    gain: float
    written: bool
    verdict: str
    notes: tuple[str, ...]

    def __str__(self) -> str:
        rows = []
        for number, trial in enumerate(self.trials):
            run, mark = trial.result, "*" if number == self.best else " "
            label = f"{mark} {number:>2} {trial.settings}"
            rows.append((label, run.concurrency, run.throughput, run.p50_ms, run.p95_ms))
        header = ("     settings", "callers", "requests/s", "p50 ms", "p95 ms")
        return "\n".join([table(header, rows), *self.notes, self.verdict])

    def write_chart(self, path: str | os.PathLike[str]) -> None:
        """Write an SVG chart of each trial's p95 latency against its throughput."""
        points = [(t.result.throughput, t.result.p95_ms, str(number)) for number, t in enumerate(self.trials)]
        series = {"tried": points, "as it was": points[:1], "best": [points[self.best]]}
        write_chart(path, f"{self.model}: p95 latency of each trial", series, joined=False)
