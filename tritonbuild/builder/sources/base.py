"""The interface that the builder needs from each kind of source model."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any, ClassVar

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.engines.table import network_engine
from tritonbuild.builder.examples import split_examples
from tritonbuild.builder.job import Job
from tritonbuild.builder.sources.binding import InputNames
from tritonbuild.client.table_inputs import read_matrix
from tritonbuild.client.tables import is_table_file, read_table
from tritonbuild.errors import BuildError, ExampleError, TritonBuildError


class Adapter(ABC):
    """Wraps one source model that the user passed to `build`.

    Attributes:
        is_from_hub: Whether it accepts the arguments that are specific to Hugging Face models.
        has_own_axes: Whether the source model declares which of its axes are dynamic, as a saved model does.
    """

    is_from_hub: ClassVar[bool] = False

    def __init__(self, source: Any, loaded: Any = None) -> None:
        """If `source` is a file, `loaded` is the model read from it, and is stored in place of the path."""
        self.source = source if loaded is None else loaded
        self.has_own_axes = isinstance(source, str | os.PathLike)
        name = getattr(source, "__name__", type(source).__name__)
        self.description = Path(source).name if self.has_own_axes else name

    @abstractmethod
    def build(self, job: Job) -> list[Artifact]:
        """Build and check the model. The result lists the models that it calls first, and the model itself last."""

    def input_names(self) -> InputNames | None:
        """The input names to connect in a pipeline, or None if the step accepts whatever the previous step returns."""
        return None

    def example_calls(self, job: Job) -> list[Any]:
        """Return the examples as a list, in which a table file has become a DataFrame."""
        if calls := split_examples(job.checking.examples):
            return _with_tables(calls, read_table)
        raise BuildError(
            f"tritonbuild has to run {self.description} to find its inputs and outputs, but no examples were "
            "given. Provide at least one with `tb.build(examples=...)`."
        )


class NetworkAdapter(Adapter):
    """An adapter for a neural network, which runs in the engine that `format` selects."""

    def build(self, job: Job) -> list[Artifact]:
        return network_engine(job.conversion).build(self, self.with_tables_as_arrays(job))

    def with_tables_as_arrays(self, job: Job) -> Job:
        return job.changed(examples=_with_tables(job.checking.examples, self._matrix))

    def _matrix(self, path: Path) -> Any:
        """A saved model converts an example to its own input type. For any other network, numbers are float32."""
        matrix = read_matrix(path)
        return matrix if self.has_own_axes else matrix.astype("float32")

    @abstractmethod
    def network(self, examples: Any, stack: ExitStack) -> Network:
        """Return the source model as a network to export. It can be run until `stack` closes."""

    def code(self, job: Job) -> Code:
        """Return the source model as code to pickle."""
        raise BuildError(
            f"{self.description} cannot be served in the 'python' format, which is for Python code, torch "
            'modules, and TensorFlow or Keras models. Use `tb.build(format="onnx")`, or build the model that it '
            "was exported from."
        )

    def input_names(self) -> InputNames | None:
        with ExitStack() as stack:
            return InputNames([spec.name for spec in self.network(None, stack).declared or ()], [])


def has_suffix(source: Any, *suffixes: str) -> bool:
    """Whether `source` is an existing path with one of these suffixes, in any letter case."""
    is_path = isinstance(source, str | os.PathLike)
    return is_path and Path(source).suffix.lower() in suffixes and Path(source).exists()


def _with_tables(examples: Any, read: Callable[[Path], Any]) -> Any:
    """Replace each path of a table file with its contents. A string is a text example, and not a path."""

    def contents(example: Any) -> Any:
        return read(Path(example)) if isinstance(example, os.PathLike) and is_table_file(example) else example

    try:
        return list(map(contents, examples)) if isinstance(examples, list) else contents(examples)
    except TritonBuildError as error:
        raise ExampleError(str(error)) from error
