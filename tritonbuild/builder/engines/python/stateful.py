"""Records the sequences that check a spec which takes `sequence`."""

from typing import NamedTuple

from tritonbuild.builder.artifact import SequenceCases
from tritonbuild.builder.engines.python.observed import Observed
from tritonbuild.builder.engines.sequences import Batcher, choose_batcher, interleaved, record_sequences
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.parity.comparator import Comparator


class Stateful(NamedTuple):
    batcher: Batcher
    sequences: SequenceCases
    warnings: tuple[str, ...]


def examine_state(observed: Observed, comparator: Comparator, serving: Serving) -> Stateful:
    batcher = choose_batcher(serving, serving.max_batch_size or 0)
    recorded = record_sequences(observed, observed.examples, serving.extra_config)
    if serving.max_batch_size:
        _check_one_row(recorded, serving.max_batch_size)
    for position, case in zip(recorded.positions, recorded.cases, strict=True):
        changes = comparator.changes(case, observed(case.inputs, position))
        comparator.unstable.update(change.output for change in changes)
    if batcher.slots < 2:
        return Stateful(batcher, recorded, ())
    mixed = interleaved(recorded)
    if (failure := mixed.compare(observed, comparator).failure) is None:
        return Stateful(batcher, mixed, ())
    warning = (
        f"the spec's outputs change when another sequence is open at the same time: {failure}. One caller's requests "
        "can then affect another's. Keep each sequence's state in `sequence.state`"
    )
    for position, case in zip(recorded.positions, recorded.cases, strict=True):
        observed(case.inputs, position)  # This ends the sequences that the failed comparison left open.
    return Stateful(batcher, recorded, (warning,))


def _check_one_row(recorded: SequenceCases, asked: int) -> None:
    for case in recorded.cases:
        for name, array in (*case.inputs.items(), *case.outputs.items()):
            if array.shape[:1] != (1,):
                raise BuildError(
                    f"With `max_batch_size: {asked}`, every input and output in a sequence must have exactly one row, "
                    f"but '{name}' has shape {list(array.shape)} for the examples. Leave the maximum batch size unset, "
                    "so that a request can have any shape."
                )
