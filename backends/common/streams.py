"""The non-streaming wrapper model, which calls a streaming model and returns the whole stream as one response.

It is needed because Triton's HTTP and SageMaker endpoints reject requests to decoupled models.
"""

from __future__ import annotations

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from . import triton
from .callers import Caller, Line
from .parameters import COLLECTED_KEY, LINE_KEY, STREAM_KEY, forwarded

_POLL_SECONDS = 0.1
# The Python backend has 32 threads for each instance. A call to another model occupies one until its first response,
# and sending a response needs one too.
_MAX_CALLS = 32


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

    def execute(self, requests: list[Any]) -> Any:
        return self._collect(requests, requests)

    def _collect(self, requests: list[Any], handles: list[Any]) -> list[Any]:
        """Forward all requests concurrently, so that the streaming model can batch them.

        Triton 24.10 cannot cancel a call from one model to another, so each call has a line, which is closed as soon
        as its own caller has left. `handles` tell whether each request is canceled. A request can only tell that
        itself until `execute` returns.
        """
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(requests)) as pool:
            calls = {}
            for request, handle in zip(requests, handles):
                sent = json.loads(triton.raw_parameters(request))
                caller = Caller(sent, partial(triton.is_cancelled, handle))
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


class Relay(Collector):
    """A collector that answers each request as soon as its own stream ends, and takes more requests meanwhile."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        super().__init__(settings, folder)
        self._places = threading.Semaphore(_MAX_CALLS)

    def execute(self, requests: list[Any]) -> Any:
        try:
            senders = [request.get_response_sender() for request in requests]
        except pb_utils.TritonModelException:  # Before Triton 24.06, only a decoupled model can answer later.
            return super().execute(requests)
        for request, sender in zip(requests, senders):
            self._places.acquire()
            threading.Thread(target=self._relay, args=(request, sender), daemon=False).start()
        with self._places:  # Until there is room again, new requests stay in Triton's bounded queue.
            return None

    def _relay(self, request: Any, sender: Any) -> None:
        try:
            triton.end_stream(sender, self._collect([request], [sender])[0])
        finally:
            self._places.release()
