"""What a measurement needs of a client: calls that are encoded only once, and Triton's own figures."""

from collections.abc import Mapping, Sequence
from typing import Any

from tritonbuild.client.base import plain_call
from tritonbuild.client.codec import Call as Call
from tritonbuild.client.sync import Client
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors

_SECONDS = 30


def encode_inputs(client: Client, inputs: Sequence[Any], parameters: Mapping[str, Any] | None) -> Call:
    """`inputs` are as `predict` takes them."""
    return plain_call(client._describe(client._deadline(None)), inputs, parameters)


def encode_tensors(client: Client, tensors: Tensors, parameters: Mapping[str, Any] | None) -> Call:
    codec = client._describe(client._deadline(None))
    return Call(codec.requests(tensors), codec.encode_parameters(parameters or {}), False, False)


def send(client: Client, call: Call) -> Tensors:
    """The answer is not decoded."""
    deadline, transport = client._deadline(None), client._transport(client._address)
    answers = [transport.infer(client.name, tensors, call.parameters, deadline) for tensors in call.requests]
    return client._describe(deadline).outputs(answers)


def served_config(client: Client, name: str) -> ModelConfig:
    """The config of any model on the client's server, as Triton has completed it."""
    return client._describe(client._deadline(_SECONDS), name).config


def served_statistics(client: Client, name: str) -> list[dict[str, Any]]:
    """Triton's counts for each version of a model. Empty where the server has no route for them."""
    transport: Any = client._transport(client._address)
    return transport.statistics(name, client._deadline(_SECONDS)) if hasattr(transport, "statistics") else []
