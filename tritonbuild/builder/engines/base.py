"""The base classes for engines: one for networks and one for text generation models."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Protocol

from tritonbuild._backends.common.parameters import THREADS_KEY
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.network import Code, Network
from tritonbuild.builder.job import Job
from tritonbuild.builder.settings import Serving
from tritonbuild.errors import BuildError, NotApplicable
from tritonbuild.parity.precision import Precision


class Engine(ABC):
    """A way to run a model in Triton, such as ONNX Runtime or the Python backend.

    Attributes:
        name: The name by which the user selects the engine.
        precisions: The precisions that the engine supports. "int8" selects the first INT8 variant among them.
        precision_error: The error message for an unsupported precision.
        threads_key: The config parameter that sets how many threads an instance uses.
        takes_env: Whether the engine's models can have a packed environment.
    """

    name: ClassVar[str]
    precisions: ClassVar[tuple[Precision, ...]]
    precision_error: ClassVar[str]
    threads_key: ClassVar[str] = THREADS_KEY
    takes_env: ClassVar[bool] = False

    def precision(self, job: Job) -> Precision:
        for own in self.precisions:
            if job.conversion.precision in (own, own.family):
                return own
        raise BuildError(self.precision_error)


class Picklable(Protocol):
    def code(self, job: Job) -> Code: ...


class Model(Picklable, Protocol):
    """A source model that an engine can open either as a network to export or as code to pickle."""

    def network(self, examples: Any, stack: ExitStack) -> Network: ...


class NetworkEngine(Engine):
    """An engine that `format` or `accelerator` selects.

    Attributes:
        is_bounded: Whether the engine's models accept only the sizes within their `bounds`.
    """

    is_bounded: ClassVar[bool] = False

    @abstractmethod
    def build(self, model: Model, job: Job) -> list[Artifact]:
        """Build and check the model. Return the models that it calls, followed by the model itself."""

    def check(self, job: Job) -> None:
        """Reject settings that cannot work. This runs before the source model is loaded."""
        if job.conversion.bounds:
            raise NotApplicable(
                f"The argument `bounds` applies only to TensorRT, but model '{job.name}' does not use TensorRT. "
                "Remove it: without TensorRT, a dynamic axis accepts any size.",
                "bounds",
            )

    def placed(self, serving: Serving) -> Serving:
        """Return the settings with the device "auto" resolved, if this engine requires a specific device."""
        return serving

    def fit_transformer(self, built: Artifact, on_gpu: bool) -> Artifact:
        """Finish the network of a Hugging Face task for its device, after `build`.

        If the result can run in this process, it replaces `expectation.source`.
        """
        return replace(built, dynamic_batching=on_gpu)


@dataclass(frozen=True)
class LanguageModel:
    """A Hugging Face model that generates text.

    Attributes:
        on_hub: The model's Hub id and revision, or None for a local folder.
        config: The model's transformers config.
        size: The size of the weights in bytes.
        gpus: The number of GPUs that one copy of the model is split across.
        engine_args: The user's arguments for vLLM.
    """

    folder: Path
    on_hub: tuple[str, str] | None
    config: Any
    size: int
    on_gpu: bool
    gpus: int
    engine_args: Mapping[str, Any] = field(default_factory=dict)


class GenerationEngine(Engine):
    """A text generation engine, which the `engine` argument selects.

    The code that runs inside the server is in backends/generation/NAME_engine.py.

    Attributes:
        runs_here: Whether the build can convert a model for the engine and compare the tokens that it generates.
        notes: Notes to add to the report, by precision.
    """

    runs_here: ClassVar[bool] = True
    notes: ClassVar[Mapping[Precision, tuple[str, ...]]] = {}

    @abstractmethod
    def reason(self, model: LanguageModel) -> str | None:
        """Return why this engine suits the model if the user chose no engine, or None if it does not."""

    @abstractmethod
    def complete(self, stream: Artifact, model: LanguageModel, job: Job) -> list[Artifact]:
        """Add what this engine needs to the streaming model. Return the models that it calls, followed by it."""

    def check(self, model: LanguageModel, serving: Serving) -> None:
        """Reject a model that this engine cannot run."""
        if model.engine_args:
            raise BuildError(
                f"The argument `engine_args` applies only to vLLM, but the engine is '{self.name}'. Remove it, or "
                'use `tb.build(engine="vllm")`.'
            )
        if model.gpus > 1:
            # vLLM would reject an encoder-decoder model.
            other = "" if model.config.is_encoder_decoder else ', or use `tb.build(engine="vllm")`'
            raise BuildError(
                f"The argument `tensor_parallel` is {model.gpus}, but the engine '{self.name}' does not support "
                f"tensor parallelism. Remove the argument `tensor_parallel`{other}."
            )

    def context_length(self, model: LanguageModel, own: int) -> int:
        """Return the longest sequence that the engine accepts, given the model's `own` limit."""
        return own

    def wrapper_instances(self, serving: Serving) -> int:
        """Return how many instances of the non-streaming wrapper model are needed to keep the engine busy.

        Each instance waits for up to 32 requests, so two can fill both a running batch and the next one.
        """
        return 2 * serving.count
