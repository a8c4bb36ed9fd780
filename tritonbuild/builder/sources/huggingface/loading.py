"""Loading a model with transformers."""

import contextlib
from collections.abc import Iterator
from typing import Any

import transformers

from tritonbuild.builder.sources.huggingface.hub import Snapshot
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.imports import describe
from tritonbuild.host.noise import quiet_logging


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
