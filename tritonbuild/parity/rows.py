"""Looking for rows that affect each other, before callers may share a batch."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from tritonbuild.errors import BuildError
from tritonbuild.parity.axes import Axes
from tritonbuild.parity.cases import Case, Origin, Run, counted
from tritonbuild.parity.evidence import blank_outputs
from tritonbuild.parity.judge import Judge
from tritonbuild.parity.probes import Prober
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH

DEFAULT_MAX_BATCH_SIZE = 32
_ROWS_ALONE = 9  # Of a large model's batch, with the first, the middle and the last among them.
_OBVIOUS = 1e-4  # Of the output's largest value.


@dataclass(frozen=True)
class Batching:
    """Whether Triton may merge requests, and why.

    Attributes:
        keeps_batch_axis: As in `Signature`. Only a model that obviously has no rows goes without, so that
            finding a subtle interaction, or not being asked to batch, never changes what callers send.
    """

    max_batch_size: int
    reason: str
    keeps_batch_axis: bool = False


@dataclass(frozen=True)
class Obstacle:
    """A reason not to batch.

    Attributes:
        is_obvious: Whether the shapes show it, or a large difference on plain noise.
        is_seen: False where it is only that the probes could not have shown anything.
    """

    text: str
    is_obvious: bool = True
    is_seen: bool = True


def largest_batch(prober: Prober, asked: int | None) -> int:
    """The batch size to prove: the one asked for, or the default, halved until the source takes it."""
    if asked:
        return asked
    size = DEFAULT_MAX_BATCH_SIZE if asked is None else 4
    while size > 1 and BATCH in prober.axes.names and prober.batch(size) is None:
        size //= 2
    return size


def decide_batching(
    run: Run, prober: Prober, axes: Axes, judge: Judge, cases: list[Case], asked: int | None, by_default: bool
) -> Batching:
    """Batch where no probe sees the rows of `run` interact, if that is `asked` for or is done `by_default`.

    Fails the build where they do interact and `asked` is a size.
    """
    if asked == 0:
        return Batching(0, "off, as asked")
    size = largest_batch(prober, asked)
    judge.learn(cases)
    several = [case for case in cases if BATCH in axes.names and axes.size(case.inputs, BATCH) > 1]
    obstacle = _shape_obstacle(prober, axes, judge, size) or _value_obstacle(
        run, judge, several, size if prober.is_light else _ROWS_ALONE
    )
    if asked and obstacle and obstacle.is_seen:
        raise BuildError(
            f"max_batch_size={asked} would let Triton put different callers' rows in one batch, but "
            f"{obstacle.text}. Leave max_batch_size out or set it to 0, and each request is run as it came."
        )
    seen = f"a row's answer was the same alone and in a batch on {counted(len(several), 'probe')}"
    if asked and obstacle:
        return Batching(size, f"up to {size} rows, as asked; not checked, because {obstacle.text}")
    if obstacle:
        return Batching(0, f"off, because {obstacle.text}", not obstacle.is_obvious)
    if asked or by_default:
        return Batching(size, f"up to {size} rows; {seen}")
    return Batching(
        0,
        f"off, as for all Python code unless you ask; {seen}, which cannot cover every input and parameter. If your "
        f"code never mixes rows, pass max_batch_size={size} (--max-batch-size) to merge callers' requests",
        keeps_batch_axis=True,
    )


def _shape_obstacle(prober: Prober, axes: Axes, judge: Judge, size: int) -> Obstacle | None:
    if BATCH not in axes.names:
        return Obstacle("the first axis has a fixed size")
    for name in sorted(judge.unstable):
        return Obstacle(f"output '{name}' differs from call to call, so rows cannot be compared")
    for name, labels in axes.labels.items():
        if labels[:1] != (BATCH,):
            return Obstacle(f"input '{name}' has no batch axis")
    for rows in sorted({1, 2, size}):
        if prober.batch(rows) is None:
            return Obstacle(f"the source does not take a batch of {rows}")
    return None


def _value_obstacle(run: Run, judge: Judge, several: Sequence[Case], most_alone: int) -> Obstacle | None:
    subtle = None
    for case in sorted(several, key=lambda case: (case.origin.is_derived, case.origin is Origin.EXAMPLE)):
        if subtle and case.origin.is_derived:
            break
        for obstacle in _interactions(run, judge, case, most_alone):
            if obstacle.is_obvious and not case.origin.is_derived:
                return obstacle
            subtle = subtle or Obstacle(obstacle.text, is_obvious=False)
    if subtle:
        return subtle
    if not any((a != a[:1]).any() for c in several if not c.origin.is_derived for a in c.inputs.values()):
        text = "all rows of the examples are equal, which proves nothing; give two different ones"
        return Obstacle(text, is_seen=False)
    if len(blank_outputs(several)) == len(several[0].outputs):
        text = "every probe got an empty or constant answer, which proves nothing; give an example that gets another"
        return Obstacle(text, is_obvious=False, is_seen=False)
    return None


def _interactions(run: Run, judge: Judge, case: Case, most_alone: int) -> Iterator[Obstacle]:
    rows = len(next(iter(case.inputs.values())))
    try:
        together = run(case.inputs)
    except Exception:  # A batch that fails gives nobody a wrong answer.
        return
    for name, array in together.items():
        if array.shape[:1] != (rows,):
            yield Obstacle(f"output '{name}' has shape {list(array.shape)} for {rows} rows")
            return
    spread = np.linspace(0, rows - 1, min(rows, max(2, most_alone))).round().astype(int)
    for row in sorted({rows // 2, *spread}):
        # Kernels treat NaN differently at other sizes, so there the row gets copies of itself as company.
        company, place = ([row] * rows, row) if case.origin is Origin.MISSING else ([row], 0)
        try:
            alone = _take(run(_take(case.inputs, company)), [place])
        except Exception as error:
            yield Obstacle(f"a row of {case} fails alone: {error}")
            return
        on_its_own = Case(case.about, _take(case.inputs, [row]), alone)
        for found in judge.mismatches(on_its_own, _take(together, [row])):
            text = f"the rows are not independent: row {row} of {case} has another answer alone"
            yield Obstacle(f"{text}. In the batch, {found.detail}", found.size > _OBVIOUS)


def _take(tensors: Tensors, rows: list[int]) -> Tensors:
    return {name: array[rows] for name, array in tensors.items()}
