"""The models that are not signed, because they hold only our own code and settings.

A step is a class made from its settings and its folder, and called with tensors by name and the request's
parameters. One that has `execute` gets Triton's requests instead. A build runs the same classes for its
parity check.
"""

from __future__ import annotations

import importlib
import json
from pathlib import Path
from typing import Any

from . import BadRequest

SETTINGS_FILE = "task.json"
TOKENIZER_FILE = "tokenizer.json"


def open_step(folder: Path, triton: dict[str, str] | None = None) -> Any:
    """The step that a version's folder describes. Its "step" is "package.module.Class" within backends/.

    `triton` is what Triton tells a model about itself.
    """
    settings = {**json.loads((folder / SETTINGS_FILE).read_bytes()), "triton": triton}
    module, _, name = settings["step"].rpartition(".")
    return getattr(importlib.import_module(f"..{module}", __package__), name)(settings, folder)


def refuse_unknown(parameters: dict[str, Any], known: list[str]) -> None:
    for name in parameters:
        if name not in known:
            raise BadRequest(
                f"there is no parameter '{name}'. This model takes: {', '.join(known) or 'none'}"
            )
