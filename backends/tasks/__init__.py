"""The steps before and after a Hugging Face network. They need only NumPy, and `tokenizers` or Pillow.

A step is a class made from its settings and its folder, and called with tensors by name and the request's
parameters. One that has `execute` gets Triton's requests instead. A build copies this package beside
`model.py`, and runs the same classes for its gate.
"""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from typing import Any

SETTINGS_FILE = "task.json"
TOKENIZER_FILE = "tokenizer.json"


class BadRequest(ValueError):
    """The caller's fault. The message says what to send instead."""


def open_step(folder: Path, triton: dict[str, str] | None = None) -> Any:
    """The step that a version's folder describes. Its "step" is "module.Class" within this package.

    `triton` is what Triton tells a model about itself.
    """
    settings = {**json.loads((folder / SETTINGS_FILE).read_bytes()), "triton": triton}
    module, _, name = settings["step"].rpartition(".")
    return getattr(importlib.import_module(f"{__name__}.{module}"), name)(settings, folder)


def refuse_unknown(parameters: dict[str, Any], known: list[str]) -> None:
    for name in parameters:
        if name not in known:
            raise BadRequest(
                f"there is no parameter '{name}'. This model takes: {', '.join(known) or 'none'}"
            )
