"""The synchronous client."""

import contextlib
from collections.abc import Generator, Mapping
from typing import Any

from tritonbuild.client import waiting
from tritonbuild.client.base import BaseClient, plain_call, streamed_call
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.sequences import Position, as_parameters, whole_sequence


class Client(BaseClient):
    """A client for one model on any Triton server, over HTTP or gRPC.

    The client reads the model's signature from the server on first use, and checks each request against it
    before sending. Creating a client sends nothing. One client can be shared by any number of threads.
    Requests are never retried, because a model may keep state. Use the client in a `with` block, or call
    `close`, to close its connections.

    Over HTTP, the client follows the `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY` environment variables. It
    always connects directly to a server on this machine.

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
        >>> with tb.Client(server.url, "model") as client:
        ...     print(client.signature)
        ...     client.predict(x).shape
        input   input: FP32[batch, 4]
        output  output: FP32[batch, 2]
        (3, 2)
    """

    def predict(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Any:
        """Send inputs to the model and return its outputs.

        A single row can be passed without the batch axis, and the outputs then have no batch axis either.
        A batch that exceeds the model's maximum batch size is split into several requests, and their outputs
        are concatenated. An optional input can be left out. A reranker also takes one query with many documents.

        Args:
            *inputs: The model's inputs, either in the order of its signature or as one dict by name. An input
                can be a NumPy array, a PyTorch tensor, a list or a number, or, if the model accepts it, text,
                bytes, a JSON value, an image or a DataFrame. Numbers are cast to the model's data type if
                that loses nothing but floating-point precision.
            parameters: The request parameters. An inference spec accepts any JSON values, and other models
                accept strings, numbers and booleans. The keys `sequence_id`, `sequence_start`, `sequence_end`,
                `priority` and `timeout` always go to Triton's scheduler.
            timeout: The time limit for the whole call, in seconds. By default, it is the client's `timeout`.
                A model that tritonbuild built drops a request that has spent 80% of this time in its queue.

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
            >>> client = tb.Client(server.url)
            >>> client.predict(x).shape
            (3, 2)
            >>> client.predict({"input": x}, timeout=10).shape
            (3, 2)
            >>> client.predict([1, 2, 3, 4]).shape  # One row, without the batch axis.
            (2,)
            >>> client.close()
        """
        deadline = self._deadline(timeout)
        codec = self._describe(deadline)
        call = plain_call(codec, inputs, parameters)
        transport = self._transport(self._address)
        responses = [
            waiting.infer(transport, self._address, codec, tensors, call, deadline)
            for tensors in call.requests
        ]
        return codec.decode(call, responses)

    def stream(
        self, *inputs: Any, parameters: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Generator[Any, None, None]:
        """Send inputs to the model and yield each chunk of its response as it arrives.

        Use this for an inference spec that yields, a text generation model, or any decoupled Triton model.
        A model that does not stream yields its whole output as one chunk.

        Over gRPC, any tensor can be streamed, and closing the generator cancels the request. Over HTTP, a
        stream supports only text and numbers other than FP16 and BF16, with at most one dynamic axis apart
        from the batch axis, and Triton 24.10 does not cancel the request. A model that tritonbuild built
        still stops: at once if it runs on the same machine, and otherwise at the timeout.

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
            >>> with tb.Client(server.grpc_url) as client:
            ...     for chunk in client.stream(x):
            ...         print(chunk.shape)
            (3, 2)
        """
        deadline = self._deadline(timeout)
        codec = self._describe_stream(deadline)
        if not codec.decoupled:
            yield self.predict(*inputs, parameters=parameters, timeout=timeout)
            return
        call = streamed_call(codec, inputs, parameters)
        chunks = waiting.stream(
            self._transport(self._stream_address), self._stream_address, codec, call, deadline
        )
        with contextlib.closing(chunks):
            for chunk in chunks:
                yield codec.decode(call, [chunk])

    def close(self) -> None:
        """Close the client's connections. If you use the client again, it opens new ones."""
        self._close_transports()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def exchange(client: Client, tensors: Tensors, position: Position | None = None) -> Tensors:
    """Send tensors that already match the model's signature, and return the output tensors without decoding them.

    For a model with a sequence batcher, the request is by default a sequence by itself.
    """
    deadline = client._deadline(None)
    codec, transport = client._describe(deadline), client._transport(client._address)
    parts, parameters = codec.requests(tensors), as_parameters(position or whole_sequence(codec.config))
    codec.check_sequence(parts, parameters)
    parameters = {**codec.encode_parameters(codec.example_parameters), **parameters}
    return codec.outputs([transport.infer(client.name, part, parameters, deadline) for part in parts])
