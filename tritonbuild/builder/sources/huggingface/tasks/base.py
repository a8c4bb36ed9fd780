"""What the ensemble builder needs to know about a task."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from tritonbuild.builder.fitting import Samples
from tritonbuild.builder.sources.steps import Step
from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.signature import TensorSpec

_USUAL_LENGTH = 128


class Axis(NamedTuple):
    """A dynamic axis of the network's inputs. `sizes` are its smallest, usual and largest size."""

    number: int
    label: str
    sizes: tuple[int, int, int]


class Medium:
    """A task's kind of input. `rows` is the default batch limit, and `is_heavy` means that preprocessing is slow."""

    rows: ClassVar[int]
    is_heavy: ClassVar[bool] = False

    def batch_limits(self, asked: int | None, on_gpu: bool) -> tuple[int, int]:
        """The maximum number of rows in a request to the ensemble, and in a request to the network."""
        rows = self.rows if asked is None else asked
        return rows, rows

    def notes(self) -> list[str]:
        return []

    def axes(self) -> list[Axis]:
        return []

    def for_export(self, inputs: Tensors) -> Tensors:
        """Return the example to export the network with, given its inputs for one of the task's examples."""
        return inputs


class Images(Medium):
    rows, is_heavy = 16, True


@dataclass(frozen=True)
class Text(Medium):
    rows = 64
    max_length: int

    def notes(self) -> list[str]:
        return [f"texts are truncated to {self.max_length} tokens"]

    def axes(self) -> list[Axis]:
        return [Axis(1, "seq", (1, min(_USUAL_LENGTH, self.max_length), self.max_length))]


@dataclass(frozen=True)
class Task:
    """A model that is loaded for a task.

    Attributes:
        network: A torch module that accepts the first step's outputs and returns a dict of tensors.
        reference: Computes the expected outputs with the Hugging Face library. It gets any request parameters as
            keyword arguments.
        examples: The examples to use if the user gives none.
        edge_cases: Additional inputs for the parity check, keyed by a description of each.
        samples: Returns requests of one row each for a reduced precision.
        parameters: The request parameters that the examples and edge cases are sent with.
        other_parameters: Further sets of parameters, each of which is checked on the first example.
    """

    medium: Medium
    inputs: Sequence[TensorSpec]
    outputs: Sequence[TensorSpec]
    network: Any
    before: Step
    reference: Run
    examples: list[Tensors]
    edge_cases: dict[str, Tensors]
    samples: Callable[[], Samples]
    after: Step | None = None
    notes: Sequence[str] = ()
    parameters: Mapping[str, Any] = field(default_factory=dict)
    other_parameters: Sequence[Mapping[str, Any]] = ()
