"""Reading Triton's requests and writing its responses, in the way that every release accepts."""

from __future__ import annotations

import contextlib
import json
import threading
import time
import traceback
from collections.abc import Iterator
from typing import Any

import triton_python_backend_utils as pb_utils

from . import BadRequest

_ended: list[tuple[float, Any]] = []
_ending = threading.Lock()


def config_parameter(args: dict[str, str], key: str) -> str | None:
    """`args` is what Triton tells a model about itself."""
    return json.loads(args["model_config"]).get("parameters", {}).get(key, {}).get("string_value")


def device_of(args: dict[str, str]) -> str:
    return f"cuda:{args['model_instance_device_id']}" if args["model_instance_kind"] == "GPU" else "cpu"


def tensors_of(tensors: list[Any]) -> dict[str, Any]:
    return {tensor.name(): tensor.as_numpy() for tensor in tensors}


def raw_parameters(request: Any) -> str:
    return request.parameters() if hasattr(request, "parameters") else "{}"  # Early releases have none.


def is_cancelled(subject: Any) -> bool:
    return hasattr(subject, "is_cancelled") and subject.is_cancelled()


def response(tensors: dict[str, Any], copy: bool = False) -> Any:
    """Pass `copy` where the model runs again before Triton reads these, since it may reuse its arrays."""
    outputs = []
    for name, array in tensors.items():
        shaped = array if array.ndim else array.reshape(1)
        outputs.append(pb_utils.Tensor(name, shaped.copy() if copy else shaped))
    return pb_utils.InferenceResponse(outputs)


def failure(message: str) -> Any:
    return pb_utils.InferenceResponse(output_tensors=[], error=pb_utils.TritonError(message))


def report(error: BaseException) -> str:
    """The cause of the exception being handled, for the caller. A fault of the model is also logged."""
    if isinstance(error, BadRequest):
        return str(error)
    pb_utils.Logger.log_error(traceback.format_exc())
    return f"{type(error).__name__}: {error}"


def end_stream(sender: Any, last: Any) -> None:
    """Send the last response and the end together: a gRPC caller leaves at an error, and release 24.10 may
    crash on an end that follows it.
    """
    sender.send(last, flags=pb_utils.TRITONSERVER_RESPONSE_COMPLETE_FINAL)


@contextlib.contextmanager
def streamed(call: Any) -> Iterator[Any]:
    """The responses of a call to a decoupled model.

    Release 24.10 lets go of an ended stream in a thread without the GIL, and may crash if that frees its arrays.
    So we hold each one for at least a second more.
    """
    stream = call.exec(decoupled=True)
    try:
        yield stream
    finally:
        with _ending:
            now = time.monotonic()
            _ended[:] = [*(entry for entry in _ended if entry[0] > now - 1), (now, stream)]
