"""The streaming (decoupled) Triton model that runs the text generation engine."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from ..common.callers import ABANDONED, Caller
from ..common.parameters import COLLECTED_KEY, THREADS_KEY, parse_parameters
from ..common.steps import texts_of
from ..common.triton import (
    config_parameter,
    device_of,
    end_stream,
    failure,
    is_cancelled,
    report,
    response,
    tensors_of,
)
from .generator import Generator
from .rows import Row
from .scheduler import MAX_BATCHES, Scheduler


class Stream:
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        args = settings["triton"]
        threads = int(config_parameter(args, THREADS_KEY) or 0)
        self._generator = Generator(settings, folder, device_of(args), threads, MAX_BATCHES)
        max_rows = json.loads(args["model_config"])["max_batch_size"]
        self._scheduler = Scheduler(self._generator.batches, self._run, max_rows)

    def execute(self, requests: list[Any]) -> None:
        replies = []
        for request in requests:
            sent = json.loads(request.parameters())
            reply = _Reply(request.get_response_sender(), sent)
            try:
                prompts = texts_of(tensors_of(request.inputs()), "text")
                reply.start(self._generator.rows(prompts, parse_parameters(sent)))
                replies.append(reply)
            except Exception as error:
                reply.fail(report(error, (ValueError, TypeError)))
        if not getattr(self._generator.engine, "batches_itself", False):
            self._scheduler.submit({row: reply for reply in replies for row in reply.rows})
            return
        for reply in replies:
            threading.Thread(target=self._run, args=(dict.fromkeys(reply.rows, reply),), daemon=True).start()

    def _run(self, replies: dict[Row, _Reply], pause: Callable[[], None] = lambda: None) -> None:
        """Generate text for these rows. If that fails, only their requests fail."""
        try:
            self._generator.run([row for row in replies if not row.is_abandoned()], pause)
        except Exception as error:
            cause = report(error)
            for reply in replies.values():
                reply.fail(cause)


class _Reply:
    """Sends the responses to one request.

    A streamed response has a text for every row of the request, and all but one of those texts are empty. If the
    request asks for details, one more response follows the end of each row, so that they include its finish reason.
    """

    def __init__(self, sender: Any, parameters: dict[str, Any]) -> None:
        self._sender, self._lock = sender, threading.RLock()
        self._caller = Caller(parameters, lambda: is_cancelled(self._sender))
        self.rows: list[Any] = []
        self._is_collected = COLLECTED_KEY in parameters
        self._has_chunks = False

    def start(self, rows: list[Any]) -> None:
        self.rows = rows
        for number, row in enumerate(rows):
            row.on_end, row.is_abandoned = self._end, self._is_abandoned
            if not self._is_collected:
                row.emit = partial(self._send_chunk, number)

    def fail(self, message: str) -> None:
        self._send(failure(message), is_last=True)

    def _send_chunk(self, number: int, text: str, logprobs: list[float]) -> None:
        parts = [(text, logprobs) if index == number else ("", []) for index in range(len(self.rows))]
        self._send(self._response(parts), is_last=False)

    def _end(self) -> None:
        if self.rows[0].has_details and not self._is_collected:
            self._send_chunk(0, "", [])
        if all(row.is_done for row in self.rows):
            parts = [(row.text, row.logprobs) for row in self.rows]
            self._send(self._response(parts) if self._is_collected else None, is_last=True)

    def _is_abandoned(self) -> bool:
        """Return whether nobody waits for the text. If the caller has left, this also ends the stream."""
        with self._lock:
            if self._sender is not None and self._caller.has_left():
                self._finish(failure(ABANDONED), reader_left=self._has_chunks)
            return self._sender is None

    def _response(self, parts: list[tuple[str, list[float]]]) -> Any:
        outputs = {"generated_text": np.array([text.encode() for text, _ in parts], object)}
        if self.rows[0].decoding.logprobs:
            outputs["logprobs"] = np.array([json.dumps(logprobs).encode() for _, logprobs in parts], object)
        if self.rows[0].has_details:
            outputs["details"] = np.array([json.dumps(row.details()).encode() for row in self.rows], object)
        return response(outputs)

    def _send(self, message: Any, is_last: bool) -> None:
        with self._lock:
            if self._sender is not None and is_last:
                self._finish(message, reader_left=False)
            elif self._sender is not None:
                self._sender.send(message)
                self._has_chunks = True

    def _finish(self, message: Any, reader_left: bool) -> None:
        end_stream(self._sender, message, reader_left)
        self._sender = None
        self._caller.close()
