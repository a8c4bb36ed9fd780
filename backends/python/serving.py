"""Runs a spec in Triton's `execute`, as a batching model, a streaming model or a non-streaming wrapper model."""

from __future__ import annotations

import contextlib
import json
import os
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from ..common import triton, watchdog
from ..common.batcher import prevent_stalls
from ..common.callers import ABANDONED, Caller
from ..common.parameters import (
    ANY_BATCH_SIZE,
    COLLECTED_KEY,
    SPEC_FAILED,
    STREAM_KEY,
    THREADS_KEY,
    parse_parameters,
)
from ..common.sequences import Sequence, is_filler, position_of, sequences_for
from ..common.streams import Collector
from . import hooks
from .arrays import ConversionError
from .interface import USE_STREAMING, collect
from .loading import Checked, WrongPython, load

_MAX_BUFFERED_CHUNKS = 100_000
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
_END = object()
_FAILURES = (Exception, SystemExit)
# A spec has run on its examples, so these exceptions usually mean that it cannot handle this request's values.
_INPUT_ERRORS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, AssertionError)


def start(checked: Checked, args: dict[str, str]) -> Any:
    config = json.loads(args["model_config"])
    prevent_stalls(config)
    if triton.config_parameter(args, STREAM_KEY):
        return _NonStreamingWrapper(checked, args)
    if threads := triton.config_parameter(args, THREADS_KEY):
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, threads))
    decoupled = config.get("model_transaction_policy", {}).get("decoupled")
    try:
        return (_Streaming if decoupled else _NonStreaming)(checked, triton.device_of(args), config)
    except WrongPython as error:
        raise pb_utils.TritonModelException(str(error)) from None
    except _FAILURES as error:
        raise pb_utils.TritonModelException(f"{SPEC_FAILED}: {triton.report(error)}") from None


class _Served:
    def __init__(self, checked: Checked, device: str, config: dict[str, Any]) -> None:
        self._hooks, self._interface = load(checked, device)
        self._batching = 0 < config["max_batch_size"] < ANY_BATCH_SIZE
        self._sequences = sequences_for(config) if self._hooks.takes_sequence else None
        self._scalars = {spec["name"] for spec in self._interface.inputs if not spec["shape"]}

    def _read(self, request: Any) -> dict[str, Any]:
        tensors = triton.tensors_of(request.inputs())
        for name in self._scalars.intersection(tensors):
            tensors[name] = tensors[name].reshape(())
        return tensors

    def _call(self, tensors: dict[str, Any], parameters: str, sequence: Sequence | None) -> Any:
        arguments = self._interface.arguments(tensors)
        parsed = parse_parameters(json.loads(parameters)) if parameters != "{}" else {}
        with watchdog.working:
            return self._hooks(arguments, parsed, sequence)

    def _sequence(self, request: Any) -> Sequence | None:
        return None if self._sequences is None else self._sequences.enter(position_of(request))

    def _parameters(self, request: Any) -> str:
        return triton.raw_parameters(request) if self._hooks.takes_parameters else "{}"


class _NonStreaming(_Served):
    def execute(self, requests: list[Any]) -> list[Any]:
        if self._sequences is not None:
            return list(map(self._run_in_sequence, requests))
        if len(requests) == 1:
            return [self._run_alone(self._read(requests[0]), self._parameters(requests[0]), copy=False)]
        inputs = [self._read(request) for request in requests]
        groups: dict[Any, list[int]] = {}
        for index, (request, tensors) in enumerate(zip(requests, inputs)):
            shapes = tuple(sorted((name, array.shape[1:]) for name, array in tensors.items()))
            types = self._interface.frame_types(tensors)
            groups.setdefault((self._parameters(request), shapes, types), []).append(index)
        responses: dict[int, Any] = {}
        for (parameters, *_), members in groups.items():
            responses.update(
                zip(members, self._run_together([inputs[index] for index in members], parameters))
            )
        return [responses[index] for index in range(len(requests))]

    def _run_together(self, inputs: list[dict[str, Any]], parameters: str) -> list[Any]:
        if len(inputs) > 1 and self._batching:
            try:
                stacked = {name: np.concatenate([tensors[name] for tensors in inputs]) for name in inputs[0]}
                outputs = self._run(stacked, parameters)
                ends = np.cumsum([_rows(tensors) for tensors in inputs])[:-1]
                parts = zip(*(np.split(array, ends) for array in outputs.values()))
                return [triton.response(dict(zip(outputs, part)), copy=True) for part in parts]
            except _FAILURES:
                # Retry the requests one by one, so that only the one that caused the error fails.
                pass
        return [self._run_alone(tensors, parameters, copy=True) for tensors in inputs]

    def _run_alone(self, tensors: dict[str, Any], parameters: str, copy: bool) -> Any:
        try:
            return triton.response(self._run(tensors, parameters), copy)
        except _FAILURES as error:
            return triton.failure(triton.report(error, _INPUT_ERRORS))

    def _run_in_sequence(self, request: Any) -> Any:
        """A request that changes state is never merged with another, and so never run twice."""
        if is_filler(request):
            return triton.response({})
        try:
            sequence = self._sequence(request)
            return triton.response(
                self._run(self._read(request), self._parameters(request), sequence), copy=True
            )
        except _FAILURES as error:
            return triton.failure(triton.report(error, _INPUT_ERRORS))

    def _run(
        self, tensors: dict[str, Any], parameters: str, sequence: Sequence | None = None
    ) -> dict[str, Any]:
        rows = _rows(tensors) if self._batching else None
        return self._interface.tensors(self._call(tensors, parameters, sequence), rows)


class _Streaming(_Served):
    """Runs one stream at a time, because a spec may keep state between chunks. Use more instances for concurrency."""

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            sent = json.loads(triton.raw_parameters(request))
            is_collected = COLLECTED_KEY in sent
            last, reader_left = None, False
            with contextlib.closing(Caller(sent, partial(triton.is_cancelled, sender))) as caller:
                try:
                    sequence = self._sequence(request)
                    if caller.has_left():
                        last = triton.failure(ABANDONED)
                    elif not self._stream(request, sequence, sender, caller, is_collected):
                        last, reader_left = triton.failure(ABANDONED), not is_collected
                except _FAILURES as error:
                    last = triton.failure(triton.report(error, _INPUT_ERRORS))
            triton.end_stream(sender, last, reader_left)

    def _stream(
        self, request: Any, sequence: Sequence | None, sender: Any, caller: Caller, is_collected: bool
    ) -> bool:
        """Send the chunks. Return False if the caller left before the last one."""
        result = self._call(self._read(request), self._parameters(request), sequence)
        chunks = result if isinstance(result, Iterator) else iter([result])
        buffered: list[Any] = []
        try:
            while (chunk := _next(chunks)) is not _END:
                tensors = self._interface.tensors(chunk)
                response = triton.response(tensors, copy=is_collected)
                if len(buffered) == _MAX_BUFFERED_CHUNKS:  # An endless stream would exhaust the memory.
                    raise ConversionError(
                        f"The stream has more than {_MAX_BUFFERED_CHUNKS:,} chunks, which is too many to combine "
                        f"into one response. {USE_STREAMING}"
                    )
                if is_collected:
                    buffered.append(response)
                else:
                    sender.send(response)
                    caller.keep_pace(sum(map(_size, tensors.values())))
                if caller.has_left():
                    return False
        finally:
            with watchdog.working:
                hooks.close(chunks)
        for response in buffered:
            sender.send(response)
        return True


class _NonStreamingWrapper(Collector):
    """The non-streaming wrapper model. It does not load the spec or its weights, as only the streaming model does."""

    def __init__(self, checked: Checked, args: dict[str, str]) -> None:
        super().__init__({"triton": args}, checked.folder)
        self._outputs = checked.signature["outputs"]
        self._scalars = checked.description["scalar_pieces"]

    def join(self, chunks: list[dict[str, Any]], rows: int) -> dict[str, Any]:
        shaped = [
            {n: a.reshape(()) if n in self._scalars else a for n, a in chunk.items()} for chunk in chunks
        ]
        return collect(shaped, self._outputs, rows)


def _rows(tensors: dict[str, Any]) -> int:
    return len(next(iter(tensors.values())))


def _next(chunks: Iterator[Any]) -> Any:
    with watchdog.working:
        return next(chunks, _END)


def _size(array: Any) -> int:
    return sum(map(len, array.flat)) if array.dtype.kind == "O" else array.nbytes
