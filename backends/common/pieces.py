"""Calling a model that has a batch limit with any number of rows, a piece at a time."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from .triton import failure, response, tensors_of

_PIECES_AT_ONCE = 8


class Pieces:
    """Settings: the `model`, its `limit` of rows, and the `padded` tensors, which have one value a row."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        self._model, self._limit, self._padded = settings["model"], settings["limit"], settings["padded"]
        self._pool = ThreadPoolExecutor(_PIECES_AT_ONCE)

    def execute(self, requests: list[Any]) -> list[Any]:
        """All pieces are on their way together, so that the model can still merge those of different callers."""
        sent = [[self._pool.submit(piece.exec) for piece in self._pieces(request)] for request in requests]
        return [self._joined([future.result() for future in futures]) for futures in sent]

    def _pieces(self, request: Any) -> list[Any]:
        inputs = tensors_of(request.inputs())
        inputs = {name: array[:, None] if name in self._padded else array for name, array in inputs.items()}
        return [
            pb_utils.InferenceRequest(
                model_name=self._model,
                inputs=[pb_utils.Tensor(name, a[start : start + self._limit]) for name, a in inputs.items()],
                requested_output_names=list(request.requested_output_names()),
                parameters=json.loads(request.parameters()),
                preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
            )
            for start in range(0, len(next(iter(inputs.values()))), self._limit)
        ]

    def _joined(self, responses: list[Any]) -> Any:
        for answer in responses:
            if answer.has_error():
                return failure(answer.error().message())
        pieces = [tensors_of(own.output_tensors()) for own in responses]
        outputs = {}
        for name in pieces[0]:
            if len({piece[name].shape[1:] for piece in pieces}) > 1:
                return failure(
                    f"Model '{self._model}' takes {self._limit} rows at a time, and its output '{name}' has a "
                    f"different shape in each piece. Send at most {self._limit} rows a call"
                )
            array = np.concatenate([piece[name] for piece in pieces])
            outputs[name] = array.reshape(-1) if name in self._padded else array
        return response(outputs)
