"""Imports CTranslate2 inside a server."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from typing import Any


def library() -> Any:
    """Import only CTranslate2's compiled extension.

    The package's `__init__` would also import torch and transformers if they are installed.
    """
    found = None if "ctranslate2" in sys.modules else importlib.util.find_spec("ctranslate2")
    if found is None:
        return importlib.import_module("ctranslate2._ext")
    sys.modules["ctranslate2"] = importlib.util.module_from_spec(found)
    try:
        return importlib.import_module("ctranslate2._ext")
    finally:
        del sys.modules["ctranslate2"]
