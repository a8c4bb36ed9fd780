"""`tune`."""

import logging
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tritonbuild.builder.publish.staging import staging_area
from tritonbuild.client.measuring import served_config
from tritonbuild.client.sync import Client
from tritonbuild.errors import ParityError, TritonBuildError
from tritonbuild.host.cores import usable_cores
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.reader import Repository, as_repository, choose_model, with_dependencies
from tritonbuild.repository.signing import is_signed
from tritonbuild.server.api import serve
from tritonbuild.tuning.answers import compare_answers
from tritonbuild.tuning.bench import as_numbers
from tritonbuild.tuning.goal import LEAST_PAIRS, MOST_PAIRS, Goal, proven_gain
from tritonbuild.tuning.load import MAX_CALLERS, measure
from tritonbuild.tuning.result import Trial, Tuning
from tritonbuild.tuning.search import Search
from tritonbuild.tuning.settings import Knobs, threads_key
from tritonbuild.tuning.variants import Variants
from tritonbuild.tuning.workload import Workload, make_workload

logger = logging.getLogger(__name__)

_SEARCH_SHARE = 0.65  # Of the budget. The rest is for the repeated runs.
_RUNS_IN_A_BUDGET = 60


def tune(
    repo_or_path: Repository | str | os.PathLike[str],
    name: str | None = None,
    *,
    objective: Literal["throughput", "latency"] = "throughput",
    latency_limit_ms: float | None = None,
    budget: float = 120.0,
    concurrency: int | None = None,
    inputs: Any = None,
    parameters: Mapping[str, Any] | None = None,
    precisions: Sequence[str] = (),
    tolerance: Tolerances = None,
    write: bool = True,
    **serving: Any,
) -> Tuning:
    """Search for a model's best instances, threads and batching on this machine, and write them back.

    The repository changes only if repeated runs show a gain, and the answers stay the same.

    Args:
        name: The model. By default, the repository's main one. An ensemble's steps are tuned.
        objective: "throughput", or "latency" for the lowest median.
        latency_limit_ms: For throughput, the highest p95 latency that is acceptable.
        budget: About how many seconds to take.
        concurrency: The callers to tune for. By default 1 for latency, and for throughput 4 a core, at least 8.
        inputs: As for `bench`. By default, the build's examples.
        parameters: Each request's parameters.
        precisions: Those to try as well, such as `["int8"]`. One that wins replaces the model's FP32 graph.
        tolerance: The limits for those, as for `build`.
        write: False only reports.
        serving: Arguments of `serve`, such as `image` or `device`.
    """
    start = time.monotonic()
    goal = _goal(objective, concurrency, latency_limit_ms)
    [budget] = as_numbers("budget", budget, float, 1e6)
    allowed = map(Precision, [precisions] if isinstance(precisions, str) else precisions)
    reduced = [precision for precision in allowed if precision is not Precision.FP32]
    repository = as_repository(repo_or_path)
    name = choose_model(repository, name)
    names = with_dependencies(repository, [name])
    for linked in [own for own in names if write and (repository.path / own).is_symlink()]:
        raise TritonBuildError(
            f"{repository.path / linked} is a link. Tune the repository that it points into."
        )
    seconds = min(5.0, budget / _RUNS_IN_A_BUDGET)
    with staging_area(repository.path.resolve()) as stage:
        variants = Variants(repository, names, stage)
        with serve(repository, models=[name], **serving) as server, server.client(name) as present:
            loading = time.monotonic() - start
            workload = make_workload(present, repository, inputs, parameters)
            knobs = _knobs(present, repository, names)
            logger.info("Measuring it as it is")
            measure(present, workload, seconds / 4, goal.concurrency)
            run = goal.measure(present, workload, seconds)
            shares = {step.name: step.compute_ms for step in run.steps}
            busiest = max(knobs.values(), key=lambda own: shares.get(own.name, 0))
            first = Trial(f"as it was: {busiest.present}", {}, run)
            search = Search(name, goal, workload, variants, serving, seconds)
            search.longest = loading + seconds
            search.run(first, knobs, reduced, tolerance, start + _SEARCH_SHARE * budget)
            best, gain, verdict = search.best, 1.0, "No other settings were better, so nothing was changed."
            if best:
                changed = search.settings[best]
                winner = search.repository(changed)
                coarsest = max(own.precision or Precision.FP32 for own in changed.values())
                with search.serving(winner) as other:
                    try:
                        answers = compare_answers(present, other, workload, coarsest, tolerance)
                        gain, proven, verdict = _repeat(
                            present, other, workload, goal, seconds, start + budget
                        )
                    except ParityError as error:
                        proven, verdict = False, f"it answers differently: {error}"
                if proven and coarsest.reduction and name not in changed and repository.report(name):
                    variants.record_accuracy(winner, name, answers)
                outcome = (
                    "was not kept" if not proven else "was written" if write else "was not written, as asked"
                )
                verdict = f"Trial {best} {outcome}: {verdict}."
                best, gain = (best, gain) if proven else (0, 1.0)
        if best and write:
            variants.publish(winner)
    if not goal.is_within_limit(search.trials[best].result):
        search.notes.append(f"Even one caller waits longer than the limit of {goal.limit_ms:g} ms.")
    return Tuning(
        name, objective, tuple(search.trials), best, gain, bool(best and write), verdict, tuple(search.notes)
    )


def _goal(objective: str, concurrency: int | None, limit_ms: float | None) -> Goal:
    if objective not in ("throughput", "latency"):
        raise TritonBuildError(f"objective must be 'throughput' or 'latency', not {objective!r}.")
    if objective == "latency" and limit_ms is not None:
        raise TritonBuildError("A latency limit is for the throughput objective. Leave one of the two out.")
    as_numbers("latency_limit_ms", limit_ms, float, 1e9)
    usual = 1 if objective == "latency" else max(8, 4 * usable_cores())
    callers = as_numbers("concurrency", usual if concurrency is None else concurrency, int, MAX_CALLERS)
    return Goal(objective, max(callers), limit_ms)


def _knobs(client: Client, repository: Repository, names: list[str]) -> dict[str, Knobs]:
    served = {name: served_config(client, name) for name in names}
    return {
        name: Knobs(
            name, repository.config(name), config, threads_key(config, is_signed(repository.path / name))
        )
        for name, config in served.items()
        if not config.HasField("ensemble_scheduling")
    }


def _repeat(
    present: Client, other: Client, workload: Workload, goal: Goal, seconds: float, deadline: float
) -> tuple[float, bool, str]:
    """Fresh runs in turns, since the search's own favoured whichever trial was lucky."""
    logger.info("Repeating the best against the model as it was")
    ratios: list[float] = []
    pair = 0.0
    while len(ratios) < LEAST_PAIRS or (len(ratios) < MOST_PAIRS and time.monotonic() + pair < deadline):
        start = time.monotonic()
        order = [present, other] if len(ratios) % 2 else [other, present]
        scores = {client: goal.score(goal.measure(client, workload, seconds)) for client in order}
        ratios.append(scores[other] / scores[present])
        pair = time.monotonic() - start
    gain, proven = proven_gain(ratios)
    if goal.objective == "latency":
        what, spread = f"{1 / gain:.2f}x the median latency", sorted(1 / ratio for ratio in ratios)
    else:
        what, spread = f"{gain:.2f}x the throughput", sorted(ratios)
    finding = f"{what} over {len(ratios)} pairs of runs, from {spread[0]:.2f}x to {spread[-1]:.2f}x"
    return gain, proven, finding if proven else f"{finding}, is no clear gain"
