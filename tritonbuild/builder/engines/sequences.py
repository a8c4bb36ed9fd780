"""What all stateful models share: the defaults of the sequence batcher, and the sequences to check them with."""

from collections.abc import Sequence
from typing import NamedTuple

from tritonbuild.builder.artifact import SequenceCases, StatefulRun
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.host.imports import describe
from tritonbuild.parity.cases import Case, counted
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.sequences import Position, sequence_id

# By default, Triton ends a sequence after one idle second, and makes a second sequence wait until the first has ended.
_IDLE_SECONDS = 60
_OPEN_SEQUENCES = 256
_MIN_REQUESTS = 4


class Batcher(NamedTuple):
    """The sequence batcher of a stateful model.

    Attributes:
        defaults: A config with the settings that the user's config leaves open.
        slots: How many sequences one instance can have open.
        note: The report's note on the settings.
    """

    defaults: ModelConfig
    slots: int
    note: str


def choose_batcher(serving: Serving, max_batch_size: int) -> Batcher:
    asked, defaults = serving.extra_config.sequence_batching, configs.parse("sequence_batching { }")
    idle = asked.max_sequence_idle_microseconds
    if not idle:
        idle = defaults.sequence_batching.max_sequence_idle_microseconds = _IDLE_SECONDS * 1_000_000
    if asked.HasField("direct"):
        slots, field = max(1, max_batch_size), "max_batch_size"
    else:
        slots, field = asked.oldest.max_candidate_sequences, "oldest.max_candidate_sequences"
        if not slots:
            slots = defaults.sequence_batching.oldest.max_candidate_sequences = _OPEN_SEQUENCES
    note = (
        f"each instance keeps up to {counted(slots, 'sequence')} open (`{field}`), and a sequence ends after "
        f"{idle / 1e6:g} s without a request (`max_sequence_idle_microseconds`)"
    )
    return Batcher(defaults, slots, note)


def single_rows(requests: Sequence[Tensors]) -> list[Tensors]:
    """Split requests into their rows. With batching, Triton accepts only one row in a request of a sequence."""
    rows = []
    for request in requests:
        sizes = {array.shape[:1] for array in request.values()}
        if len(sizes) > 1 or sizes & {(), (1,)}:
            rows.append(request)
        else:
            rows += [{name: a[row : row + 1] for name, a in request.items()} for row in range(*min(sizes))]
    return rows


def record_sequences(run: StatefulRun, examples: Sequence[Tensors], config: ModelConfig) -> SequenceCases:
    """Run the source model on two sequences, one after the other. Each consists of the examples, repeated if few."""
    length = max(_MIN_REQUESTS, len(examples))
    positions, cases = [], []
    for number in (1, 2):
        for step in range(length):
            position = Position(sequence_id(config, number), step == 0, step == length - 1)
            inputs, about = dict(examples[step % len(examples)]), f"request {step + 1} of sequence {number}"
            try:
                cases.append(Case(about, inputs, run(inputs, position)))
            except Exception as error:
                raise BuildError(
                    f"The source model fails on {Case(about, inputs, {})}: {describe(error).rstrip('.')}. The build "
                    f"sends the examples in order as one sequence, and repeats them to reach {_MIN_REQUESTS} requests. "
                    "Provide examples that are a valid sequence."
                ) from error
            positions.append(position)
    return SequenceCases(positions, cases)


def interleaved(recorded: SequenceCases) -> SequenceCases:
    """Alternate between the two sequences. The second stays two requests behind, so that their states differ."""
    length = len(recorded.cases) // 2
    order = sorted(range(2 * length), key=lambda index: index if index < length else index - length + 1.5)
    return SequenceCases([recorded.positions[i] for i in order], [recorded.cases[i] for i in order])
