"""What a Hugging Face task tells the engine about its network, so that the engine can optimize it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.quality import Ranking
from tritonbuild.repository.dtypes import Tensors


class Samples(NamedTuple):
    """Realistic inputs for a reduced precision: some to calibrate it, and others to measure its quality.

    Attributes:
        noun: What one input is, for the report.
    """

    calibration: Sequence[Tensors]
    held_out: Sequence[Tensors]
    noun: str
    ranking: Ranking | None = None


@dataclass(frozen=True)
class Fitting:
    """Where a network will run, and what it will get.

    Attributes:
        threads: The number of threads of one instance on a CPU.
        samples: Returns samples of the network's inputs, if the task has any.
        tolerance: The user's tolerance for the whole task.
    """

    on_gpu: bool
    threads: int
    is_text: bool
    samples: Callable[[], Samples] | None
    tolerance: Tolerances
