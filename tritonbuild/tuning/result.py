"""The results of `tune`."""

import os
from dataclasses import dataclass

from tritonbuild.tuning.display import table, write_chart
from tritonbuild.tuning.load import Measurement


@dataclass(frozen=True)
class Trial:
    """One combination of settings that `tune` measured, as found in `Tuning.trials`.

    Attributes:
        settings: A readable description of the settings, such as "2 instances, 1 thread, no batching".
        changes: The settings of each model that this trial changes, by model name. Each has the keys "instances",
            "threads" (per instance), "delay_us" (the maximum queue delay of dynamic batching, in microseconds, or
            None if it is off), "batch" (the preferred batch size) and "precision". Any other value is None if it
            is not set. Empty for the first trial, which measures the original settings.
        result: The throughput and latency that were measured.

    Examples:
        >>> baseline = tb.tune(repo, budget=2, write=False).trials[0]
        >>> baseline.changes, baseline.result.errors
        ({}, 0)
    """

    settings: str
    changes: dict[str, dict[str, object]]
    result: Measurement


@dataclass(frozen=True)
class Tuning:
    """The results of `tune`.

    Print it to see a table of every trial's throughput and latency. `dataclasses.asdict` converts it to data that
    can be written as JSON.

    Attributes:
        model: The name of the model.
        objective: The objective that was tuned for, "throughput" or "latency".
        trials: The trials in the order in which they ran. The first one measures the original settings.
        best: The index of the best trial in `trials`. It is 0 unless repeated runs confirmed that another trial
            is better.
        gain: The factor by which the best trial improves on the original settings, measured in the repeated
            runs. Higher is better for both objectives. It is 1.0 if `best` is 0.
        written: Whether the best settings were written to the repository.
        verdict: A sentence that explains the outcome.
        notes: Additional messages, such as settings that failed or were not tried.

    Examples:
        >>> result = tb.tune(repo, budget=2, write=False)
        >>> best = result.trials[result.best]
        >>> best.result.throughput > 0, result.written
        (True, False)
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
        """Write an SVG chart of each trial's p95 latency against its throughput.

        Args:
            path: The file to write. Its name must end in .svg, and its folder must exist.

        Raises:
            TritonBuildError: The path is invalid, or the file could not be written.

        Examples:
            >>> tb.tune(repo, budget=2, write=False).write_chart("trials.svg")
        """
        points = [(t.result.throughput, t.result.p95_ms, str(number)) for number, t in enumerate(self.trials)]
        series = {"trials": points, "original": points[:1], "best": [points[self.best]]}
        write_chart(path, f"{self.model}: p95 latency of each trial", series, joined=False)
