"""`bench`."""

import contextlib
import logging
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.client.sync import Client
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.reader import Repository, as_repository, choose_model
from tritonbuild.server.api import Server, serve
from tritonbuild.tuning.display import table, write_chart
from tritonbuild.tuning.load import MAX_CALLERS, Measurement, measure
from tritonbuild.tuning.workload import make_workload

logger = logging.getLogger(__name__)

_WARM_UP = 0.2  # Of a run's time.
_URL = re.compile(r".*://.*|[\w.-]+:\d+")


@dataclass(frozen=True)
class Benchmark:
    """What `bench` measured. `print` it for a table; `dataclasses.asdict` gives its JSON form."""

    model: str
    runs: tuple[Measurement, ...]

    def __str__(self) -> str:
        header = ("load", "requests/s", "p50 ms", "p95 ms", "p99 ms", "queue ms", "compute ms", "errors")
        rows: list[Sequence[object]] = []
        for run in self.runs:
            latencies = (run.p50_ms, run.p95_ms, run.p99_ms)
            rows.append((_load(run), run.throughput, *latencies, run.queue_ms, run.compute_ms, run.errors))
            if len(run.steps) > 1:
                rows += [(f"  {s.name}", "", "", "", "", s.queue_ms, s.compute_ms, "") for s in run.steps]
        notes = [f"First error: {run.first_error}" for run in self.runs if run.first_error][:1]
        notes += [
            f"It does not keep up with {_load(run)}."
            for run in self.runs
            if run.throughput < 0.95 * (run.rate or 0)
        ]
        return "\n".join([table(header, rows), *notes])

    def write_chart(self, path: str | os.PathLike[str]) -> None:
        """Write an SVG chart of latency against throughput."""
        series = {
            name: [
                (r.throughput, getattr(r, f"{name}_ms"), _load(r) if name == "p50" else "") for r in self.runs
            ]
            for name in ("p50", "p95", "p99")
        }
        write_chart(path, self.model, series, joined=True)


def bench(
    target: Repository | Server | Client | str | os.PathLike[str],
    name: str | None = None,
    *,
    inputs: Any = None,
    parameters: Mapping[str, Any] | None = None,
    concurrency: int | Sequence[int] | None = None,
    rate: float | Sequence[float] | None = None,
    duration: float = 5.0,
    **serving: Any,
) -> Benchmark:
    """Measure a model's throughput and latency under load.

    Args:
        target: A repository, which is served meanwhile; or a `Server`, a `Client` or a server's URL.
        name: The model. By default, the repository's main one.
        inputs: A list of calls as `predict` takes them, or a file or folder of them. By default, the build's examples.
        parameters: Each request's parameters.
        concurrency: Numbers of callers who each wait for their answer. By default 1 and 8, unless there is a rate.
        rate: Requests a second, sent whether or not the earlier ones are answered.
        duration: The seconds of each run, after a short one to warm up.
        serving: For a repository, arguments of `serve`, such as `image` or `device`.
    """
    callers = as_numbers(
        "concurrency", (1, 8) if concurrency is None and rate is None else concurrency, int, MAX_CALLERS
    )
    loads: list[tuple[Any, Any]] = [(count, None) for count in callers]
    loads += [(None, each) for each in as_numbers("rate", rate, float, 1e6)]
    [duration] = as_numbers("duration", duration, float, 1e6)
    runs = []
    with contextlib.ExitStack() as stack:
        client, repository = _connect(target, name, serving, stack)
        workload = make_workload(client, repository, inputs, parameters)
        for count, each in loads:
            logger.info("Measuring with %s", f"{count} at a time" if count else f"{each:g} requests a second")
            measure(client, workload, duration * _WARM_UP, count or 1)
            runs.append(measure(client, workload, duration, count, each))
    return Benchmark(client.name, tuple(runs))


def as_numbers(what: str, given: Any, kind: type, most: float) -> list[Any]:
    values = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
    are_valid = all(type(value) in (int, kind) and 0 < value <= most for value in values)
    if not are_valid or (given is not None and not values):
        noun = "a whole number" if kind is int else "a number"
        raise TritonBuildError(f"{what} must be {noun} above 0 and up to {most:,.0f}. Got {given!r}.")
    return values


def _connect(
    target: Any, name: str | None, serving: Mapping[str, Any], stack: contextlib.ExitStack
) -> tuple[Client, Repository | None]:
    is_url = isinstance(target, str) and _URL.fullmatch(target) and not Path(target).exists()
    running = is_url or isinstance(target, Client | Server)
    if running and serving:
        raise TritonBuildError(f"The server is running already, so {', '.join(serving)} cannot be set.")
    if isinstance(target, Client):
        return target, None
    if is_url:
        return stack.enter_context(Client(target, name or "model")), None
    if not isinstance(target, Server):
        repository = as_repository(target)
        name = choose_model(repository, name)
        target = stack.enter_context(serve(repository, models=[name], **serving))
    return stack.enter_context(target.client(name)), target._repository


def _load(run: Measurement) -> str:
    return f"{run.rate:g} a second" if run.rate else f"{run.concurrency} at a time"
