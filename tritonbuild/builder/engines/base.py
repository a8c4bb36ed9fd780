"""What every engine answers for, and the two kinds of engine."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol

from tritonbuild._backends.common.parameters import THREADS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError
from tritonbuild.parity.precision import Precision


class Engine(ABC):
    """What runs a model in Triton.

    Attributes:
        name: As the user selects it.
        precisions: Those that it runs. "int8" means the first kind of INT8 among them.
        other_precision: The error for any other.
        threads_key: The config parameter that sets how many threads an instance uses.
        takes_env: Whether its models can have an environment.
    """

    name: ClassVar[str]
    precisions: ClassVar[tuple[Precision, ...]]
    other_precision: ClassVar[str]
    threads_key: ClassVar[str] = THREADS_KEY
    takes_env: ClassVar[bool] = False

    def precision(self, job: Job) -> Precision:
        for own in self.precisions:
            if job.conversion.precision in (own, own.family):
                return own
        raise BuildError(self.other_precision)


class Picklable(Protocol):
    def code(self, job: Job) -> Code: ...


class Model(Picklable, Protocol):
    """A network, in the form that an engine asks for."""

    def network(self, examples: Any, stack: ExitStack) -> Network: ...


class NetworkEngine(Engine):
    """An engine that `format` or `accelerator` selects.

    Attributes:
        is_bounded: Whether its models take only the sizes within their `bounds`.
    """

    is_bounded: ClassVar[bool] = False

    @abstractmethod
    def build(self, model: Model, job: Job) -> list[Artifact]:
        """The proven model, after any that it calls."""

    def check(self, job: Job) -> None:
        """Refuse what cannot work, before the source is loaded."""
        if job.conversion.bounds:
            raise BuildError("`bounds` are for TensorRT. An ONNX model takes any size along a dynamic axis.")

    def placed(self, serving: Serving) -> Serving:
        """The settings, with the device that "auto" means for this engine."""
        return serving

    def fit_transformer(self, built: Artifact, on_gpu: bool, is_text: bool) -> Artifact:
        """A Hugging Face task's network as it runs best. Where that can run here, it is the new `source`."""
        return replace(built, dynamic_batching=on_gpu)


@dataclass(frozen=True)
class LanguageModel:
    """A Hugging Face model that generates text.

    Attributes:
        on_hub: Its id and revision, unless it is a local folder.
        config: Its transformers config.
        size: Of its weights, in bytes.
        gpus: How many GPUs share one copy of it.
    """

    folder: Path
    on_hub: tuple[str, str] | None
    config: Any
    size: int
    on_gpu: bool
    gpus: int


class GenerationEngine(Engine):
    """An engine that `engine` selects. Its half inside the server is backends/generation/NAME_engine.py.

    Attributes:
        runs_here: Whether a build can convert a model for it, and compare its tokens.
        notes: For the report, by precision.
    """

    runs_here: ClassVar[bool] = True
    notes: ClassVar[Mapping[Precision, tuple[str, ...]]] = {}

    @abstractmethod
    def reason(self, model: LanguageModel) -> str | None:
        """Why to take it where the user names none. None if there is no reason."""

    @abstractmethod
    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        """The model that streams, with what this engine needs there, after any models that it calls."""

    def check(self, model: LanguageModel, serving: Serving) -> None:
        """Refuse a model that it cannot run."""
        if model.gpus > 1:
            raise BuildError(f"Tensor parallelism needs engine='vllm', not '{self.name}'.")

    def fronts(self, serving: Serving) -> int:
        """How many instances of the plain front keep it busy. Each waits for one batch of requests."""
        return serving.count
