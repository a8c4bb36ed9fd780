"""What the builder needs from each kind of source."""

import os
from abc import ABC, abstractmethod
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.calls import split_calls
from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.binding import InputNames
from tritonbuild.errors import BuildError


class Adapter(ABC):
    """One source of the user's.

    Attributes:
        is_from_hub: Whether it takes the arguments for Hugging Face models.
        has_own_axes: Whether it says which of its axes are dynamic, as a saved model does.
    """

    is_from_hub: ClassVar[bool] = False

    def __init__(self, source: Any, loaded: Any = None) -> None:
        """`loaded` is the model in the file `source`, which then takes its place."""
        self.source = source if loaded is None else loaded
        self.has_own_axes = isinstance(source, str | os.PathLike)
        name = getattr(source, "__name__", type(source).__name__)
        self.description = Path(source).name if self.has_own_axes else name

    @abstractmethod
    def build(self, job: Job) -> list[Artifact]:
        """The proven model, after any that it calls."""

    def input_names(self) -> InputNames | None:
        """For a step of a pipeline. None if it takes whatever the step before it gives."""
        return None

    def example_calls(self, job: Job) -> list[Any]:
        if calls := split_calls(job.checking.examples):
            return calls
        raise BuildError(f"The outputs of {self.description} are learnt by running it, so give it examples.")


class NetworkAdapter(Adapter):
    """A source that runs in the engine that `format` selects."""

    def build(self, job: Job) -> list[Artifact]:
        return network_engine(job.conversion).build(self, job)

    @abstractmethod
    def network(self, examples: Any, stack: ExitStack) -> Network:
        """The source as something to export. It can be run until `stack` closes."""

    def code(self, job: Job) -> Code:
        """The source as something to pickle."""
        raise BuildError(
            f"format='python' takes Python code, or a torch, TensorFlow or Keras model. Got {self.description}."
        )

    def input_names(self) -> InputNames | None:
        with ExitStack() as stack:
            return InputNames([spec.name for spec in self.network(None, stack).declared or ()], [])


def has_suffix(source: Any, *suffixes: str) -> bool:
    """Whether a source is a path that exists, with one of these endings in any letter case."""
    is_path = isinstance(source, str | os.PathLike)
    return is_path and Path(source).suffix.lower() in suffixes and Path(source).exists()
