"""Where Triton says that a request's time went."""

from collections.abc import Mapping
from dataclasses import dataclass

from tritonbuild.client.measuring import served_config, served_statistics
from tritonbuild.client.sync import Client
from tritonbuild.errors import InferenceError
from tritonbuild.repository.reader import dependencies

_COMPUTE = ("compute_input", "compute_infer", "compute_output")


@dataclass(frozen=True)
class Step:
    """One model's share of an average request.

    Attributes:
        batch: The mean number of rows in a call of its backend.
    """

    name: str
    queue_ms: float
    compute_ms: float
    batch: float


Totals = Mapping[str, tuple[int, int, int, int]]


def read_totals(client: Client) -> Totals:
    """For each model that does the work: nanoseconds in its queue and computing, rows, and calls of its backend.

    Empty where the server does not tell, as SageMaker does not.
    """
    totals = {}
    names = [client.name]
    try:
        for name in names:
            config = served_config(client, name)
            if config.HasField("ensemble_scheduling"):
                names += [step for step in dependencies(config) if step not in names]
                continue
            if not (found := served_statistics(client, name)):
                return {}
            times = [version.get("inference_stats", {}) for version in found]
            totals[name] = (
                sum(int(own.get("queue", {}).get("ns", 0)) for own in times),
                sum(int(own.get(part, {}).get("ns", 0)) for own in times for part in _COMPUTE),
                sum(int(version.get("inference_count", 0)) for version in found),
                sum(int(version.get("execution_count", 0)) for version in found),
            )
    except InferenceError:
        return {}
    return totals


def steps_between(before: Totals, after: Totals, requests: int) -> tuple[Step, ...]:
    steps = []
    for name in [name for name in after if name in before] if requests else ():
        queue, compute, rows, calls = (new - old for new, old in zip(after[name], before[name], strict=True))
        steps.append(Step(name, queue / requests / 1e6, compute / requests / 1e6, rows / max(calls, 1)))
    return tuple(steps)
