"""The Triton models that transcribe speech."""

from __future__ import annotations

import contextlib
import json
from functools import partial
from pathlib import Path
from typing import Any

import triton_python_backend_utils as pb_utils

from ..common import triton
from ..common.callers import ABANDONED, Caller, StreamEnded
from ..common.parameters import CALLS_KEY, THREADS_KEY, parse_parameters
from .ctc import NETWORK_INPUT, NETWORK_OUTPUT, Ctc
from .recognizer import Recognizer


class _Step:
    """Stops between two windows of a recording if the caller has left."""

    def __init__(self, recognizer: Recognizer) -> None:
        self._recognizer = recognizer

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        try:
            sent = json.loads(triton.raw_parameters(request))
            with contextlib.closing(Caller(sent, partial(triton.is_cancelled, request))) as caller:
                tensors, proceed = triton.tensors_of(request.inputs()), partial(_proceed, caller)
                return triton.response(self._recognizer(tensors, parse_parameters(sent), proceed))
        except Exception as error:
            return triton.failure(triton.report(error))


def _proceed(caller: Caller) -> None:
    if caller.has_left():
        raise StreamEnded(ABANDONED)


class WhisperStep(_Step):
    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        from .whisper import Whisper  # A CTC model does not include the packages that this imports.

        args = settings["triton"]
        threads = int(triton.config_parameter(args, THREADS_KEY) or 0)
        super().__init__(Whisper(settings, folder, triton.device_of(args), threads))


class CtcStep(_Step):
    """Calls the network once for each window. An ensemble could not, because their number varies."""

    def __init__(self, settings: dict[str, Any], folder: Path) -> None:
        super().__init__(Ctc(settings, self._logits))
        args = settings["triton"]
        self._model, self._version = triton.config_parameter(args, CALLS_KEY), int(args["model_version"])

    def _logits(self, samples: Any) -> Any:
        reply = pb_utils.InferenceRequest(
            model_name=self._model,
            model_version=self._version,
            inputs=[pb_utils.Tensor(NETWORK_INPUT, samples)],
            requested_output_names=[NETWORK_OUTPUT],
            preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if reply.has_error():
            raise RuntimeError(reply.error().message())
        return triton.tensors_of(reply.output_tensors())[NETWORK_OUTPUT].copy()
