"""The search: one model and one kind of setting at a time, starting where most of the time goes."""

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
from tritonbuild.tuning.goal import LEAST_GAIN, Goal
from tritonbuild.tuning.load import measure
from tritonbuild.tuning.result import Trial
from tritonbuild.tuning.settings import Knobs, Settings
from tritonbuild.tuning.variants import Variants
from tritonbuild.tuning.workload import Workload

logger = logging.getLogger(__name__)

_WORTH_TUNING = 0.1  # Of a request's time in Triton.


class Search:
    """Holds the trials so far.

    Attributes:
        best: The index of the leading trial, whose `settings` are by model, for the models that it changes.
        longest: The seconds that a trial has taken at most, its server's start included.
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
            # Batching and precision change what the best layout is.
            self._try(name, own.layouts(self._leading(name), cores, callers), beyond=cores)

    def repository(self, settings: Mapping[str, Settings]) -> Repository:
        return self._variants.make(
            {name: (self._knobs[name].config(own), own.precision) for name, own in settings.items()}
        )

    @contextlib.contextmanager
    def serving(self, repository: Repository) -> Iterator[Client]:
        """A client of a server that has been warmed up."""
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
                self.notes.append(f"{precision.value} was not tried for '{name}': {error}")

    def _has_time(self) -> bool:
        if not self._is_late and time.monotonic() + self.longest >= self._deadline:
            self._is_late = True
            self.notes.append("The budget ended before all settings were tried.")
        return not self._is_late

    def _try(self, name: str, candidates: Iterable[Settings], beyond: int | None = None) -> None:
        """Past `beyond` instances, it stops at the first that are no better."""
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
            self.notes.append(f"It does not work with {words}: {str(error).splitlines()[0]}")
            return False
        finally:
            self.longest = max(self.longest, time.monotonic() - start)
        self.trials.append(Trial(words, {name: own.to_json() for name, own in settings.items()}, run))
        self.settings.append(settings)
        better = self._goal.score(run) > LEAST_GAIN * self._goal.score(self.trials[self.best].result)
        self.best = len(self.trials) - 1 if better else self.best
        return better
