"""The base class of a step that calls the network itself, because one request may need several calls."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from ..common.callers import ABANDONED
from ..common.parameters import parse_parameters


class _CallFailed(Exception):
    """The network did not run. The message is passed on unchanged, since it may say that the queue is full."""


class Driver:
    """Splits a request into calls to the network, and joins their outputs into the response."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self._args = settings["triton"]

    def split(self, tensors: dict[str, Any], parameters: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
        """Validate the whole request. Then yield the inputs of each call, with a value that `join` needs for it."""
        raise NotImplementedError

    def join(self, results: list[tuple[Any, Any]], parameters: dict[str, Any]) -> dict[str, Any]:
        """Return the response's tensors, given the outputs of each call and the value that `split` added."""
        raise NotImplementedError

    def run(self, tensors: dict[str, Any], parameters: dict[str, Any], network: Any) -> dict[str, Any]:
        results = [(network(inputs), extra) for inputs, extra in self.split(tensors, parameters)]
        return self.join(results, parameters)

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._respond(request) for request in requests]

    def _respond(self, request: Any) -> Any:
        from ..common import triton  # A build also uses this class, and this works only inside Triton.

        call = triton.called_model(self._args, _CallFailed)

        def network(inputs: dict[str, Any]) -> dict[str, Any]:
            if triton.is_cancelled(request):
                raise _CallFailed(ABANDONED)
            return call(inputs)

        try:
            parameters = parse_parameters(json.loads(triton.raw_parameters(request)))
            return triton.response(self.run(triton.tensors_of(request.inputs()), parameters, network))
        except _CallFailed as error:
            return triton.failure(str(error))
        except Exception as error:
            return triton.failure(triton.report(error))
