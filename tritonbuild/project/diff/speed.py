"""Measures two models side by side."""

import statistics
import time
from collections.abc import Iterator, Sequence

from tritonbuild.client.sync import Client
from tritonbuild.project.diff.exchanges import Exchange
from tritonbuild.project.diff.result import Speed
from tritonbuild.tuning.goal import Goal, significant_gain
from tritonbuild.tuning.workload import Workload

_CALLERS = (1, 8)
_RUN_SECONDS, _SECONDS_FOR_EACH_LOAD = 0.5, 6


def side_by_side(old: Client, new: Client, exchanges: Sequence[Exchange]) -> Iterator[Speed]:
    """Measure the requests that both models answered, without the probes, whose sizes are not typical."""
    calls = [(own.old.call, own.new.call) for own in exchanges if not own.is_probe]
    answered = [(before, after) for before, after in calls if before and after]
    if not answered:
        return
    first, second = zip((old, new), map(Workload, zip(*answered, strict=True)), strict=True)
    for callers in _CALLERS:
        goal = Goal("throughput", callers, None)
        for side in (first, second):
            goal.measure(*side, _RUN_SECONDS / 2)
        pairs = goal.measure_in_pairs(first, second, _RUN_SECONDS, time.monotonic() + _SECONDS_FOR_EACH_LOAD)
        ratios = [after.throughput / before.throughput for before, after in pairs]
        ratio, is_faster = significant_gain(ratios)
        _, is_slower = significant_gain([1 / own for own in ratios])
        before, after = zip(*pairs, strict=True)
        yield Speed(
            callers,
            (statistics.median(r.throughput for r in before), statistics.median(r.throughput for r in after)),
            (statistics.median(r.p50_ms for r in before), statistics.median(r.p50_ms for r in after)),
            ratio,
            is_faster or is_slower,
        )
