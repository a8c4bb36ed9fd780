"""The client for asyncio."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import Any

from tritonbuild.client.base import BaseClient, plain_call, streamed_call
from tritonbuild.client.codec import Codec
from tritonbuild.client.transport import Address, AsyncTransport, Deadline


class AsyncClient(BaseClient):
    """`Client` for asyncio. Use it in `async with`, which reads the signature without blocking the loop."""

    async def predict(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """Call the model, as `Client.predict` does."""
        deadline = self._deadline(timeout)
        codec = await self._describe_off_loop(deadline)
        call = plain_call(codec, inputs, parameters)
        transport = self._async_transport(self._address)
        answers = [await transport.infer(self.name, t, call.parameters, deadline) for t in call.requests]
        return codec.decode(call, answers)

    async def stream(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]:
        """Yield each piece of the model's answer, as `Client.stream` does."""
        deadline = self._deadline(timeout)
        codec = await asyncio.to_thread(self._describe_stream, deadline)
        if not codec.decoupled:
            yield await self.predict(*inputs, parameters=parameters, timeout=timeout)
            return
        call = streamed_call(codec, inputs, parameters)
        transport = self._async_transport(self._stream_address)
        pieces = transport.stream(codec, call, deadline)
        async with contextlib.aclosing(pieces):
            async for piece in pieces:
                yield codec.decode(call, [piece])

    async def close(self) -> None:
        """Close the connections of the running event loop. A later call opens new ones."""
        self._close_transports()
        for transport in self._by_loop.pop(asyncio.get_running_loop(), {}).values():
            await transport.close()

    async def __aenter__(self) -> "AsyncClient":
        await self._describe_off_loop(self._deadline(None))
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    @cached_property
    def _by_loop(self) -> dict[asyncio.AbstractEventLoop, dict[str, AsyncTransport]]:
        """A connection belongs to the event loop that opened it."""
        return {}

    async def _describe_off_loop(self, deadline: Deadline) -> Codec:
        return self._codecs.get(self.name) or await asyncio.to_thread(self._describe, deadline)

    def _async_transport(self, address: Address) -> AsyncTransport:
        transports = self._by_loop.setdefault(asyncio.get_running_loop(), {})
        if address.url not in transports:
            if address.grpc:
                from tritonbuild.client.grpc import AsyncGrpcTransport

                transports[address.url] = AsyncGrpcTransport(address, self._version)
            else:
                from tritonbuild.client.http import AsyncHttpTransport

                transports[address.url] = AsyncHttpTransport(address, self._version)
        return transports[address.url]
