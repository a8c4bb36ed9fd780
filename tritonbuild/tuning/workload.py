"""The requests that a measurement sends: the build's examples, or the user's inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.client.measuring import Call, encode_inputs, encode_tensors, send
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

    def send(self, client: Client, number: int) -> Tensors:
        """The answer to call `number`, counting round and round."""
        return send(client, self.calls[number % len(self.calls)])


def make_workload(
    client: Client, repository: Repository | None, inputs: Any, parameters: Mapping[str, Any] | None
) -> Workload:
    """`inputs` is a list of calls as `predict` takes them, a file or folder of them, or None for the examples."""
    if inputs is None:
        return Workload(
            [encode_tensors(client, own, parameters) for own in _examples(repository, client.name)]
        )
    given = read_calls(Path(inputs)) if isinstance(inputs, str | os.PathLike) else inputs
    calls = []
    for number, values in enumerate(given if isinstance(given, list) else [given], 1):
        call = values if isinstance(values, tuple) else (values,)
        try:
            calls.append(encode_inputs(client, call, parameters))
        except RequestError as error:
            raise RequestError(f"Call {number} of the inputs does not fit. {error}") from error
    if not calls:
        raise TritonBuildError("The inputs hold no call. Give at least one.")
    return Workload(calls)


def _examples(repository: Repository | None, name: str) -> list[Tensors]:
    versions = repository.versions(name) if repository else []
    stored = read_examples(repository.path / name / str(versions[-1])) if repository and versions else []
    if not stored:
        raise TritonBuildError(f"Model '{name}' comes with no examples to send, so give `inputs` (--inputs).")
    return [example.inputs for example in stored]
