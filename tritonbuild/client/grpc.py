"""The gRPC transports.

They call tritonclient's generated stub directly, because tritonclient's client allows only one stream at a time.
"""

import asyncio
import contextlib
import sys
import threading
import time
from collections.abc import AsyncGenerator, Generator, Iterator
from typing import Any

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.client.transport import Address, Deadline, server_error
from tritonbuild.repository.config import ModelConfig, to_dict
from tritonbuild.repository.dtypes import Tensors, dtype_name, from_bytes, to_bytes

_OPTIONS = [
    ("grpc.max_send_message_length", 2**31 - 1),
    ("grpc.max_receive_message_length", 2**31 - 1),
    # By default, calls would keep failing for up to two minutes after a server has come back.
    ("grpc.max_reconnect_backoff_ms", 1000),
]
# Triton 24.10 can crash if a request is canceled at the moment that it finishes. That is likely only for a quick
# request, so none is canceled until it is this old. The async transport also waits this long after the last response.
_CANCEL_SECONDS = 0.5
# After a stall, many quick requests are old at once. The async transport leaves this much time between cancellations,
# so most of those finish by themselves. That still empties the queue of a slow model faster than the model does.
_CANCEL_GAP_SECONDS = 0.02
_STATUSES = {"INVALID_ARGUMENT": 400, "NOT_FOUND": 404, "UNIMPLEMENTED": 501, "UNAVAILABLE": 503}
_SERVICE = "/inference.GRPCInferenceService"
_RAW_INPUT_TAG = bytes([service_pb2.ModelInferRequest.RAW_INPUT_CONTENTS_FIELD_NUMBER << 3 | 2])
_PARAMETER_FIELDS = {str: "string_param", bool: "bool_param", int: "int64_param", float: "double_param"}


class _Grpc:
    _library: Any

    def __init__(self, address: Address, version: str) -> None:
        self._address = address
        self._version = version
        self._metadata = tuple((key.lower(), value) for key, value in address.headers.items())
        options = list(_OPTIONS)
        if address.is_local:
            options.append(("grpc.enable_http_proxy", 0))
        if address.secure:
            files = (address.ca_cert, address.client_key, address.client_cert)
            credentials = grpc.ssl_channel_credentials(*(path and path.read_bytes() for path in files))
            self._channel = self._library.secure_channel(address.authority, credentials, options)
        else:
            self._channel = self._library.insecure_channel(address.authority, options)
        self._stub = service_pb2_grpc.GRPCInferenceServiceStub(self._channel)
        # These two methods accept a request that is already serialized.
        self._infer = self._channel.unary_unary(
            f"{_SERVICE}/ModelInfer", None, service_pb2.ModelInferResponse.FromString
        )
        self._stream = self._channel.stream_stream(
            f"{_SERVICE}/ModelStreamInfer", None, service_pb2.ModelStreamInferResponse.FromString
        )

    def _call(self, method: Any, request: Any, deadline: Deadline) -> Any:
        return method(request, metadata=self._metadata, timeout=deadline.remaining())

    def _request(self, model: str, tensors: Tensors, parameters: Parameters) -> bytes:
        """Serialize an inference request.

        The tensor data is appended as encoded fields. This copies it once, while protobuf would copy it three times.
        """
        contents: list[Any] = []
        request = service_pb2.ModelInferRequest(model_name=model, model_version=self._version)
        for name, array in tensors.items():
            request.inputs.add(name=name, datatype=dtype_name(array.dtype), shape=array.shape)
            data = to_bytes(array) if array.dtype.kind == "O" else array.ravel().view("u1")
            contents += [_RAW_INPUT_TAG, _varint(len(data)), data]
        set_parameters(request, parameters)
        return b"".join([request.SerializeToString(), *contents])

    def _open_stream(self, model: str, call: Call, deadline: Deadline) -> Any:
        parameters = {**call.parameters, "triton_enable_empty_final_response": True}
        return self._call(self._stream, iter([self._request(model, call.requests[0], parameters)]), deadline)

    @contextlib.contextmanager
    def _translating_errors(self, model: str, deadline: Deadline) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            details = error.details() or error.code().name
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise deadline.expired() from None
            failure = server_error(model, details, _STATUSES.get(error.code().name, 500))
            # gRPC uses the same code for a failed connection as Triton does for a model that is not ready.
            if failure.status == 503 and "model" not in details:
                raise self._address.unreachable(details) from None
            raise failure from None


class GrpcTransport(_Grpc):
    _library = grpc

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        request = service_pb2.ModelConfigRequest(name=model, version=self._version)
        with self._translating_errors(model, deadline):
            return self._call(self._stub.ModelConfig, request, deadline).config

    def models(self, deadline: Deadline) -> list[str] | None:
        """Return the names of the models that are ready, or None if the server does not reveal them."""
        try:
            index = self._call(
                self._stub.RepositoryIndex, service_pb2.RepositoryIndexRequest(ready=True), deadline
            )
        except grpc.RpcError:
            return None
        return sorted({entry.name for entry in index.models})

    def statistics(self, model: str, deadline: Deadline) -> list[dict[str, Any]]:
        """Return Triton's statistics for each version of a model, in the same form as over HTTP."""
        request = service_pb2.ModelStatisticsRequest(name=model, version=self._version)
        with self._translating_errors(model, deadline):
            found = self._call(self._stub.ModelStatistics, request, deadline).model_stats
        return [to_dict(version) for version in found]

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        with self._translating_errors(model, deadline):
            return _outputs(self._call(self._infer, self._request(model, tensors, parameters), deadline))

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]:
        messages = self._open_stream(codec.name, call, deadline)
        earliest, final = time.monotonic() + _CANCEL_SECONDS, False
        try:
            with self._translating_errors(codec.name, deadline):
                for message in messages:
                    final = True  # An error is the last message too.
                    chunk, final = _read_chunk(codec.name, message)
                    if chunk:
                        yield chunk
                    if final:
                        return
        finally:
            # This stops the model if the caller stopped reading early.
            _cancel_after(0 if final else earliest - time.monotonic(), messages)

    def close(self) -> None:
        self._channel.close()


class AsyncGrpcTransport(_Grpc):
    _library = grpc.aio

    def __init__(self, address: Address, version: str) -> None:
        super().__init__(address, version)
        # The unfinished calls that nobody waits for, and the earliest time at which each can be canceled.
        self.abandoned: dict[Any, float] = {}
        self._is_canceling = False

    async def infer(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Tensors:
        return _outputs(await self.exchange(model, self._request(model, tensors, parameters), deadline))

    async def exchange(self, model: str, request: bytes, deadline: Deadline) -> Any:
        """Send a serialized inference request, and return the response message."""
        loop, call = asyncio.get_running_loop(), self._call(self._infer, request, deadline)
        done, earliest = loop.create_future(), loop.time() + _CANCEL_SECONDS
        call.add_done_callback(lambda _: None if done.done() else done.set_result(None))
        try:
            await done  # Awaiting the call itself would cancel it at once.
        except asyncio.CancelledError:
            self._abandon(call, earliest)
            raise
        with self._translating_errors(model, deadline):
            return await call

    async def stream(self, codec: Codec, call: Call, deadline: Deadline) -> AsyncGenerator[Tensors, None]:
        loop, messages = asyncio.get_running_loop(), self._open_stream(codec.name, call, deadline)
        earliest, final = loop.time() + _CANCEL_SECONDS, False
        try:
            with self._translating_errors(codec.name, deadline):
                # Without the shield, canceling this task would cancel the stream at once.
                while not final and (message := await asyncio.shield(messages.read())) is not grpc.aio.EOF:
                    final = True  # An error is the last message too.
                    chunk, final = _read_chunk(codec.name, message)
                    if chunk:
                        yield chunk
        finally:
            if final:
                loop.call_later(_CANCEL_SECONDS, messages.cancel)
            else:
                self._abandon(messages, earliest)

    def _abandon(self, call: Any, cancel_at: float) -> None:
        self.abandoned[call] = cancel_at
        call.add_done_callback(self.abandoned.pop)
        if not self._is_canceling:
            self._cancel_oldest()

    def _cancel_oldest(self) -> None:
        """Cancel one abandoned call if it is old enough, and repeat for as long as there are any."""
        self._is_canceling = bool(self.abandoned)
        if self._is_canceling:
            loop, oldest = asyncio.get_running_loop(), min(self.abandoned, key=self.abandoned.__getitem__)
            if self.abandoned[oldest] <= loop.time():
                oldest.cancel()
            loop.call_later(_CANCEL_GAP_SECONDS, self._cancel_oldest)

    async def is_ready(self, deadline: Deadline) -> bool:
        with self._translating_errors("", deadline):
            return (
                await self._call(self._stub.ServerReady, service_pb2.ServerReadyRequest(), deadline)
            ).ready

    async def close(self) -> None:
        await self._channel.close()


def set_parameters(message: Any, parameters: Parameters) -> None:
    for key, value in parameters.items():
        field = next(field for kind, field in _PARAMETER_FIELDS.items() if isinstance(value, kind))
        setattr(message.parameters[key], field, value)


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 0x80 else bytes([number & 0x7F | 0x80]) + _varint(number >> 7)


def _outputs(response: Any) -> Tensors:
    return {
        output.name: from_bytes(data, output.datatype, tuple(output.shape))
        for output, data in zip(response.outputs, response.raw_output_contents, strict=True)
    }


def _cancel_after(seconds: float, call: Any) -> None:
    # No thread can start while Python exits.
    if seconds <= 0 or sys.is_finalizing():
        call.cancel()
        return
    timer = threading.Timer(seconds, call.cancel)
    timer.daemon = True
    timer.start()


def _read_chunk(model: str, message: Any) -> tuple[Tensors, bool]:
    """Return the outputs in one message of a stream, and whether it is the last message."""
    if message.error_message:
        raise server_error(model, message.error_message)
    response = message.infer_response
    return _outputs(response), response.parameters["triton_final_response"].bool_param
