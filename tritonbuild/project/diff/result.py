"""The result of `diff`."""

from dataclasses import dataclass
from typing import Literal

from tritonbuild.parity.differences import OutputDiff


@dataclass(frozen=True)
class Change:
    """One difference in a signature, a config or a source.

    Attributes:
        about: What changed, such as "input 'ids'" or "instance_group[0].count".
        old: The old value as text, or None if there was none.
        new: The new value as text, or None if there is none.
        breaking: Whether a caller that works with the old model can fail with the new one.
    """

    about: str
    old: str | None
    new: str | None
    breaking: bool = False


@dataclass(frozen=True)
class Answers:
    """How two models answered the same requests.

    Attributes:
        inputs: What the requests were, such as "2 examples and 17 probes".
        requests: The number of requests that were compared. One that both models reject does not count.
        differing: How many of them got a different answer, or failed on only one side.
        outputs: The differences in each output that both models have.
        failures: The first error of each side that the other did not have, with the number of such requests.
        not_compared: What could not be compared, and why.
    """

    inputs: str
    requests: int
    differing: int
    outputs: tuple[OutputDiff, ...] = ()
    failures: tuple[str, ...] = ()
    not_compared: tuple[str, ...] = ()


@dataclass(frozen=True)
class Speed:
    """Two models measured in alternating runs at one level of load.

    Attributes:
        concurrency: The number of concurrent callers.
        throughput: The median requests per second of the old and of the new model.
        p50_ms: Their median latencies in milliseconds.
        ratio: The new model's throughput divided by the old one's, as a geometric mean over the pairs of runs.
        is_clear: Whether the difference is at least 3%, and too consistent to be noise.
    """

    concurrency: int
    throughput: tuple[float, float]
    p50_ms: tuple[float, float]
    ratio: float
    is_clear: bool


@dataclass(frozen=True)
class ModelDiff:
    """The differences in one model, including its parts.

    Attributes:
        name: The model's name.
        status: "same", "changed", "added" or "removed". Speed does not affect it.
        breaking: Whether the model was removed, or a change to its signature is breaking.
        signature: The changes to its inputs and outputs.
        config: The changes to other fields of its config.
        source: The changes to its files and to what they were built from, or None if a side does not reveal them.
        size: The old and the new size in bytes, each None if it is not known.
        answers: How the answers differ, or None if no requests were sent, as for identical files.
        speed: The measurements, if they were asked for.
    """

    name: str
    status: Literal["same", "changed", "added", "removed"]
    breaking: bool = False
    signature: tuple[Change, ...] = ()
    config: tuple[Change, ...] = ()
    source: tuple[Change, ...] | None = None
    size: tuple[int | None, int | None] = (None, None)
    answers: Answers | None = None
    speed: tuple[Speed, ...] = ()
