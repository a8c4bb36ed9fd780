"""What counts as better, and whether repeated runs show it beyond their noise."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from tritonbuild.client.sync import Client
from tritonbuild.tuning.load import Measurement, measure
from tritonbuild.tuning.workload import Workload

LEAST_GAIN = 1.03
# Student's t for a one-sided 97.5%, by the number of pairs.
_T = {3: 4.30, 4: 3.18, 5: 2.78, 6: 2.57, 7: 2.45, 8: 2.36, 9: 2.31, 10: 2.26}
LEAST_PAIRS, MOST_PAIRS = min(_T), max(_T)


@dataclass(frozen=True)
class Goal:
    """`limit_ms` is on the p95 latency."""

    objective: str
    concurrency: int
    limit_ms: float | None

    def measure(self, client: Client, workload: Workload, seconds: float) -> Measurement:
        """Under a latency limit, with as many of the callers as it allows."""
        callers = self.concurrency
        while True:
            run = measure(client, workload, seconds, callers)
            if self.is_within_limit(run) or callers == 1 or self.limit_ms is None:
                return run
            callers = max(1, min(callers - 1, int(callers * self.limit_ms / run.p95_ms)))

    def is_within_limit(self, run: Measurement) -> bool:
        return self.limit_ms is None or run.p95_ms <= self.limit_ms

    def score(self, run: Measurement) -> float:
        """Higher is better. Past the limit, a run is worth less the further it is past."""
        if self.objective == "latency":
            return 1 / run.p50_ms
        return run.throughput * min(1, (self.limit_ms or math.inf) / run.p95_ms) ** 4


def proven_gain(ratios: Sequence[float]) -> tuple[float, bool]:
    """The mean of paired runs' ratios, and whether it is worth having and too large to be chance."""
    logarithms = [math.log(ratio) for ratio in ratios]
    mean = statistics.fmean(logarithms)
    if len(ratios) < LEAST_PAIRS:
        return math.exp(mean), False
    margin = _T[len(ratios)] * statistics.stdev(logarithms) / math.sqrt(len(ratios))
    return math.exp(mean), mean > margin and math.exp(mean) >= LEAST_GAIN
