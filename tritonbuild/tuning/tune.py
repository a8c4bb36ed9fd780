"""`tune`, which searches for a model's fastest settings and writes them to its repository."""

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
from tritonbuild.parity.precision import AUTO, Precision
from tritonbuild.repository.reader import Repository, as_repository, choose_model, with_dependencies
from tritonbuild.repository.signing import is_signed
from tritonbuild.server.api import serve
from tritonbuild.server.view import needs_gpu
from tritonbuild.tuning.bench import as_numbers
from tritonbuild.tuning.goal import Goal, significant_gain
from tritonbuild.tuning.load import MAX_CALLERS, measure
from tritonbuild.tuning.outputs import compare_outputs
from tritonbuild.tuning.reapply import adopt
from tritonbuild.tuning.result import Trial, Tuning
from tritonbuild.tuning.saved import project_of, write_saved
from tritonbuild.tuning.search import Search
from tritonbuild.tuning.settings import Knobs, Settings, threads_key
from tritonbuild.tuning.variants import Variants
from tritonbuild.tuning.workload import Workload, make_workload

logger = logging.getLogger(__name__)

_SEARCH_SHARE = 0.65  # The fraction of the budget for the search. The rest is for the repeated runs.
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
    """Find a model's fastest instance, thread and batching settings, and write them to its config.

    The model is served on this machine with one combination of settings after another, so run this on a machine
    like the one that will serve it. It works for any backend, including repositories that tritonbuild did not
    build. `max_batch_size` is never changed.

    The best trial must return the same outputs as the original settings under concurrent requests. It is then
    compared with them in 3 to 10 new pairs of runs. It is kept only if it is at least 3% better and a t-test at
    97.5% confidence shows that the gain is not noise. The new settings count as edits of the config, so a rebuild
    keeps them. For a model that was built from a project file, they are saved next to that file, in
    `tritonbuild.tuned.json`. A signed model is signed again.

    Args:
        repo_or_path: The model repository, or its path.
        name: The model to tune. The default is the repository's main model. For an ensemble, its steps are tuned,
            starting with the slowest.
        objective: "throughput" for the most requests per second, or "latency" for the lowest median latency.
        latency_limit_ms: The maximum acceptable p95 latency in milliseconds, for the "throughput" objective only.
            A trial that exceeds it is measured again with fewer callers. By default, there is no limit.
        budget: The approximate total time in seconds. It can be exceeded by the time that three pairs of runs take.
        concurrency: The number of concurrent callers to tune for, from 1 to 1024. The default is 1 for "latency".
            For "throughput", it is 4 per CPU core and at least 8.
        inputs: The requests to send, in any form that `bench` accepts. The default is the examples stored by the
            build.
        parameters: The request parameters to send with every request. By default, none are sent.
        precisions: Reduced precisions to try as well, from "fp16", "int8", "int8-dynamic" and "int8-static". This
            applies only to FP32 ONNX models that tritonbuild built, and each precision must pass the accuracy
            check against the FP32 graph. If one wins, it replaces that graph until the next build, or for good in
            a project. By default, the precision is not changed.
        tolerance: The limits for the accuracy check and for comparing the best trial's outputs, as a `Tolerance`
            or a dict of them by output name. By default, the limits follow from the precision.
        write: Whether to write the best settings to the repository. If False, only report them. They are also
            only reported if a model that is configured for a GPU is measured with `device="cpu"`.
        **serving: Arguments for `serve`, such as `image` or `device`.

    Returns:
        A `Tuning` with every trial, the best one, and whether it was written.

    Raises:
        TritonBuildError: An argument is invalid, there are no requests to send, or the repository changed during
            tuning.
        RequestError: A request does not match the model's signature.
        ServeError: The model could not be served with its original settings.
        InferenceError: Every request of a run with the original settings failed.

    Examples:
        >>> result = tb.tune(repo, budget=2, write=False)
        >>> result.model, result.objective, result.written
        ('model', 'throughput', False)
    """
    start = time.monotonic()
    goal = _goal(objective, concurrency, latency_limit_ms)
    [budget] = as_numbers("budget", budget, float, 1e6)
    named = [precisions] if isinstance(precisions, str) else list(precisions)
    if AUTO in named:
        raise TritonBuildError(
            "The argument `precisions` must name the precisions to try, such as 'int8'. To have one chosen under the "
            "strict limits, rebuild the model with the precision 'auto'."
        )
    reduced = [precision for precision in map(Precision, named) if precision is not Precision.FP32]
    repository = as_repository(repo_or_path)
    name = choose_model(repository, name)
    names = with_dependencies(repository, [name])
    elsewhere = _measured_elsewhere(repository, names, serving) if write else None
    if elsewhere:
        logger.warning("%s", elsewhere)
        write = False
    for linked in [own for own in names if write and (repository.path / own).is_symlink()]:
        raise TritonBuildError(
            f"The model folder {repository.path / linked} is a symbolic link, so the tuned settings cannot be "
            "written to it. Tune the repository that it points into, or only report the results with "
            "`tb.tune(write=False)`."
        )
    seconds = min(5.0, budget / _RUNS_IN_A_BUDGET)
    with staging_area(repository.path.resolve()) as stage:
        variants = Variants(repository, names, stage)
        with serve(repository, models=[name], **serving) as server, server.client(name) as present:
            loading = time.monotonic() - start
            workload = make_workload(present, repository, inputs, parameters, "tune")
            knobs = _knobs(present, repository, names)
            logger.info("Measuring model '%s' with its original settings", name)
            measure(present, workload, seconds / 4, goal.concurrency)
            run = goal.measure(present, workload, seconds)
            shares = {step.name: step.compute_ms for step in run.steps}
            busiest = max(knobs.values(), key=lambda own: shares.get(own.name, 0))
            first = Trial(f"original: {busiest.present}", {}, run)
            search = Search(name, goal, workload, variants, serving, seconds)
            search.longest = loading + seconds
            search.run(first, knobs, reduced, tolerance, start + _SEARCH_SHARE * budget)
            best, gain, verdict = search.best, 1.0, "No trial was better than the original settings."
            if best:
                changed = search.settings[best]
                winner = search.repository(changed)
                coarsest = max(own.precision or Precision.FP32 for own in changed.values())
                with search.serving(winner) as other:
                    try:
                        comparison = compare_outputs(present, other, workload, coarsest, tolerance)
                        gain, confirmed, verdict = _repeat(
                            present, other, workload, goal, seconds, start + budget
                        )
                    except ParityError as error:
                        confirmed, verdict = False, f"Its outputs differ from the original outputs: {error}"
                if confirmed and coarsest.reduction and name not in changed and repository.report(name):
                    variants.record_accuracy(winner, name, comparison)
                if not confirmed:
                    outcome = "was discarded"
                elif write:
                    outcome = "was written to the repository"
                else:
                    why = "it was measured on another device" if elsewhere else "writing is turned off"
                    outcome = f"is the best, but was not written because {why}"
                verdict = f"Trial {best} {outcome}. {verdict}."
                best, gain = (best, gain) if confirmed else (0, 1.0)
        if best and write:
            search.notes += _write(variants, repository, winner, changed)
    if not goal.is_within_limit(search.trials[best].result):
        search.notes.append(
            f"The p95 latency exceeds the limit of {goal.limit_ms:g} ms even with a single caller."
        )
    return Tuning(
        name, objective, tuple(search.trials), best, gain, bool(best and write), verdict, tuple(search.notes)
    )


def _write(
    variants: Variants, repository: Repository, winner: Repository, changed: Mapping[str, Settings]
) -> list[str]:
    """Publish the best trial. For the models of a project, also save the settings, and return a note that says so."""
    projects = {name: path for name in changed if (path := project_of(repository.path, name))}
    entries = {name: adopt(winner.path / name, changed[name]) for name in projects}
    variants.publish(winner)
    return [
        f"The settings were saved in {write_saved(path, entries)}. Commit that file, and every build applies them."
        for path in set(projects.values())
    ]


def _goal(objective: str, concurrency: int | None, limit_ms: float | None) -> Goal:
    if objective not in ("throughput", "latency"):
        raise TritonBuildError(
            f"The argument `objective` must be 'throughput' or 'latency', but it is {objective!r}."
        )
    if objective == "latency" and limit_ms is not None:
        raise TritonBuildError(
            "The argument `latency_limit_ms` applies only when tuning for throughput, but the objective is latency. "
            'Remove the limit, or use `tb.tune(objective="throughput")`.'
        )
    as_numbers("latency_limit_ms", limit_ms, float, 1e9)
    usual = 1 if objective == "latency" else max(8, 4 * usable_cores())
    callers = as_numbers("concurrency", usual if concurrency is None else concurrency, int, MAX_CALLERS)
    return Goal(objective, max(callers), limit_ms)


def _measured_elsewhere(repository: Repository, names: list[str], serving: Mapping[str, Any]) -> str | None:
    """Return a warning if a model is measured on the CPU but deployed on a GPU, where other settings are best."""
    for name in names if serving.get("device") == "cpu" else ():
        if needs_gpu(repository.config(name)):
            return (
                f"Model '{name}' is configured for a GPU, but the argument `device` is \"cpu\". The results will be "
                "reported but not written, because they do not apply to a GPU. To write settings, tune on a GPU."
            )
    return None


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
    """Compare the best trial with the original settings in new, alternating runs.

    The runs from the search cannot be reused, because picking the best of them favors a trial that was lucky.
    Returns the gain, whether it is significant, and a description of the result.
    """
    logger.info("Comparing the best trial with the original settings in repeated runs")
    pairs = goal.measure_in_pairs((present, workload), (other, workload), seconds, deadline)
    ratios = [goal.score(after) / goal.score(before) for before, after in pairs]
    gain, confirmed = significant_gain(ratios)
    if goal.objective == "latency":
        what, spread = f"{1 / gain:.2f}x the original median latency", sorted(1 / ratio for ratio in ratios)
    else:
        what, spread = f"{gain:.2f}x the original throughput", sorted(ratios)
    summary = f"It had {what} over {len(ratios)} pairs of runs (from {spread[0]:.2f}x to {spread[-1]:.2f}x)"
    return gain, confirmed, summary if confirmed else f"{summary}, which is not a clear improvement"
