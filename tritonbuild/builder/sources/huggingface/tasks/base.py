"""What the ensemble's builder needs to know about a task."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec


@dataclass(frozen=True)
class Step:
    """A class of backends/tasks that runs before or after the network.

    Attributes:
        packages: What it imports beside NumPy.
        tokenizer: What goes into its tokenizer.json.
        takes: For a step after the network, the task's inputs that it reads too.
    """

    settings: dict[str, Any]
    packages: Sequence[str] = ()
    tokenizer: str | None = None
    takes: Sequence[str] = ()

    def changed(self, takes: Sequence[str] = (), **settings: Any) -> "Step":
        return replace(self, settings={**self.settings, **settings}, takes=takes)


class Medium:
    """What a task takes. `rows` is the default batch limit, and `is_heavy` says that the first step has much to do."""

    rows: ClassVar[int]
    is_heavy: ClassVar[bool] = False

    def batch_limits(self, asked: int | None, on_gpu: bool) -> tuple[int, int]:
        """The most rows in a request to the ensemble, and to the network."""
        rows = self.rows if asked is None else asked
        return rows, rows

    def notes(self) -> list[str]:
        return []


class Images(Medium):
    rows, is_heavy = 16, True


@dataclass(frozen=True)
class Text(Medium):
    rows = 64
    max_length: int

    def notes(self) -> list[str]:
        return [f"a text is cut at {self.max_length} tokens"]


@dataclass(frozen=True)
class Task:
    """A loaded model.

    Attributes:
        network: A torch module from the first step's outputs to tensors by name.
        reference: The library's own answer.
        examples: Calls to use where the user gives none.
        edges: Further calls that the gate tries, by what is special about them.
    """

    medium: Medium
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    network: Any
    before: Step
    reference: Run
    examples: list[Tensors]
    edges: dict[str, Tensors]
    after: Step | None = None
    notes: Sequence[str] = ()
