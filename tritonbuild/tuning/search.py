"""Searches for better settings, one model and one kind of setting at a time, starting with the slowest model."""

import contextlib
import logging
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from tritonbuild.client.sync import Client
from tritonbuild.errors import BuildError, InferenceError, ServeError
from tritonbuild.host.cores import usable_cores
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.reader import Repository
from tritonbuild.server.api import serve
from tritonbuild.tuning.goal import MIN_GAIN, Goal
from tritonbuild.tuning.load import measure
from tritonbuild.tuning.result import Trial
from tritonbuild.tuning.settings import Knobs, Settings
from tritonbuild.tuning.variants import Variants
from tritonbuild.tuning.workload import Workload

logger = logging.getLogger(__name__)

_WORTH_TUNING = 0.1  # A model is tuned only if it takes at least this fraction of the total compute time.


class Search:
    """Runs the trials and keeps their results.

    Attributes:
        settings: For each trial, the settings of the models that it changes, by model name.
        best: The index of the best trial so far.
        longest: The duration of the longest trial in seconds, including the time to start its server.
    """

    def __init__(
        self,
        name: str,
        goal: Goal,
        workload: Workload,
        variants: Variants,
        serving: Mapping[str, Any],
        seconds: float,
    ) -> None:
        """`seconds` is the length of one run."""
        self._name, self._goal, self._workload, self._variants = name, goal, workload, variants
        self._serving, self._seconds = serving, seconds
        self._knobs: dict[str, Knobs] = {}
        self._deadline = 0.0
        self._is_late = False
        self.trials: list[Trial] = []
        self.settings: list[dict[str, Settings]] = []
        self.notes: list[str] = []
        self.best = 0
        self.longest = 0.0

    def run(
        self,
        first: Trial,
        knobs: Mapping[str, Knobs],
        precisions: Sequence[Precision],
        tolerance: Tolerances,
        deadline: float,
    ) -> None:
        self._knobs, self._deadline = dict(knobs), deadline
        self.trials, self.settings = [first], [{}]
        shares = {step.name: step.compute_ms for step in first.result.steps}
        busy = [name for name in knobs if shares.get(name, 0) >= _WORTH_TUNING * sum(shares.values())]
        cores, callers = usable_cores(), self._goal.concurrency
        for name in sorted(busy, key=lambda name: -shares.get(name, 0)):
            own = knobs[name]
            self._try(name, own.layouts(self._leading(name), cores, callers), beyond=cores)
            self._try(name, own.batchings(self._leading(name), shares.get(name, 1.0), callers))
            self._try(name, self._precisions(name, precisions, tolerance))
            # Try instances and threads again, because batching and precision affect which split is best.
            self._try(name, own.layouts(self._leading(name), cores, callers), beyond=cores)

    def repository(self, settings: Mapping[str, Settings]) -> Repository:
        return self._variants.make(
            {name: (self._knobs[name].config(own), own.precision) for name, own in settings.items()}
        )

    @contextlib.contextmanager
    def serving(self, repository: Repository) -> Iterator[Client]:
        """Serve the repository, warm the server up, and yield a client for it."""
        server = serve(repository, models=[self._name], **self._serving)
        try:
            with server.client(self._name) as client:
                measure(client, self._workload, self._seconds / 4, self._goal.concurrency)
                yield client
        finally:
            server.stop(0)

    def _leading(self, name: str) -> Settings:
        return self.settings[self.best].get(name, self._knobs[name].present)

    def _precisions(
        self, name: str, precisions: Sequence[Precision], tolerance: Tolerances
    ) -> Iterator[Settings]:
        base = self._leading(name)
        for precision in precisions:
            try:
                if self._has_time():
                    self._variants.reduce(name, precision, tolerance)
                    yield replace(base, precision=precision)
            except BuildError as error:
                self.notes.append(
                    f"The precision {precision.value} was not tried for model '{name}'. {error}"
                )

    def _has_time(self) -> bool:
        if not self._is_late and time.monotonic() + self.longest >= self._deadline:
            self._is_late = True
            self.notes.append(
                "The time budget ran out before all settings were tried. "
                "To try more, allow more seconds with `tb.tune(budget=...)`."
            )
        return not self._is_late

    def _try(self, name: str, candidates: Iterable[Settings], beyond: int | None = None) -> None:
        """Try each candidate. Stop at the first one that has more than `beyond` instances and is not an improvement."""
        for own in candidates:
            changed = {**self.settings[self.best], name: own}
            changed = {key: value for key, value in changed.items() if value != self._knobs[key].present}
            if changed in self.settings:
                continue
            if not self._has_time() or (
                not self._is_better(changed) and (own.instances or 0) > (beyond or 10**9)
            ):
                return

    def _is_better(self, settings: dict[str, Settings]) -> bool:
        several = len(self._knobs) > 1
        words = "; ".join(f"{name}: {own}" if several else str(own) for name, own in settings.items())
        logger.info("Trying %s", words)
        start = time.monotonic()
        try:
            with self.serving(self.repository(settings)) as client:
                run = self._goal.measure(client, self._workload, self._seconds)
            if run.errors > self.trials[0].result.errors:
                raise InferenceError(run.first_error)
        except (ServeError, InferenceError) as error:
            self.notes.append(f"The trial with the settings ({words}) failed: {str(error).splitlines()[0]}")
            return False
        finally:
            self.longest = max(self.longest, time.monotonic() - start)
        self.trials.append(Trial(words, {name: own.to_json() for name, own in settings.items()}, run))
        self.settings.append(settings)
        better = self._goal.score(run) > MIN_GAIN * self._goal.score(self.trials[self.best].result)
        self.best = len(self.trials) - 1 if better else self.best
        return better
