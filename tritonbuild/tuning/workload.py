"""The requests that a measurement sends: the build's examples, or the user's inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.client.base import plain_call
from tritonbuild.client.codec import Call
from tritonbuild.client.reading import read_calls
from tritonbuild.client.sync import Client
from tritonbuild.errors import RequestError, TritonBuildError
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.reader import Repository


@dataclass(frozen=True)
class Workload:
    """Calls that are checked and encoded already, so that sending them costs the client little."""

    calls: Sequence[Call]

    def send(self, client: Client, number: int) -> list[Tensors]:
        """The answers to call `number`, counting round and round."""
        call, deadline = self.calls[number % len(self.calls)], client._deadline(None)
        transport = client._transport(client._address)
        return [transport.infer(client.name, tensors, call.parameters, deadline) for tensors in call.requests]


def make_workload(
    client: Client, repository: Repository | None, inputs: Any, parameters: Mapping[str, Any] | None
) -> Workload:
    """`inputs` is a list of calls as `predict` takes them, a file or folder of them, or None for the examples."""
    codec = client._describe(client._deadline(None))
    if inputs is None:
        versions = repository.versions(client.name) if repository else []
        stored = (
            read_examples(repository.path / client.name / str(versions[-1]))
            if repository and versions
            else []
        )
        if not stored:
            raise TritonBuildError(
                f"Model '{client.name}' comes with no examples to send, so give `inputs` (--inputs)."
            )
        encoded = codec.encode_parameters(parameters) if parameters else {}
        return Workload([Call(codec.requests(example.inputs), encoded, False, False) for example in stored])
    given = read_calls(Path(inputs)) if isinstance(inputs, str | os.PathLike) else inputs
    calls = []
    for number, call in enumerate(given if isinstance(given, list) else [given], 1):
        try:
            calls.append(plain_call(codec, call if isinstance(call, tuple) else (call,), parameters))
        except RequestError as error:
            raise RequestError(f"Call {number} of the inputs does not fit. {error}") from error
    if not calls:
        raise TritonBuildError("The inputs hold no call. Give at least one.")
    return Workload(calls)
