"""The blocking client."""

import contextlib
from collections.abc import Generator, Mapping
from typing import Any

from tritonbuild.client.base import BaseClient, plain_call, streamed_call
from tritonbuild.repository.dtypes import Tensors


class Client(BaseClient):
    """Calls one model on any Triton server. One client may be shared by any number of threads."""

    def predict(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """Call the model.

        Args:
            inputs: Arrays, tensors, lists or text in the signature's order, or one dict by name. One row
                may come without its batch axis, and a batch may be larger than the model's limit.
            parameters: The request's parameters.
            timeout: The seconds that the whole call may take. By default, the client's.

        Returns:
            The model's only output, or a dict of its outputs by name.

        Raises:
            RequestError: The inputs do not fit the signature, so nothing was sent.
            InferenceError: The server could not be reached or refused the request.
        """
        deadline = self._deadline(timeout)
        codec = self._describe(deadline)
        call = plain_call(codec, inputs, parameters)
        transport = self._transport(self._address)
        answers = [
            transport.infer(self.name, tensors, call.parameters, deadline) for tensors in call.requests
        ]
        return codec.decode(call, answers)

    def stream(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        """Call the model and yield each piece of its answer as it comes. Arguments are as for `predict`.

        Closing the generator cancels the request. A model that does not stream gives one piece.
        """
        deadline = self._deadline(timeout)
        codec = self._describe_stream(deadline)
        if not codec.decoupled:
            yield self.predict(*inputs, parameters=parameters, timeout=timeout)
            return
        call = streamed_call(codec, inputs, parameters)
        pieces = self._transport(self._stream_address).stream(codec, call, deadline)
        with contextlib.closing(pieces):
            for piece in pieces:
                yield codec.decode(call, [piece])

    def close(self) -> None:
        """Close the connections. A later call opens new ones."""
        self._close_transports()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def exchange(client: Client, tensors: Tensors) -> Tensors:
    """Call a model with tensors that already fit its signature, and leave the answer's undecoded."""
    deadline = client._deadline(None)
    codec, transport = client._describe(deadline), client._transport(client._address)
    return codec.outputs(
        [transport.infer(client.name, part, {}, deadline) for part in codec.requests(tensors)]
    )
