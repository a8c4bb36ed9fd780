"""Scores a run against the tuning objective, and tests whether a gain is statistically significant."""

import math
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

from tritonbuild.client.sync import Client
from tritonbuild.tuning.load import Measurement, measure
from tritonbuild.tuning.workload import Workload

MIN_GAIN = 1.03
# Critical values of Student's t for a one-sided test at 97.5% confidence, by the number of pairs of runs.
_T = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31, 10: 2.26}
MIN_PAIRS, MAX_PAIRS = min(_T), max(_T)


@dataclass(frozen=True)
class Goal:
    """The tuning objective and the load to tune for. `limit_ms` is the maximum p95 latency."""

    objective: str
    concurrency: int
    limit_ms: float | None

    def measure(self, client: Client, workload: Workload, seconds: float) -> Measurement:
        """Measure one run. If it exceeds the latency limit, repeat it with fewer callers, down to one."""
        callers = self.concurrency
        while True:
            run = measure(client, workload, seconds, callers)
            if self.is_within_limit(run) or callers == 1 or self.limit_ms is None:
                return run
            callers = max(1, min(callers - 1, int(callers * self.limit_ms / run.p95_ms)))

    def measure_in_pairs(
        self, first: tuple[Client, Workload], second: tuple[Client, Workload], seconds: float, deadline: float
    ) -> list[tuple[Measurement, Measurement]]:
        """Measure two models in turn, in alternating order, so that a change in the machine's load affects both."""
        pairs: list[tuple[Measurement, Measurement]] = []
        last = 0.0
        while len(pairs) < MIN_PAIRS or (len(pairs) < MAX_PAIRS and time.monotonic() + last < deadline):
            start, order = time.monotonic(), 1 if len(pairs) % 2 else -1
            one, other = [self.measure(*side, seconds) for side in (first, second)[::order]][::order]
            pairs.append((one, other))
            last = time.monotonic() - start
        return pairs

    def is_within_limit(self, run: Measurement) -> bool:
        return self.limit_ms is None or run.p95_ms <= self.limit_ms

    def score(self, run: Measurement) -> float:
        """Return a score, where higher is better. The further a run exceeds the latency limit, the lower it scores."""
        if self.objective == "latency":
            return 1 / run.p50_ms
        return run.throughput * min(1, (self.limit_ms or math.inf) / run.p95_ms) ** 4


def significant_gain(ratios: Sequence[float]) -> tuple[float, bool]:
    """Return the geometric mean of the score ratios of paired runs, and whether it is a real gain.

    A real gain is statistically significant and at least `MIN_GAIN`.
    """
    logarithms = [math.log(ratio) for ratio in ratios]
    mean = statistics.fmean(logarithms)
    if len(ratios) < MIN_PAIRS:
        return math.exp(mean), False
    margin = _T[len(ratios)] * statistics.stdev(logarithms) / math.sqrt(len(ratios))
    return math.exp(mean), mean > margin and math.exp(mean) >= MIN_GAIN
