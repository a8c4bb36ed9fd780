"""Tells the server how long a caller will wait for a request, so that it drops the work that nobody is waiting for."""

import contextlib
from collections.abc import AsyncGenerator, Generator
from dataclasses import replace

from tritonbuild._backends.common.callers import Line
from tritonbuild._backends.common.parameters import TIMEOUT_KEY
from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.client.transport import Address, AsyncTransport, Deadline, Transport
from tritonbuild.repository.dtypes import Tensors

# The share of its time that a request may spend in a queue. If it were all of it, an overloaded model would start
# each request just before its caller gives up, and no response would arrive in time.
_QUEUE_SHARE = 0.8
_MAX_SECONDS = 1e9  # The microseconds must fit into 64 bits.


class Waiting:
    """A context manager around one request. `parameters` are the ones to send with it."""

    __slots__ = ("_line", "parameters")

    def __init__(self, codec: Codec, parameters: Parameters, deadline: Deadline, address: Address) -> None:
        self._line: Line | None = None
        self.parameters = parameters = dict(parameters)
        if (seconds := deadline.remaining()) is not None:
            microseconds = min(seconds, _MAX_SECONDS) * 1e6
            # Triton's HTTP route for streams would pass `timeout` to the model instead of to its queue.
            if codec.drops_expired and (address.grpc or not codec.decoupled):
                parameters.setdefault("timeout", int(microseconds * _QUEUE_SHARE) + 1)
            if codec.watches_caller and not address.grpc:  # gRPC cancels a request at its deadline.
                parameters[TIMEOUT_KEY] = int(microseconds)
        if codec.watches_caller and address.is_local:
            self._line = Line()
            parameters.update(self._line.parameters)

    def acknowledge(self) -> None:
        """Report that the caller has taken a chunk of the stream."""
        if self._line is not None:
            self._line.acknowledge()

    def __enter__(self) -> "Waiting":
        return self

    def __exit__(self, *exception: object) -> None:
        if self._line is not None:
            self._line.close()


def infer(
    transport: Transport, address: Address, codec: Codec, tensors: Tensors, call: Call, deadline: Deadline
) -> Tensors:
    with Waiting(codec, call.parameters, deadline, address) as waiting:
        return transport.infer(codec.name, tensors, waiting.parameters, deadline)


def stream(
    transport: Transport, address: Address, codec: Codec, call: Call, deadline: Deadline
) -> Generator[Tensors, None, None]:
    with Waiting(codec, call.parameters, deadline, address) as waiting:
        chunks = transport.stream(codec, replace(call, parameters=waiting.parameters), deadline)
        with contextlib.closing(chunks):
            for chunk in chunks:
                waiting.acknowledge()
                yield chunk


async def infer_async(
    transport: AsyncTransport,
    address: Address,
    codec: Codec,
    tensors: Tensors,
    call: Call,
    deadline: Deadline,
) -> Tensors:
    with Waiting(codec, call.parameters, deadline, address) as waiting:
        return await transport.infer(codec.name, tensors, waiting.parameters, deadline)


async def stream_async(
    transport: AsyncTransport, address: Address, codec: Codec, call: Call, deadline: Deadline
) -> AsyncGenerator[Tensors, None]:
    with Waiting(codec, call.parameters, deadline, address) as waiting:
        chunks = transport.stream(codec, replace(call, parameters=waiting.parameters), deadline)
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                waiting.acknowledge()
                yield chunk
