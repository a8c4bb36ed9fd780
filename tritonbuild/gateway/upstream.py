"""Calls Triton's models through the async client, with one connection for all of them."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Awaitable
from dataclasses import asdict, replace
from typing import Any, TypeVar

from tritonbuild._backends.common.parameters import COLLECTED_KEY
from tritonbuild._backends.python.arrays import ConversionError
from tritonbuild._backends.python.interface import collect
from tritonbuild.client import waiting
from tritonbuild.client.aio import AsyncClient
from tritonbuild.client.codec import Call, Codec
from tritonbuild.client.grpc import AsyncGrpcTransport
from tritonbuild.client.http import AsyncHttpTransport
from tritonbuild.client.transport import Deadline, parse_address
from tritonbuild.errors import InferenceError
from tritonbuild.gateway.catalog import Catalog
from tritonbuild.gateway.failures import Failure
from tritonbuild.gateway.settings import Limits, Triton
from tritonbuild.repository.dtypes import Tensors

_Result = TypeVar("_Result")
_PROBE_SECONDS = 2
# Asks for a stream in the way that its wrapper does. Models from the first release use the other two names.
_WHOLE_STREAM = dict.fromkeys((COLLECTED_KEY, "tritonbuild.hold", "tritonbuild.whole"), True)


class Upstream(AsyncClient):
    """The Triton server behind the gateway.

    Models are called over gRPC if possible, because Triton does not cancel a request when an HTTP connection closes.
    """

    def __init__(self, triton: Triton, limits: Limits) -> None:
        super().__init__(triton.http_url or triton.grpc_url, stream_url=triton.grpc_url or None)
        self.triton, self.limits = triton, limits
        self.catalog = Catalog(self._transport(self._address), limits)

    def deadline(self) -> Deadline:
        return Deadline(self.limits.seconds)

    async def answer(self, model: Codec, call: Call) -> Tensors:
        """Return all outputs of a call, in the shapes of the model's signature."""
        deadline = self.deadline()
        return model.outputs([await self._answer_part(model, call, part, deadline) for part in call.requests])

    async def infer(self, model: Codec, tensors: Tensors, call: Call, deadline: Deadline) -> Tensors:
        address = self._stream_address
        response = waiting.infer_async(
            self._async_transport(address), address, model, tensors, call, deadline
        )
        return await (response if address.grpc else to_the_end(response))

    async def chunks(self, model: Codec, call: Call, deadline: Deadline) -> AsyncGenerator[Tensors, None]:
        """Yield the outputs in each chunk of a decoupled model's stream. The call must have one request."""
        address = self._stream_address
        chunks = waiting.stream_async(self._async_transport(address), address, model, call, deadline)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield model.outputs([chunk])

    def waiting_over_http(self, model: Codec) -> waiting.Waiting:
        return waiting.Waiting(model, {}, self.deadline(), self._address)

    async def streaming_model(self, model: Codec) -> Codec:
        return await self.catalog.model(model.stream_model) if model.stream_model else model

    def grpc(self) -> AsyncGrpcTransport | None:
        transport = self._async_transport(self._stream_address)
        return transport if isinstance(transport, AsyncGrpcTransport) else None

    def count_abandoned(self) -> int:
        """Return the number of requests that are still in Triton although their callers have left."""
        transport = self.grpc()
        return len(transport.abandoned) if transport else 0

    def http(self) -> AsyncHttpTransport:
        transport = self._async_transport(self._address)
        if not isinstance(transport, AsyncHttpTransport):
            raise Failure(404, "This route is off, because the gateway has only Triton's gRPC address.")
        return transport

    async def is_ready(self) -> bool:
        transports = [self._async_transport(own) for own in (self._address, self._stream_address)]
        try:
            return all([await transport.is_ready(Deadline(_PROBE_SECONDS)) for transport in transports])
        except InferenceError:
            return False

    async def metrics(self) -> bytes:
        """Return Triton's Prometheus metrics, or nothing if they are not available."""
        with contextlib.suppress(InferenceError):
            if self.triton.metrics_url:
                transport: Any = self._async_transport(parse_address(self.triton.metrics_url, {}))
                async with transport.request("", None, {}, Deadline(_PROBE_SECONDS)) as response:
                    return await response.read() if response.status == 200 else b""
        return b""

    async def _answer_part(self, model: Codec, call: Call, tensors: Tensors, deadline: Deadline) -> Tensors:
        if not (model.stream_model and self._stream_address.grpc):
            return await self.infer(model, tensors, call, deadline)
        # A wrapper model from an earlier build cannot pass a cancellation on to its stream, so do its job here.
        whole = replace(call, requests=[tensors], parameters={**call.parameters, **_WHOLE_STREAM})
        stream = self.chunks(await self.streaming_model(model), whole, deadline)
        chunks = [chunk async for chunk in stream]
        present = chunks[0] if chunks else ()
        returned = [spec for spec in model.signature.outputs if not spec.optional or spec.name in present]
        try:
            return collect(chunks, list(map(asdict, returned)), len(next(iter(tensors.values()))))
        except ConversionError as error:
            raise Failure(400, f'{error}. Over HTTP, set "stream" to true.') from None


async def to_the_end(response: Awaitable[_Result]) -> _Result:
    """Wait for a response even if the caller leaves, so that work that Triton cannot cancel counts as in flight."""
    task = asyncio.ensure_future(response)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
