"""Proving that a row's answer is the same alone and in a batch, before callers may share one."""

from dataclasses import dataclass

import numpy as np

from tritonbuild.builder.axes import Axes
from tritonbuild.builder.options import DEFAULT_MAX_BATCH_SIZE
from tritonbuild.builder.proof.parity import Judge
from tritonbuild.builder.proof.probes import Case, Prober, Run
from tritonbuild.errors import BuildError
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import BATCH

_ROWS_ALONE = 8  # Of a larger batch, this many rows are run alone, the first and the last among them.


@dataclass(frozen=True)
class Batching:
    max_batch_size: int
    reason: str


def largest_batch(prober: Prober, asked: int | None) -> int:
    """The batch size to prove: the one asked for, or the default, halved until the source takes it."""
    if asked:
        return asked
    size = DEFAULT_MAX_BATCH_SIZE if asked is None else 4
    while size > 1 and BATCH in prober.axes.names and prober.batch(size) is None:
        size //= 2
    return size


def decide_batching(
    run: Run, prober: Prober, axes: Axes, judge: Judge, cases: list[Case], asked: int | None
) -> Batching:
    """Batch if the rows of `run` are independent. Fails the build where they are not and `asked` is a size."""
    if asked == 0:
        return Batching(0, "off, as asked")
    size = largest_batch(prober, asked)
    obstacle = _obstacle(run, prober, axes, judge, cases, size)
    if obstacle is None:
        return Batching(size, f"up to {size} rows; a row's answer is the same alone and in a batch")
    if asked:
        raise BuildError(
            f"max_batch_size={asked} would let Triton put different callers' rows in one batch, but "
            f"{obstacle}. Leave max_batch_size out or set it to 0, and each request is run as it came."
        )
    return Batching(0, f"off, because {obstacle}")


def _obstacle(run: Run, prober: Prober, axes: Axes, judge: Judge, cases: list[Case], size: int) -> str | None:
    if BATCH not in axes.names:
        return "the first axis has a fixed size"
    for name in sorted(judge.unstable):
        return f"output '{name}' differs from call to call, so rows cannot be compared"
    for name, labels in axes.labels.items():
        if labels[:1] != (BATCH,):
            return f"input '{name}' has no batch axis"
    batches = [prober.batch(rows) for rows in sorted({1, 2, size})]
    for rows, case in zip(sorted({1, 2, size}), batches, strict=True):
        if case is None:
            return f"the source does not take a batch of {rows}"
    # Other signs and magnitudes too: a model may couple its rows only past some threshold.
    several = {c.about: c for c in [*filter(None, batches), *cases] if axes.size(c.inputs, BATCH) > 1}
    for case in several.values():
        if obstacle := _coupling(run, case, axes.size(case.inputs, BATCH), judge):
            return obstacle
    if not any(_has_different_rows(case.inputs) for case in several.values()):
        return "all rows of the examples are equal, which proves nothing; give two different ones"
    return None


def _coupling(run: Run, case: Case, rows: int, judge: Judge) -> str | None:
    together = run(case.inputs)
    for name, array in together.items():
        if array.shape[:1] != (rows,):
            return f"output '{name}' has shape {list(array.shape)} for {rows} rows"
    for row in sorted(set(np.linspace(0, rows - 1, min(rows, _ROWS_ALONE)).round().astype(int))):
        try:
            alone = run(_row(case.inputs, row))
        except Exception as error:
            return f"a row of {case} fails alone: {error}"
        alone_case = Case(case.about, _row(case.inputs, row), _row(together, row))
        if mismatch := judge.mismatch(alone_case, alone, source=run):
            return f"the rows are not independent: for row {row} of {case}, run alone, {mismatch.detail}"
    return None


def _row(tensors: Tensors, row: int) -> Tensors:
    return {name: array[row : row + 1] for name, array in tensors.items()}


def _has_different_rows(tensors: Tensors) -> bool:
    return any((array != array[:1]).any() for array in tensors.values())
