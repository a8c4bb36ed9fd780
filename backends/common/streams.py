"""HTTP and SageMaker refuse a decoupled model, so a plain model in front of it answers with its whole stream."""

from __future__ import annotations

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from . import triton
from .parameters import STREAM_KEY

# A request with this parameter comes from a `Collector`. Triton drops an error that follows a piece on its way
# to another model, so the decoupled model must send nothing until it has finished.
COLLECTED_KEY = "tritonbuild.collected"


class Collector:
    """As a step, it takes a stream that is sent in one piece. Override `join` for any other."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        args = settings["triton"]
        config = json.loads(args["model_config"])
        self._call = {
            "model_name": triton.config_parameter(args, STREAM_KEY),
            "model_version": int(args["model_version"]),
            "requested_output_names": [tensor["name"] for tensor in config["output"]],
        }
        # Triton has taken the axis that a row's one value travels in, and the next model wants it again.
        self._padded = {t["name"] for t in config["input"] if config["max_batch_size"] and "reshape" in t}

    def execute(self, requests: list[Any]) -> list[Any]:
        """All at once, so that the decoupled model can batch them."""
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(self._answer, requests))

    def join(self, pieces: list[dict[str, Any]], rows: int) -> dict[str, Any]:
        return {name: array.ravel() for name, array in pieces[0].items()}

    def _answer(self, request: Any) -> Any:
        try:
            inputs = [
                pb_utils.Tensor(own.name(), own.as_numpy()[:, None]) if own.name() in self._padded else own
                for own in request.inputs()
            ]
            parameters = {**json.loads(triton.raw_parameters(request)), COLLECTED_KEY: True}
            call = pb_utils.InferenceRequest(inputs=inputs, parameters=parameters, **self._call)
            pieces = []
            with triton.streamed(call) as stream:
                for answer in stream:
                    if answer.has_error():
                        return triton.failure(answer.error().message())
                    if hasattr(stream, "cancel") and triton.is_cancelled(request):  # Only later releases can.
                        stream.cancel()
                        return triton.failure("The request was cancelled")
                    if answer.output_tensors():
                        pieces.append(triton.tensors_of(answer.output_tensors()))
            return triton.response(self.join(pieces, inputs[0].shape()[0]))
        except Exception as error:
            return triton.failure(triton.report(error))
