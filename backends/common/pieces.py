"""Sends a request of any size to a model that has a maximum batch size, by splitting it into smaller requests."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from .parameters import INVALID_REQUEST, forwarded
from .triton import failure, response, tensors_of

_CONCURRENT_PARTS = 8


class Pieces:
    """Splits each request, calls the model with each part, and concatenates the outputs.

    The settings are `model` (the model to call), `limit` (its maximum batch size) and `padded` (the tensors that have
    one value per row, which Triton sends with an extra axis of size 1).
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._model, self._limit, self._padded = settings["model"], settings["limit"], settings["padded"]
        self._pool = ThreadPoolExecutor(_CONCURRENT_PARTS)

    def execute(self, requests: list[Any]) -> list[Any]:
        """Send all parts concurrently, so that the model can still batch parts from different callers together."""
        sent = [[self._pool.submit(part.exec) for part in self._split(request)] for request in requests]
        return [self._joined([future.result() for future in futures]) for futures in sent]

    def _split(self, request: Any) -> list[Any]:
        inputs = tensors_of(request.inputs())
        inputs = {name: array[:, None] if name in self._padded else array for name, array in inputs.items()}
        return [
            pb_utils.InferenceRequest(
                model_name=self._model,
                inputs=[pb_utils.Tensor(name, a[start : start + self._limit]) for name, a in inputs.items()],
                requested_output_names=list(request.requested_output_names()),
                parameters=forwarded(json.loads(request.parameters())),
                preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
            )
            for start in range(0, len(next(iter(inputs.values()))), self._limit)
        ]

    def _joined(self, responses: list[Any]) -> Any:
        for reply in responses:
            if reply.has_error():
                return failure(reply.error().message())
        parts = [tensors_of(reply.output_tensors()) for reply in responses]
        outputs = {}
        for name in parts[0]:
            if len({part[name].shape[1:] for part in parts}) > 1:
                return failure(
                    f"{INVALID_REQUEST}Model '{self._model}' accepts at most {self._limit} rows at a time, so the "
                    f"request was split. The parts cannot be joined again, because output '{name}' has a different "
                    f"shape in each. Send at most {self._limit} rows per request"
                )
            array = np.concatenate([part[name] for part in parts])
            outputs[name] = array.reshape(-1) if name in self._padded else array
        return response(outputs)
