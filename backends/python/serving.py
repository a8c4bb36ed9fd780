"""A spec behind Triton's `execute`: stacked requests, streams, and the plain front of a stream."""

from __future__ import annotations

import json
import os
import traceback
from collections.abc import Iterator
from typing import Any

import numpy as np
import triton_python_backend_utils as pb_utils

from . import hooks
from .arrays import Unfit
from .interface import collect
from .loading import Checked, WrongPython, load
from .parameters import ANY_BATCH_SIZE, STREAM_KEY, THREADS_KEY, parse_parameters

_HOLD_KEY = "tritonbuild.hold"
_MAX_HELD = 100_000
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
_FAILURES = (Exception, SystemExit)


def start(checked: Checked, args: dict[str, str]) -> Any:
    config = json.loads(args["model_config"])
    if STREAM_KEY in config.get("parameters", {}):
        return _Collector(
            checked, config["parameters"][STREAM_KEY]["string_value"], int(args["model_version"])
        )
    if THREADS_KEY in config.get("parameters", {}):
        threads = config["parameters"][THREADS_KEY]["string_value"]
        os.environ.update(dict.fromkeys(_THREAD_VARIABLES, threads))
    device = f"cuda:{args['model_instance_device_id']}" if args["model_instance_kind"] == "GPU" else "cpu"
    decoupled = config.get("model_transaction_policy", {}).get("decoupled")
    try:
        return (_Streaming if decoupled else _Plain)(
            checked, device, 0 < config["max_batch_size"] < ANY_BATCH_SIZE
        )
    except WrongPython as error:
        raise pb_utils.TritonModelException(str(error)) from None
    except _FAILURES as error:
        raise pb_utils.TritonModelException(f"loading the spec failed: {_report(error)}") from None


class _Served:
    def __init__(self, checked: Checked, device: str, batching: bool) -> None:
        self._hooks, self._interface = load(checked, device)
        self._batching = batching
        self._scalars = {spec["name"] for spec in self._interface.inputs if not spec["shape"]}

    def _read(self, request: Any) -> dict[str, Any]:
        tensors = {tensor.name(): tensor.as_numpy() for tensor in request.inputs()}
        for name in self._scalars:
            tensors[name] = tensors[name].reshape(())
        return tensors

    def _call(self, tensors: dict[str, Any], parameters: str) -> Any:
        return self._hooks(
            self._interface.arguments(tensors),
            parse_parameters(json.loads(parameters)) if parameters != "{}" else {},
        )

    def _parameters(self, request: Any) -> str:
        return _raw_parameters(request) if self._hooks.takes_parameters else "{}"


class _Plain(_Served):
    def execute(self, requests: list[Any]) -> list[Any]:
        if len(requests) == 1:
            return [self._alone(self._read(requests[0]), self._parameters(requests[0]), copy=False)]
        inputs = [self._read(request) for request in requests]
        groups: dict[Any, list[int]] = {}
        for index, (request, tensors) in enumerate(zip(requests, inputs)):
            shapes = tuple(sorted((name, array.shape[1:]) for name, array in tensors.items()))
            types = self._interface.frame_types(tensors)
            groups.setdefault((self._parameters(request), shapes, types), []).append(index)
        responses: dict[int, Any] = {}
        for (parameters, *_), members in groups.items():
            responses.update(zip(members, self._together([inputs[index] for index in members], parameters)))
        return [responses[index] for index in range(len(requests))]

    def _together(self, inputs: list[dict[str, Any]], parameters: str) -> list[Any]:
        if len(inputs) > 1 and self._batching:
            try:
                stacked = {name: np.concatenate([tensors[name] for tensors in inputs]) for name in inputs[0]}
                outputs = self._run(stacked, parameters)
                ends = np.cumsum([_rows(tensors) for tensors in inputs])[:-1]
                parts = zip(*(np.split(array, ends) for array in outputs.values()))
                return [_response(dict(zip(outputs, part)), copy=True) for part in parts]
            except _FAILURES:  # Run them one by one, so that only the request at fault fails.
                pass
        return [self._alone(tensors, parameters, copy=True) for tensors in inputs]

    def _alone(self, tensors: dict[str, Any], parameters: str, copy: bool) -> Any:
        try:
            return _response(self._run(tensors, parameters), copy)
        except _FAILURES as error:
            return _failure(_report(error))

    def _run(self, tensors: dict[str, Any], parameters: str) -> dict[str, Any]:
        rows = _rows(tensors) if self._batching else None
        return self._interface.tensors(self._call(tensors, parameters), rows)


class _Streaming(_Served):
    """One stream at a time, since a spec may keep state between its pieces. Instances run side by side."""

    def execute(self, requests: list[Any]) -> None:
        for request in requests:
            sender = request.get_response_sender()
            last = None
            try:
                self._stream(request, sender)
            except _FAILURES as error:
                last = _failure(_report(error))
            # In one message: a gRPC caller leaves at an error, and release 24.10 may crash on an end that follows.
            sender.send(last, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _stream(self, request: Any, sender: Any) -> None:
        result = self._call(self._read(request), self._parameters(request))
        pieces = result if isinstance(result, Iterator) else iter([result])
        # Triton drops an error that follows a piece on its way to another model, so the front gets all at the end.
        hold = _HOLD_KEY in json.loads(_raw_parameters(request))
        held: list[Any] = []
        try:
            for piece in pieces:
                response = _response(self._interface.tensors(piece), copy=hold)
                if len(held) == _MAX_HELD:  # An endless stream would fill the memory.
                    raise Unfit(
                        f"The stream has over {_MAX_HELD:,} pieces, too many for one answer. Call `stream`"
                    )
                if hold:
                    held.append(response)
                else:
                    sender.send(response)
                if _is_cancelled(sender):
                    break
        finally:
            hooks.close(pieces)
        for response in held:
            sender.send(response)


class _Collector:
    """Answers with all of a stream at once. The spec and its weights are in the streaming model alone."""

    def __init__(self, checked: Checked, model: str, version: int) -> None:
        self._target = {"model_name": model, "model_version": version}
        self._outputs = checked.signature["outputs"]
        self._scalar_pieces = checked.description["scalar_pieces"]

    def execute(self, requests: list[Any]) -> list[Any]:
        return [self._answer(request) for request in requests]

    def _answer(self, request: Any) -> Any:
        try:
            call = pb_utils.InferenceRequest(
                inputs=request.inputs(),
                requested_output_names=[spec["name"] for spec in self._outputs],
                **self._target,
                parameters={**json.loads(_raw_parameters(request)), _HOLD_KEY: True},
            )
            pieces = []
            stream = call.exec(decoupled=True)
            for response in stream:
                if response.has_error():
                    return _failure(response.error().message())
                if hasattr(stream, "cancel") and _is_cancelled(request):  # Only later releases can.
                    stream.cancel()
                    return _failure("The request was cancelled")
                piece = {tensor.name(): tensor.as_numpy() for tensor in response.output_tensors()}
                if piece:
                    pieces.append(
                        {n: a.reshape(()) if n in self._scalar_pieces else a for n, a in piece.items()}
                    )
            return _response(collect(pieces, self._outputs, request.inputs()[0].shape()[0]), copy=False)
        except _FAILURES as error:
            return _failure(_report(error))


def _rows(tensors: dict[str, Any]) -> int:
    return len(next(iter(tensors.values())))


def _raw_parameters(request: Any) -> str:
    return request.parameters() if hasattr(request, "parameters") else "{}"  # Early releases have none.


def _is_cancelled(subject: Any) -> bool:
    return hasattr(subject, "is_cancelled") and subject.is_cancelled()


def _response(tensors: dict[str, Any], copy: bool) -> Any:
    """`copy` where the spec runs again before Triton reads these, since it may reuse its arrays."""
    outputs = []
    for name, array in tensors.items():
        shaped = array if array.ndim else array.reshape(1)
        outputs.append(pb_utils.Tensor(name, shaped.copy() if copy else shaped))
    return pb_utils.InferenceResponse(outputs)


def _failure(message: str) -> Any:
    return pb_utils.InferenceResponse(output_tensors=[], error=pb_utils.TritonError(message))


def _report(error: BaseException) -> str:
    """Log the traceback, and return the cause for the caller."""
    pb_utils.Logger.log_error(traceback.format_exc())
    return str(error) if isinstance(error, Unfit) else f"{type(error).__name__}: {error}"
