"""The non-streaming wrapper model, which calls a streaming model and returns the whole stream as one response.

It is needed because Triton's HTTP and SageMaker endpoints reject requests to decoupled models.
"""

from __future__ import annotations

import contextlib
import json
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from . import triton
from .callers import Caller, Line
from .parameters import COLLECTED_KEY, LINE_KEY, STREAM_KEY, forwarded

_POLL_SECONDS = 0.1


class Collector:
    """Collects a stream into one response.

    By default it expects the stream to be a single chunk, which is how it is used as a step. Override `join` to
    combine several chunks.
    """

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        args = settings["triton"]
        config = json.loads(args["model_config"])
        self._call = {
            "model_name": triton.config_parameter(args, STREAM_KEY),
            "model_version": int(args["model_version"]),
            "requested_output_names": [tensor["name"] for tensor in config["output"]],
        }
        # An input with one value per row is sent with an extra axis of size 1. Triton has removed that axis, and the
        # streaming model requires it again.
        self._padded = {t["name"] for t in config["input"] if config["max_batch_size"] and "reshape" in t}

    def execute(self, requests: list[Any]) -> list[Any]:
        """Forward all requests concurrently, so that the streaming model can batch them.

        Triton 24.10 cannot cancel a call from one model to another, so each call has a line, which is closed as soon
        as its own caller has left.
        """
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(requests)) as pool:
            calls = {}
            for request in requests:
                sent = json.loads(triton.raw_parameters(request))
                caller = Caller(sent, partial(triton.is_cancelled, request))
                stack.callback(caller.close)
                line = stack.enter_context(contextlib.closing(Line()))
                if caller.has_left():
                    line.close()
                sent.pop(LINE_KEY, None)
                calls[pool.submit(self._respond, request, {**sent, **line.parameters})] = caller, line
            while running := wait(calls, _POLL_SECONDS).not_done:
                for caller, line in map(calls.__getitem__, running):
                    if caller.has_left():
                        line.close()
            return [call.result() for call in calls]

    def join(self, chunks: list[dict[str, Any]], rows: int) -> dict[str, Any]:
        return {name: array.ravel() for name, array in chunks[0].items()}

    def _respond(self, request: Any, sent: dict[str, Any]) -> Any:
        try:
            inputs = [
                pb_utils.Tensor(tensor.name(), tensor.as_numpy()[:, None])
                if tensor.name() in self._padded
                else tensor
                for tensor in request.inputs()
            ]
            parameters = {**forwarded(sent), COLLECTED_KEY: True}
            call = pb_utils.InferenceRequest(
                inputs=inputs,
                parameters=parameters,
                correlation_id=request.correlation_id(),  # These two place the request in its sequence.
                flags=request.flags(),
                **self._call,
            )
            chunks = []
            with triton.streamed(call) as stream:
                for reply in stream:
                    if reply.has_error():
                        return triton.failure(reply.error().message())
                    if reply.output_tensors():
                        chunks.append(triton.tensors_of(reply.output_tensors()))
            return triton.response(self.join(chunks, inputs[0].shape()[0]))
        except Exception as error:
            return triton.failure(triton.report(error))
