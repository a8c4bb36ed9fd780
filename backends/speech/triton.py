"""The Triton models that transcribe speech."""

from __future__ import annotations

import contextlib
import json
from functools import partial
from pathlib import Path
from typing import Any

from ..common import triton
from ..common.callers import ABANDONED, Caller, StreamEnded
from ..common.parameters import THREADS_KEY, parse_parameters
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
        network = triton.called_model(settings["triton"], RuntimeError)
        super().__init__(Ctc(settings, lambda samples: network({NETWORK_INPUT: samples})[NETWORK_OUTPUT]))
