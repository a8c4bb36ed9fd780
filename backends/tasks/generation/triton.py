"""Generation in Triton: the decoupled model that holds the engine, and its plain front."""

from __future__ import annotations

import json
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from ...python.parameters import STREAM_KEY, THREADS_KEY, parse_parameters
from .. import BadRequest

_WHOLE_KEY = "tritonbuild.whole"  # Asks for one answer at the end.


class Front:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        args = settings["triton"]
        config = json.loads(args["model_config"])
        stream = config["parameters"][STREAM_KEY]["string_value"]
        self._shape = (-1, 1) if config["max_batch_size"] else (-1,)
        self._target = {"model_name": stream, "model_version": int(args["model_version"])}

    def execute(self, requests: list[Any]) -> list[Any]:
        """All at once, so that the engine can batch them."""
        with ThreadPoolExecutor(len(requests)) as pool:
            return list(pool.map(self._answer, requests))

    def _answer(self, request: Any) -> Any:
        parameters = {**json.loads(request.parameters()), _WHOLE_KEY: True}
        names = ["generated_text", "logprobs"]
        # Triton has taken the axis that a row's one text travels in, and the next model wants it again.
        texts = request.inputs()[0].as_numpy().reshape(self._shape)
        call = pb_utils.InferenceRequest(
            inputs=[pb_utils.Tensor("text", texts)],
            requested_output_names=names,
            parameters=parameters,
            **self._target,
        )
        found = {}
        for response in call.exec(decoupled=True):
            if response.has_error():
                return _failure(response.error().message())
            found.update({tensor.name(): tensor.as_numpy().ravel() for tensor in response.output_tensors()})
        return pb_utils.InferenceResponse([pb_utils.Tensor(name, array) for name, array in found.items()])


class Stream:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        from .generator import Generator

        args = settings["triton"]
        device = f"cuda:{args['model_instance_device_id']}" if args["model_instance_kind"] == "GPU" else "cpu"
        threads = json.loads(args["model_config"])["parameters"].get(THREADS_KEY, {}).get("string_value", 0)
        self._generator = Generator(settings, folder, device, int(threads))

    def execute(self, requests: list[Any]) -> None:
        replies = []
        for request in requests:
            reply = _Reply(request.get_response_sender())
            try:
                sent = json.loads(request.parameters())
                prompts = [item.decode() for item in request.inputs()[0].as_numpy().flat]
                reply.start(self._generator.rows(prompts, parse_parameters(sent)), _WHOLE_KEY in sent)
                replies.append(reply)
            except (BadRequest, ValueError, TypeError) as error:
                reply.fail(str(error))
        if not getattr(self._generator.engine, "batches_itself", False):
            self._run(replies)
            return
        for reply in replies:
            threading.Thread(target=self._run, args=([reply],), daemon=True).start()

    def _run(self, replies: list[_Reply]) -> None:
        """A batch that fails takes only its own requests with it."""
        owners = {row: reply for reply in replies for row in reply.rows}
        for batch in self._generator.batches(list(owners)):
            try:
                self._generator.run(batch)
            except Exception as error:
                pb_utils.Logger.log_error(traceback.format_exc())
                for row in batch:
                    owners[row].fail(f"{type(error).__name__}: {error}")


class _Reply:
    """One request's responses. Each has a text for every row, which is empty for all rows but one."""

    def __init__(self, sender: Any) -> None:
        self._sender, self._lock = sender, threading.RLock()
        self.rows: list[Any] = []
        self._is_whole = False

    def start(self, rows: list[Any], is_whole: bool) -> None:
        self.rows, self._is_whole = rows, is_whole
        for number, row in enumerate(rows):
            row.on_end, row.is_abandoned = self._end, self._is_abandoned
            if not is_whole:
                row.emit = partial(self._piece, number)

    def fail(self, message: str) -> None:
        self._send(_failure(message), is_last=True)

    def _piece(self, number: int, text: str, logprobs: list[float]) -> None:
        parts = [(text, logprobs) if own == number else ("", []) for own in range(len(self.rows))]
        self._send(self._response(parts), is_last=False)

    def _end(self) -> None:
        if all(row.is_done for row in self.rows):
            whole = (
                self._response([(row.text, row.logprobs) for row in self.rows]) if self._is_whole else None
            )
            self._send(whole, is_last=True)

    def _is_abandoned(self) -> bool:
        sender = self._sender
        return sender is None or (hasattr(sender, "is_cancelled") and sender.is_cancelled())

    def _response(self, parts: list[tuple[str, list[float]]]) -> Any:
        outputs = {"generated_text": [text for text, _ in parts]}
        if self.rows[0].decoding.logprobs:
            outputs["logprobs"] = [json.dumps(logprobs) for _, logprobs in parts]
        arrays = {
            name: np.array([text.encode() for text in texts], object) for name, texts in outputs.items()
        }
        return pb_utils.InferenceResponse([pb_utils.Tensor(name, array) for name, array in arrays.items()])

    def _send(self, response: Any, is_last: bool) -> None:
        with self._lock:
            if self._sender is not None and response is not None:
                self._sender.send(response)
            if self._sender is not None and is_last:
                self._sender.send(flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
                self._sender = None


def _failure(message: str) -> Any:
    return pb_utils.InferenceResponse(output_tensors=[], error=pb_utils.TritonError(message))
