"""Client functions for benchmarks: encoding a request once to send it many times, and reading server statistics."""

from collections.abc import Mapping, Sequence
from typing import Any

from tritonbuild.client.base import plain_call
from tritonbuild.client.codec import Call as Call
from tritonbuild.client.sync import Client
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors

_TIMEOUT_SECONDS = 30


def encode_inputs(client: Client, inputs: Sequence[Any], parameters: Mapping[str, Any] | None) -> Call:
    """Encode `inputs`, which have the same form as the inputs of `predict`."""
    return plain_call(client._describe(client._deadline(None)), inputs, parameters)


def encode_tensors(client: Client, tensors: Tensors, parameters: Mapping[str, Any] | None) -> Call:
    codec = client._describe(client._deadline(None))
    sent = codec.encode_parameters({**codec.example_parameters, **(parameters or {})})
    return Call(codec.requests(tensors), sent, False, False)


def send(client: Client, call: Call) -> Tensors:
    """Send an encoded call, and return the output tensors without decoding them."""
    deadline, transport = client._deadline(None), client._transport(client._address)
    responses = [
        transport.infer(client.name, tensors, call.parameters, deadline) for tensors in call.requests
    ]
    return client._describe(deadline).outputs(responses)


def served_config(client: Client, name: str) -> ModelConfig:
    """Return the config of any model on the client's server, including the fields that Triton filled in."""
    return client._describe(client._deadline(_TIMEOUT_SECONDS), name).config


def served_statistics(client: Client, name: str) -> list[dict[str, Any]]:
    """Return Triton's statistics for each version of a model, or an empty list if the server has no such route."""
    transport: Any = client._transport(client._address)
    return (
        transport.statistics(name, client._deadline(_TIMEOUT_SECONDS))
        if hasattr(transport, "statistics")
        else []
    )
