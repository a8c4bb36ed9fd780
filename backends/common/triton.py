"""Reads Triton's requests and writes its responses in a way that works with every Triton release."""

from __future__ import annotations

import contextlib
import json
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import triton_python_backend_utils as pb_utils

from . import BadRequest
from .parameters import CALLS_KEY, INVALID_REQUEST

_CANCELED_SECONDS = 0.2
_LEFT_SECONDS = 1.0  # tritonbuild's client cancels a stream at most half a second after it has left.
_finished_streams: list[tuple[float, Any]] = []
_finished_streams_lock = threading.Lock()


def config_parameter(args: dict[str, str], key: str) -> str | None:
    """Return a parameter of the model's config. `args` is the dict that Triton passes to `initialize`."""
    return json.loads(args["model_config"]).get("parameters", {}).get(key, {}).get("string_value")


def device_of(args: dict[str, str]) -> str:
    return f"cuda:{args['model_instance_device_id']}" if args["model_instance_kind"] == "GPU" else "cpu"


def tensors_of(tensors: list[Any]) -> dict[str, Any]:
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def raw_parameters(request: Any) -> str:
    # Early Triton releases do not support request parameters.
    return request.parameters() if hasattr(request, "parameters") else "{}"


def is_cancelled(subject: Any) -> bool:
    return hasattr(subject, "is_cancelled") and subject.is_cancelled()


def response(tensors: dict[str, Any], copy: bool = False) -> Any:
    """Create a response. Set `copy` if the model runs again before Triton reads it, as it may reuse its arrays."""
    outputs = []
    for name, array in tensors.items():
        shaped = array if array.ndim else array.reshape(1)
        outputs.append(pb_utils.Tensor(name, shaped.copy() if copy else shaped))
    return pb_utils.InferenceResponse(outputs)


def failure(message: str) -> Any:
    return pb_utils.InferenceResponse(output_tensors=[], error=pb_utils.TritonError(message))


def report(error: BaseException, input_errors: tuple[type[Exception], ...] = ()) -> str:
    """Describe the exception being handled for the caller. Anything but a `BadRequest` also logs a traceback.

    `input_errors` are the other types of exception to blame on the request.
    """
    if isinstance(error, BadRequest):
        return f"{INVALID_REQUEST if error.blames_request else ''}{error}"
    pb_utils.Logger.log_error(traceback.format_exc())
    return f"{INVALID_REQUEST if isinstance(error, input_errors) else ''}{type(error).__name__}: {error}"


def called_model(args: dict[str, str], failure_type: type[Exception]) -> Callable[[dict[str, Any]], Any]:
    """Return a function that runs the model which this one calls, in the same version, and returns its outputs."""
    name, version = config_parameter(args, CALLS_KEY), int(args["model_version"])

    def call(inputs: dict[str, Any]) -> dict[str, Any]:
        reply = pb_utils.InferenceRequest(
            model_name=name,
            model_version=version,
            inputs=[pb_utils.Tensor(key, array) for key, array in inputs.items()],
            requested_output_names=[],
            preferred_memory=pb_utils.PreferredMemory(pb_utils.TRITONSERVER_MEMORY_CPU, 0),
        ).exec()
        if reply.has_error():
            raise failure_type(reply.error().message())
        return {key: array.copy() for key, array in tensors_of(reply.output_tensors()).items()}

    return call


def end_stream(sender: Any, last: Any, reader_left: bool = False) -> None:
    """Send the last response and the end-of-stream flag in one message.

    A gRPC caller disconnects when it receives an error, and Triton 24.10 may crash if the flag is sent after that.

    The flag of a canceled stream makes Triton 24.10 free the stream, and it crashes if it is still writing a chunk to
    it. That flag is therefore sent a moment later, while the model goes on with other requests. `reader_left` says
    that the caller has stopped reading a stream with chunks, so that a cancellation may be on its way.
    """
    send = partial(sender.send, last, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)
    if is_cancelled(sender):
        threading.Timer(_CANCELED_SECONDS, send).start()
    elif reader_left:
        threading.Timer(_LEFT_SECONDS, send).start()
    else:
        send()


@contextlib.contextmanager
def streamed(call: Any) -> Iterator[Any]:
    """Call a decoupled model, and yield the iterator of its responses.

    Triton 24.10 releases a finished stream in a thread that does not hold the GIL, and may crash if that frees the
    stream's arrays. To prevent this, a reference to each stream is kept for at least one more second.
    """
    stream = call.exec(decoupled=True)
    try:
        yield stream
    finally:
        with _finished_streams_lock:
            now = time.monotonic()
            _finished_streams[:] = [
                *(entry for entry in _finished_streams if entry[0] > now - 1),
                (now, stream),
            ]
