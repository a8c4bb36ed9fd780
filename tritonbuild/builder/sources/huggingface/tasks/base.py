"""What the ensemble's builder needs to know about a task, and how each task loads its model."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import transformers

from tritonbuild._backends.python.arrays import object_array
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.host.noise import quiet_logging
from tritonbuild.parity.cases import Run
from tritonbuild.repository.dtypes import Array, Tensors
from tritonbuild.repository.signature import BATCH, TensorSpec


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


def tensor(name: str, dtype: str, *row: int) -> TensorSpec:
    """One with a batch axis. `dtype` may be a kind of BYTES."""
    kind = dtype if dtype.islower() else None
    return TensorSpec(name, "BYTES" if kind else dtype, (-1, *row), kind, (BATCH, *[None] * len(row)))


def encoded(items: Sequence[str | bytes]) -> Array:
    return object_array([item.encode() if isinstance(item, str) else item for item in items], -1)


def decoded(array: Array) -> list[str]:
    return [item.decode() for item in array]


def floats(values: Any) -> Array:
    return np.asarray(values, np.float32)


@contextlib.contextmanager
def loading(snapshot: Snapshot, as_ours: bool = True) -> Iterator[None]:
    """Without the libraries' noise, and unless told otherwise with their failures as ours."""
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with quiet_logging():
            yield
    except TritonBuildError:
        raise
    except Exception as error:
        if not as_ours:
            raise
        if "trust_remote_code" in str(error):
            raise BuildError(
                f"{snapshot.description} needs code from its own repository, which tritonbuild does not run. Load "
                "it yourself, and build it as a torch module or in a spec."
            ) from error
        raise BuildError(f"Cannot load {snapshot.description}: {describe(error)[:600]}") from error
    finally:
        if bars:
            transformers.logging.enable_progress_bar()


def load_model(kind: Any, snapshot: Snapshot) -> Any:
    """In FP32 whatever it was saved in, and never with a head that the library had to make up."""
    model, found = kind.from_pretrained(
        snapshot.folder, dtype="float32", output_loading_info=True, trust_remote_code=False
    )
    if missing := sorted(found["missing_keys"]):
        raise BuildError(
            f"{snapshot.description} was not trained for this task: it has no weights for {', '.join(missing[:3])}. "
            "Choose another task, or a fine-tuned model."
        )
    model.config.use_cache = False
    return model.eval()
