"""The requests that a measurement sends, which are the stored examples or the user's inputs."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tritonbuild.client.measuring import Call, encode_inputs, encode_tensors, send
from tritonbuild.client.reading import read_requests
from tritonbuild.client.sync import Client
from tritonbuild.errors import RequestError, TritonBuildError
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.reader import Repository

_INPUTS_ADVICE = {"bench": "`tb.bench(inputs=...)`", "tune": "`tb.tune(inputs=...)`"}


@dataclass(frozen=True)
class Workload:
    """Requests that are already validated and encoded, so that the client adds little overhead to a measurement."""

    calls: Sequence[Call]

    def send(self, client: Client, number: int) -> Tensors:
        """Send request `number`, wrapping around at the end of the list, and return its outputs."""
        return send(client, self.calls[number % len(self.calls)])


def make_workload(
    client: Client,
    repository: Repository | None,
    inputs: Any,
    parameters: Mapping[str, Any] | None,
    function: Literal["bench", "tune"],
) -> Workload:
    """Encode the requests for `function`, the public function that error messages refer to.

    `inputs` is a list of arguments for `predict`, a file or folder of requests, or None for the stored examples.
    """
    if inputs is None:
        examples = _examples(repository, client.name, _INPUTS_ADVICE[function])
        return Workload([encode_tensors(client, own, parameters) for own in examples])
    return given_workload(client, inputs, parameters)


def given_workload(client: Client, inputs: Any, parameters: Mapping[str, Any] | None) -> Workload:
    is_path = isinstance(inputs, str | os.PathLike)
    given = read_requests(Path(inputs), client.signature.inputs) if is_path else inputs
    calls = []
    for number, values in enumerate(given if isinstance(given, list) else [given], 1):
        call = values if isinstance(values, tuple) else (values,)
        try:
            calls.append(encode_inputs(client, call, parameters))
        except RequestError as error:
            raise RequestError(
                f"Request {number} in the argument `inputs` is not valid for model '{client.name}'. {error}"
            ) from error
    if not calls:
        raise TritonBuildError("The argument `inputs` does not contain any requests. Provide at least one.")
    return Workload(calls)


def _examples(repository: Repository | None, name: str, advice: str) -> list[Tensors]:
    if repository is None:
        raise TritonBuildError(
            f"The stored examples of model '{name}' cannot be read through a client or a URL. "
            f"Provide the requests to send with {advice}."
        )
    versions = repository.versions(name)
    stored = read_examples(repository.path / name / str(versions[-1])) if versions else []
    if not stored:
        raise TritonBuildError(
            f"Model '{name}' has no stored examples to send. Provide the requests to send with {advice}."
        )
    return [example.inputs for example in stored]
