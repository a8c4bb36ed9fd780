"""The asyncio client."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Mapping
from functools import cached_property
from typing import Any

from tritonbuild.client import waiting
from tritonbuild.client.base import BaseClient, plain_call, streamed_call
from tritonbuild.client.codec import Codec
from tritonbuild.client.transport import Address, AsyncTransport, Deadline


class AsyncClient(BaseClient):
    """An asyncio client for one model on any Triton server, over HTTP or gRPC.

    It accepts the same arguments and inputs as `Client`. Use it in an `async with` block, which reads the
    model's signature without blocking the event loop and closes the connections at the end.

    Args:
        url: The server's address: `http://host:8000`, `https://host`, `grpc://host:8001` or `grpcs://host`.
            An address without a scheme uses HTTP. An HTTP address can include a base path.
        name: The name of the model to call.
        version: The model version to call. By default, it is the latest version that the server has loaded.
        timeout: The time limit for each call, in seconds. `None` means no limit. A call can override it.
        headers: HTTP headers to send with every request, such as `Authorization`. Over gRPC, they are sent
            as metadata.
        ca_cert: The path of a PEM file with the certificate authority to trust. By default, the system's
            authorities are trusted.
        client_cert: The path of a PEM file with the client certificate, for mutual TLS.
        client_key: The path of a PEM file with the private key of `client_cert`.
        stream_url: The gRPC address of the same server, for `stream` to use while `predict` uses `url`.
            By default, `stream` also uses `url`.

    Attributes:
        url: The server's address.
        name: The name of the model that this client calls.

    Raises:
        TritonBuildError: The URL, a header or a certificate path is not valid.

    Examples:
        >>> import asyncio
        >>> async def main():
        ...     async with tb.AsyncClient(server.url, "model") as client:
        ...         outputs = await asyncio.gather(client.predict(x), client.predict(x[:1]))
        ...     return [output.shape for output in outputs]
        >>> asyncio.run(main())
        [(3, 2), (1, 2)]
    """

    async def predict(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """Send inputs to the model and return its outputs.

        This is the asynchronous version of `Client.predict`, and it handles single rows and large batches in
        the same way.

        Args:
            *inputs: The model's inputs, either in the order of its signature or as one dict by name. An input
                can be a NumPy array, a PyTorch tensor, a list or a number, or, if the model accepts it, text,
                bytes, a JSON value, an image or a DataFrame. Numbers are cast to the model's data type if
                that loses nothing but floating-point precision.
            parameters: The request parameters. An inference spec accepts any JSON values, and other models
                accept strings, numbers and booleans. The keys `sequence_id`, `sequence_start`, `sequence_end`,
                `priority` and `timeout` always go to Triton's scheduler.
            timeout: The time limit for the whole call, in seconds. By default, it is the client's `timeout`.

        Returns:
            The output if the model has only one, and otherwise a dict of the outputs by name. Numeric outputs
            are NumPy arrays.

        Raises:
            RequestError: The inputs do not match the model's signature, or the model only streams its
                outputs. No inference request was sent.
            InferenceError: The server could not be reached, or it returned an error.
            Overloaded: The server refused the request, because too many are waiting.
            InferenceTimeout: The call did not finish within the time limit.

        Examples:
            >>> import asyncio
            >>> async def main():
            ...     async with tb.AsyncClient(server.url) as client:
            ...         return await client.predict(x, timeout=10)
            >>> asyncio.run(main()).shape
            (3, 2)
        """
        deadline = self._deadline(timeout)
        codec = await self._describe_off_loop(deadline)
        call = plain_call(codec, inputs, parameters)
        transport = self._async_transport(self._address)
        responses = [
            await waiting.infer_async(transport, self._address, codec, tensors, call, deadline)
            for tensors in call.requests
        ]
        return codec.decode(call, responses)

    async def stream(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> AsyncGenerator[Any, None]:
        """Send inputs to the model and yield each chunk of its response as it arrives.

        This is the asynchronous version of `Client.stream`, and it has the same limits over HTTP. A model that
        does not stream yields its whole output as one chunk.

        Args:
            *inputs: The model's inputs, as for `predict`. For a model that streams, the number of rows cannot
                exceed its maximum batch size.
            parameters: The request parameters, as for `predict`.
            timeout: The time limit for the whole stream, in seconds. By default, it is the client's `timeout`.

        Yields:
            Each chunk of the response, in the same form that `predict` returns.

        Raises:
            RequestError: The inputs do not match the model's signature, or they cannot be streamed over HTTP.
            InferenceError: The server could not be reached, or it returned an error.
            Overloaded: The server refused the request, because too many are waiting.
            InferenceTimeout: The stream did not finish within the time limit.

        Examples:
            >>> import asyncio
            >>> async def main():
            ...     async with tb.AsyncClient(server.grpc_url) as client:
            ...         async for chunk in client.stream(x):
            ...             print(chunk.shape)
            >>> asyncio.run(main())
            (3, 2)
        """
        deadline = self._deadline(timeout)
        codec = await asyncio.to_thread(self._describe_stream, deadline)
        if not codec.decoupled:
            yield await self.predict(*inputs, parameters=parameters, timeout=timeout)
            return
        call = streamed_call(codec, inputs, parameters)
        transport = self._async_transport(self._stream_address)
        chunks = waiting.stream_async(transport, self._stream_address, codec, call, deadline)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                yield codec.decode(call, [chunk])

    async def close(self) -> None:
        """Close the connections of the running event loop. If you use the client again, it opens new ones."""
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
        """The transports of each event loop. A connection can be used only by the loop that opened it."""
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
