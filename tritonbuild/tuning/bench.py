"""`bench`, which measures a model's throughput and latency."""

import contextlib
import logging
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tritonbuild.client.discovery import connect, is_url
from tritonbuild.client.sync import Client
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository.reader import Repository, as_repository, choose_model
from tritonbuild.server.api import Server, serve
from tritonbuild.tuning.display import table, write_chart
from tritonbuild.tuning.load import MAX_CALLERS, Measurement, measure
from tritonbuild.tuning.workload import make_workload

logger = logging.getLogger(__name__)

_WARM_UP = 0.2  # The length of the warm-up, as a fraction of the length of the run.


@dataclass(frozen=True)
class Benchmark:
    """The results of `bench`.

    Print it to see a table. `dataclasses.asdict` converts it to data that can be written as JSON.

    Attributes:
        model: The name of the model.
        runs: One `Measurement` for each concurrency, followed by one for each rate.

    Examples:
        >>> result = tb.bench(server, concurrency=1, duration=0.1)
        >>> print(result)
        load           requests/s  p50 ms  p95 ms  p99 ms  queue ms  compute ms  errors
        concurrency 1  ...
    """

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
            f"The model cannot keep up with {_load(run)}. It completed {run.throughput:.1f} requests/s."
            for run in self.runs
            if run.throughput < 0.95 * (run.rate or 0)
        ]
        return "\n".join([table(header, rows), *notes])

    def write_chart(self, path: str | os.PathLike[str]) -> None:
        """Write an SVG chart of the p50, p95 and p99 latency against the throughput.

        Args:
            path: The file to write. Its name must end in .svg, and its folder must exist.

        Raises:
            TritonBuildError: The path is invalid, or the file could not be written.

        Examples:
            >>> tb.bench(server, concurrency=[1, 4], duration=0.1).write_chart("load.svg")
        """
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

    There is one run for each concurrency and each rate, and each run follows a short warm-up. The load comes from
    Python threads, which can send a few thousand requests per second and share the machine with a local server.

    Args:
        target: What to measure. A repository or its path is served for the duration of the benchmark. A `Server`,
            a `Client` or the URL of a server is used as it is.
        name: The model to measure. The default is the main model of the repository or the server. It is
            ignored for a `Client`.
        inputs: The requests to send, which are repeated in order. This is a list in which each item is what you
            would pass to `Client.predict`, with a tuple for several arguments. It can also be the path of a
            .jsonl or .txt file with one request per line, a .json file with a list of requests, a .csv, .tsv or
            .parquet file with one request per row, or a folder with one request per file. The default is the examples
            stored by the build. Required for a `Client` or a URL.
        parameters: The request parameters to send with every request. By default, none are sent.
        concurrency: The number of concurrent callers, from 1 to 1024, or a list of such numbers. Each caller waits
            for its response before it sends the next request. The default is `[1, 8]`, unless `rate` is given.
        rate: The number of requests per second, or a list of such numbers. Requests are sent on schedule from up
            to 256 threads, whether or not earlier ones have completed. Latency is measured from the scheduled
            time, so it grows if the server falls behind. By default, there is no fixed-rate run.
        duration: The length of each run in seconds, not including the warm-up.
        **serving: Arguments for `serve`, such as `image` or `device`. Allowed only if `target` is a repository.

    Returns:
        A `Benchmark` with one `Measurement` for each run.

    Raises:
        TritonBuildError: An argument is invalid, or there are no requests to send.
        RequestError: A request does not match the model's signature.
        ServeError: The repository could not be served.
        InferenceError: Every request of a run failed.

    Examples:
        >>> result = tb.bench(server, concurrency=[1, 4], duration=0.1)
        >>> [(run.concurrency, run.errors) for run in result.runs]
        [(1, 0), (4, 0)]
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
        workload = make_workload(client, repository, inputs, parameters, "bench")
        for count, each in loads:
            logger.info("Measuring at %s", f"concurrency {count}" if count else f"{each:g} requests/s")
            measure(client, workload, duration * _WARM_UP, count or 1)
            runs.append(measure(client, workload, duration, count, each))
    return Benchmark(client.name, tuple(runs))


def as_numbers(what: str, given: Any, kind: type, maximum: float) -> list[Any]:
    """Validate the argument named `what`, which is a positive number, a list of them or None, and return a list."""
    values = [] if given is None else list(given) if isinstance(given, Sequence) else [given]
    are_valid = all(type(value) in (int, kind) and 0 < value <= maximum for value in values)
    if not are_valid or (given is not None and not values):
        noun = "an integer" if kind is int else "a number"
        raise TritonBuildError(
            f"The argument `{what}` must be {noun} above 0 and at most {maximum:,.0f}, but it is {given!r}."
        )
    return values


def _connect(
    target: Any, name: str | None, serving: Mapping[str, Any], stack: contextlib.ExitStack
) -> tuple[Client, Repository | None]:
    has_url = isinstance(target, str) and is_url(target)
    running = has_url or isinstance(target, Client | Server)
    if running and serving:
        raise TritonBuildError(
            f"The argument `{next(iter(serving))}` applies only when the benchmark starts its own server, but this "
            "server is already running. Remove the argument, or benchmark the repository folder instead."
        )
    if isinstance(target, Client):
        return target, None
    if has_url:
        return stack.enter_context(connect(target, name)), None
    if not isinstance(target, Server):
        repository = as_repository(target)
        name = choose_model(repository, name)
        target = stack.enter_context(serve(repository, models=[name], **serving))
    return stack.enter_context(target.client(name)), target._repository


def _load(run: Measurement) -> str:
    return f"{run.rate:g} requests/s" if run.rate else f"concurrency {run.concurrency}"
