"""Steps: Python models that contain only tritonbuild's own code and settings, and so do not need to be signed.

A step is a class that is constructed from its settings and its folder. It is called with a dict of tensors and the
request parameters. If it defines `execute`, that method receives Triton's request objects instead. A build runs the
same classes for its parity check.
"""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from typing import Any

from . import BadRequest
from .batcher import prevent_stalls

SETTINGS_FILE = "task.json"
TOKENIZER_FILE = "tokenizer.json"


def open_step(folder: Path, triton: dict[str, str] | None = None) -> Any:
    """Create the step that the settings file in a version folder describes.

    The "step" setting is "package.module.Class", relative to backends/. `triton` is the `args` dict that Triton
    passes to a model's `initialize`.
    """
    if triton is not None:
        prevent_stalls(json.loads(triton["model_config"]))
    settings = {**json.loads((folder / SETTINGS_FILE).read_bytes()), "triton": triton}
    module, _, name = settings["step"].rpartition(".")
    return getattr(importlib.import_module(f"..{module}", __package__), name)(settings, folder)


def texts_of(tensors: dict[str, Any], name: str) -> list[str]:
    try:
        return [item.decode() for item in tensors[name].flat]
    except UnicodeDecodeError as error:
        raise BadRequest(f"Input '{name}' is not valid UTF-8 ({error}). Encode the text as UTF-8") from None


def reject_unknown(parameters: dict[str, Any], known: list[str]) -> None:
    for name in parameters:
        if name not in known:
            advice = (
                f"Use one of: {', '.join(known)}"
                if known
                else "This model accepts no parameters, so remove it"
            )
            raise BadRequest(f"The request has an unknown parameter '{name}'. {advice}")
