"""Reads Triton's statistics to find the queue and compute time of each model in a request."""

from collections.abc import Mapping
from dataclasses import dataclass

from tritonbuild.client.measuring import served_config, served_statistics
from tritonbuild.client.sync import Client
from tritonbuild.errors import InferenceError
from tritonbuild.repository.reader import dependencies

_COMPUTE = ("compute_input", "compute_infer", "compute_output")


@dataclass(frozen=True)
class Step:
    """The time that one model contributes to an average request, as found in `Measurement.steps`.

    Attributes:
        name: The name of the model, which is a step of an ensemble or the measured model itself.
        queue_ms: The mean time that a request waited in this model's queue, in milliseconds.
        compute_ms: The mean time that this model spent on a request, in milliseconds, including the handling of
            its inputs and outputs.
        batch: The mean batch size, which is the number of rows in each execution of the model.

    Examples:
        >>> [run] = tb.bench(server, concurrency=1, duration=0.1).runs
        >>> [step.name for step in run.steps]
        ['model']
    """

    name: str
    queue_ms: float
    compute_ms: float
    batch: float


Totals = Mapping[str, tuple[int, int, int, int]]


def read_totals(client: Client) -> Totals:
    """Return the cumulative statistics of the client's model or, for an ensemble, of each of its steps.

    Each value is (nanoseconds in the queue, nanoseconds computing, rows, executions). The result is empty if the
    server does not report statistics, as on SageMaker.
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
