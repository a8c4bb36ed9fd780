"""Describes a correct model, the examples that its build receives, and held-out data that the build never sees."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

# Each pair is the number of rows and the sequence length of one request.
ONE_ROW = ((1, 6),)
FEW_ROWS = ((3, 6),)
TWO_LENGTHS = ((2, 5), (1, 8))
THREE_CALLS = ((1, 4), (4, 9), (2, 7))
INDEPENDENT = ((13, 11), (1, 3), (1, 14), (2, 6), (3, 20), (5, 4), (8, 9), (16, 5), (24, 16), *[(32, 12)] * 7)


@dataclass(frozen=True)
class Size:
    """The size of a request: its rows, its padded length, and the unpadded length of each row.

    Token IDs and masks must agree on the unpadded lengths.
    """

    rows: int
    length: int
    lengths: np.ndarray


Draw = Callable[[np.random.Generator, Size], Any]
Call = dict[str, Any]


def generator(*key: object) -> np.random.Generator:
    """Return a random generator that depends only on `key`.

    It uses CRC32, because Python's `hash` of a string differs between processes.
    """
    return np.random.default_rng(zlib.crc32(repr(key).encode()))


@dataclass(frozen=True)
class Subject:
    """A correct model to inject faults into.

    Attributes:
        make: Creates the model, with the same weights each time.
        inputs: A function for each input that draws realistic values.
        sizes: The sizes of the examples.
        shown: Replacements for `inputs` in the examples only, as when a user passes `torch.rand` or no padding.
        noise: For a model whose outputs cancel to zero, the size of change that rounding alone can cause.
        scores: For a spec that returns indices, the scores that it ranks. For a graph, they are found automatically.
    """

    framework: str
    label: str
    make: Callable[[], Any]
    inputs: dict[str, Draw]
    sizes: tuple[tuple[int, int], ...] = FEW_ROWS
    shown: dict[str, Draw] | None = None
    noise: float = 0.0
    scores: Callable[..., np.ndarray] | None = None

    @property
    def name(self) -> str:
        return f"{self.framework}/{self.label}"

    def examples(self, seed: int) -> list[Call]:
        draws = {**self.inputs, **(self.shown or {})}
        return _calls(draws, self.sizes, generator(self.name, "examples", seed))

    def independent(self, seed: int) -> list[Call]:
        return _calls(self.inputs, INDEPENDENT, generator(self.name, "independent", seed))


def _calls(draws: dict[str, Draw], sizes, rng: np.random.Generator) -> list[Call]:
    calls = []
    for rows, length in sizes:
        lengths = rng.integers(2, length + 1, rows)
        lengths[rng.integers(rows)] = length  # A batch is padded to its longest row.
        calls.append({name: draw(rng, Size(rows, length, lengths)) for name, draw in draws.items()})
    return calls
