"""Counts the tokens that an ensemble's network sees, for the `usage` of a response."""

import asyncio
import contextlib
import functools
import json
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from tritonbuild._backends.common.steps import SETTINGS_FILE, TOKENIZER_FILE
from tritonbuild._backends.tasks.text import Tokenize
from tritonbuild.client.codec import Call, Codec
from tritonbuild.errors import TritonBuildError
from tritonbuild.gateway.upstream import Upstream
from tritonbuild.repository.reader import Repository, latest_folder

_MASK = "attention_mask"
_steps: "weakref.WeakKeyDictionary[Codec, tuple[Any, Tokenize | None]]" = weakref.WeakKeyDictionary()


async def usage_of(upstream: Upstream, model: Codec, call: Call, is_small: bool) -> dict[str, Any]:
    """Return the response's `usage` field, or nothing if the model has no tokenizing step.

    Triton can run that step, but a second request would cost a small one a tenth of its throughput. So small
    requests are counted here if the step's files are on this machine.
    """
    if model not in _steps:
        _steps[model] = await asyncio.to_thread(_tokenizing_step, model, upstream.triton.repository)
    step, tokenizer = _steps[model]
    if step is None:
        return {}
    deadline, count = upstream.deadline(), 0
    for part in call.requests:
        tensors = {own: part[outer] for own, outer in step.input_map.items()}
        if tokenizer and is_small:
            count += tokenizer.count(tensors)
        else:
            tokenizing = await upstream.catalog.model(step.model_name)
            outputs = await upstream.infer(tokenizing, tensors, call, deadline)
            count += int(np.count_nonzero(outputs[_MASK]))
    return {"usage": {"prompt_tokens": count, "total_tokens": count}}


def _tokenizing_step(model: Codec, repository: str) -> tuple[Any, Tokenize | None]:
    """Return the ensemble's step that tokenizes its inputs, and that step's tokenizer if it is on this machine."""
    names = {spec.name for spec in model.signature.inputs if not spec.optional}
    for step in model.config.ensemble_scheduling.step:
        if _MASK in step.output_map and set(step.input_map.values()) == names:
            return step, _find(repository, step.model_name)
    return None, None


def _find(repository: str, name: str) -> Tokenize | None:
    with contextlib.suppress(TritonBuildError, OSError, LookupError, ValueError):
        if repository:
            folder = latest_folder(Repository(repository), name)
            return _load(
                folder, (folder / SETTINGS_FILE).read_bytes(), (folder / TOKENIZER_FILE).stat().st_mtime_ns
            )
    return None


@functools.lru_cache(maxsize=16)
def _load(folder: Path, settings: bytes, modified: int) -> Tokenize | None:
    """`modified` is part of the cache's key, so that a rebuilt tokenizer is read again."""
    parsed = json.loads(settings)
    return Tokenize(parsed, folder) if parsed["step"] == "tasks.text.Tokenize" else None
