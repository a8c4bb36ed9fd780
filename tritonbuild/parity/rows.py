"""Checks that the output for one row does not depend on other rows, before Triton is allowed to merge requests."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Origin, Run, counted
from tritonbuild.parity.comparator import Comparator
from tritonbuild.parity.evidence import blank_outputs
from tritonbuild.parity.probes import Prober
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH

DEFAULT_MAX_BATCH_SIZE = 32
# How many rows of a batch are also run alone for a large model. They include the first, middle and last rows.
_ROWS_ALONE = 9
_OBVIOUS = 1e-4  # A difference is obvious if it is more than this fraction of the output's largest value.


@dataclass(frozen=True)
class Batching:
    """Whether Triton may merge requests into batches, and why.

    Attributes:
        reason: The text of the report's "batching" line.
        keeps_batch_axis: See `Signature`. With batching off, it is false only if the model obviously does not work
            row by row. That way, finding a subtle dependency between rows, or not enabling batching, never changes
            the tensors that clients send.
    """

    max_batch_size: int
    reason: str
    keeps_batch_axis: bool = False


@dataclass(frozen=True)
class Obstacle:
    """A reason not to batch.

    Attributes:
        is_obvious: Whether it shows in the shapes, or as a large difference on purely random inputs.
        is_observed: False if no problem was seen, but the probes were unable to reveal one.
    """

    text: str
    is_obvious: bool = True
    is_observed: bool = True


def largest_batch(prober: Prober, asked: int | None) -> int:
    """Return the largest batch size to check.

    This is the size that the user asked for. Otherwise it is the default, halved until the source model accepts it.
    """
    if asked:
        return asked
    size = DEFAULT_MAX_BATCH_SIZE if asked is None else 4
    while size > 1 and BATCH in prober.axes.names and prober.batch(size) is None:
        size //= 2
    return size


def decide_batching(
    run: Run,
    prober: Prober,
    axes: Axes,
    comparator: Comparator,
    cases: list[Case],
    asked: int | None,
    by_default: bool,
) -> Batching:
    """Decide whether Triton may merge requests for the model that `run` runs.

    Batching is turned on if no probe finds a dependency between rows, and either the user requested a batch size
    (`asked`) or `by_default` is true. Raises `BuildError` if the user requested a batch size and an obstacle was
    observed.
    """
    if asked == 0:
        return Batching(0, "off, as requested")
    size = largest_batch(prober, asked)
    comparator.learn(cases)
    several = [case for case in cases if BATCH in axes.names and axes.size(case.inputs, BATCH) > 1]
    obstacle = _shape_obstacle(prober, axes, comparator, size) or _value_obstacle(
        run, comparator, several, size if prober.is_light else _ROWS_ALONE
    )
    if asked and obstacle and obstacle.is_observed:
        raise BuildError(
            f"The model cannot use `max_batch_size: {asked}`, which lets Triton merge separate requests into one "
            f"batch, because {obstacle.text}. Leave the maximum batch size unset or set it to 0, so that Triton "
            "runs each request separately."
        )
    seen = f"rows had the same output alone as in a batch in {counted(len(several), 'test input')}"
    if asked and obstacle:
        return Batching(
            size,
            f"up to {size} rows, as requested; whether rows are independent was not checked, because {obstacle.text}",
        )
    if obstacle:
        return Batching(0, f"off, because {obstacle.text}", not obstacle.is_obvious)
    if asked or by_default:
        return Batching(size, f"up to {size} rows; {seen}")
    return Batching(
        0,
        f"off, which is the default for Python code; {seen}, but tests cannot cover every input and parameter. "
        "If the output for one row never depends on other rows, you can let Triton merge requests with "
        f"`tb.build(max_batch_size={size})`",
        keeps_batch_axis=True,
    )


def _shape_obstacle(prober: Prober, axes: Axes, comparator: Comparator, size: int) -> Obstacle | None:
    if BATCH not in axes.names:
        return Obstacle("the first axis of the inputs has a fixed size")
    for name in sorted(comparator.unstable):
        return Obstacle(
            f"output '{name}' changes between runs on the same input, so its rows cannot be compared"
        )
    for name, labels in axes.labels.items():
        if labels[:1] != (BATCH,):
            return Obstacle(f"input '{name}' has no batch axis")
    for rows in sorted({1, 2, size}):
        if prober.batch(rows) is None:
            return Obstacle(f"the source model does not accept a batch of size {rows}")
    return None


def _value_obstacle(
    run: Run, comparator: Comparator, several: Sequence[Case], max_rows_alone: int
) -> Obstacle | None:
    subtle = None
    for case in sorted(several, key=lambda case: (case.origin.is_derived, case.origin is Origin.EXAMPLE)):
        if subtle and case.origin.is_derived:
            break
        for obstacle in _interactions(run, comparator, case, max_rows_alone):
            if obstacle.is_obvious and not case.origin.is_derived:
                return obstacle
            subtle = subtle or Obstacle(obstacle.text, is_obvious=False)
    if subtle:
        return subtle
    if not any((a != a[:1]).any() for c in several if not c.origin.is_derived for a in c.inputs.values()):
        text = (
            "all rows of the examples are identical, so the check cannot detect whether one row affects another. "
            "Provide examples with at least two different rows"
        )
        return Obstacle(text, is_observed=False)
    if len(blank_outputs(several)) == len(several[0].outputs):
        text = (
            "the output was empty or constant for every test input, so the check cannot detect whether one row "
            "affects another. Add an example that produces a different output"
        )
        return Obstacle(text, is_obvious=False, is_observed=False)
    return None


def _interactions(run: Run, comparator: Comparator, case: Case, max_rows_alone: int) -> Iterator[Obstacle]:
    rows = len(next(iter(case.inputs.values())))
    try:
        together = run(case.inputs)
    except Exception:  # A batch that raises an error cannot return a wrong result to any request.
        return
    for name, array in together.items():
        if array.shape[:1] != (rows,):
            yield Obstacle(
                f"output '{name}' does not have one row for each input row (its shape is {list(array.shape)} for "
                f"a batch of size {rows})"
            )
            return
    spread = np.linspace(0, rows - 1, min(rows, max(2, max_rows_alone))).round().astype(int)
    for row in sorted({rows // 2, *spread}):
        # Kernels can treat NaN differently at different batch sizes. For inputs with missing values, keep the
        # batch size and fill the batch with copies of the row, instead of running the row alone.
        batch_rows, place = ([row] * rows, row) if case.origin is Origin.MISSING else ([row], 0)
        try:
            alone = _take(run(_take(case.inputs, batch_rows)), [place])
        except Exception as error:
            yield Obstacle(f"row {row} of {case} causes an error when it is run alone: {error}")
            return
        on_its_own = Case(case.about, _take(case.inputs, [row]), alone)
        for found in comparator.mismatches(on_its_own, _take(together, [row])):
            text = (
                f"the output for one row depends on other rows in the batch. Row {row} of {case} has a different "
                "output when it is run alone"
            )
            yield Obstacle(f"{text}. In the batch, {found.detail}", found.size > _OBVIOUS)


def _take(tensors: Tensors, rows: list[int]) -> Tensors:
    return {name: array[rows] for name, array in tensors.items()}
