"""Loads a model with transformers, and explains the library's failures."""

import contextlib
from collections.abc import Iterator
from typing import Any

import transformers

from tritonbuild._backends.common import BadRequest
from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.host.quiet import quiet_logging


@contextlib.contextmanager
def loading(snapshot: Snapshot, wrap_errors: bool = True) -> Iterator[None]:
    """Hide the libraries' output and, if `wrap_errors` is true, convert their exceptions to `BuildError`."""
    bars = transformers.logging.is_progress_bar_enabled()
    transformers.logging.disable_progress_bar()
    try:
        with quiet_logging():
            yield
    except TritonBuildError:
        raise
    except Exception as error:
        if not wrap_errors:
            raise
        if "trust_remote_code" in str(error):
            raise BuildError(
                f"{snapshot.description} needs custom code from its repository (trust_remote_code), which "
                "tritonbuild does not run. Load the model yourself, and build it as a torch module or in a spec."
            ) from error
        raise BuildError(
            f"The Hugging Face model {snapshot.description} cannot be loaded: {describe(error)[:600]}"
        ) from error
    finally:
        if bars:
            transformers.logging.enable_progress_bar()


@contextlib.contextmanager
def trying_example(number: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error if isinstance(error, BadRequest) else describe(error)
        raise BuildError(
            f"The Hugging Face model fails on example {number}: {cause}. Fix that example, or leave out the "
            "argument `examples` to use built-in ones."
        ) from error


def load_model(kind: Any, snapshot: Snapshot, optional: str | None = None, **options: Any) -> Any:
    """Load the model in FP32, whatever it was saved in. Rejects a model whose head would be randomly initialized.

    `optional` names a part that is removed instead if it has no weights. `options` go to `from_pretrained`.
    """
    model, found = kind.from_pretrained(
        snapshot.folder, dtype="float32", output_loading_info=True, trust_remote_code=False, **options
    )
    missing = sorted(found["missing_keys"])
    if optional and {name.partition(".")[0] for name in missing} == {optional}:
        setattr(model, optional, None)
    elif missing:
        raise BuildError(
            f"{snapshot.description} was not trained for this task: it has no weights for "
            f"{', '.join(missing[:3])}. Use a model that is fine-tuned for the task, or choose another task with "
            "`tb.build(task=...)`."
        )
    model.config.use_cache = False
    return model.eval()
