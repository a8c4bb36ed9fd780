"""The requests that a measurement sends: the build's examples, or the user's inputs."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild._backends.python import kinds
from tritonbuild._backends.python.arrays import cast_numbers
from tritonbuild.client.reading import read_calls
from tritonbuild.client.sync import Client
from tritonbuild.errors import InferenceTimeout, RequestError, TritonBuildError
from tritonbuild.repository.dtypes import NUMPY_TYPES, Tensors
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.signature import TensorSpec

Call = tuple[Any, ...]  # The positional arguments of `predict`.


@dataclass(frozen=True)
class Workload:
    """Calls whose values are converted already, so that sending them costs the client little."""

    calls: Sequence[Call]
    parameters: Mapping[str, Any] | None

    def send(self, client: Client, number: int) -> Any:
        """The answer to call `number`, counting round and round."""
        return client.predict(*self.calls[number % len(self.calls)], parameters=self.parameters)


def make_workload(
    client: Client, repository: Repository | None, inputs: Any, parameters: Mapping[str, Any] | None
) -> Workload:
    """`inputs` is a list of calls as `predict` takes them, a file or folder of them, or None for the examples."""
    specs = {spec.name: spec for spec in client.signature.inputs}
    if inputs is None:
        return Workload([_as_call(own, specs) for own in _examples(repository, client.name)], parameters)
    given = read_calls(Path(inputs)) if isinstance(inputs, str | os.PathLike) else inputs
    calls = []
    for number, values in enumerate(given if isinstance(given, list) else [given], 1):
        call = values if isinstance(values, tuple) else (values,)
        try:
            with contextlib.suppress(InferenceTimeout):  # With no time to send it, a call is only checked.
                client.predict(*call, parameters=parameters, timeout=0)
        except RequestError as error:
            raise RequestError(f"Call {number} of the inputs does not fit. {error}") from error
        calls.append(_converted(call, specs))
    if not calls:
        raise TritonBuildError("The inputs hold no call. Give at least one.")
    return Workload(calls, parameters)


def _examples(repository: Repository | None, name: str) -> list[Tensors]:
    versions = repository.versions(name) if repository else []
    stored = read_examples(repository.path / name / str(versions[-1])) if repository and versions else []
    if not stored:
        raise TritonBuildError(f"Model '{name}' comes with no examples to send, so give `inputs` (--inputs).")
    return [example.inputs for example in stored]


def _as_call(tensors: Tensors, specs: Mapping[str, TensorSpec]) -> Call:
    """`predict` takes text and images as the bytes that they are stored as, but not JSON and frames."""
    values = dict(tensors)
    for name, array in tensors.items():
        if (spec := specs[name]).dtype == "BYTES":
            kind = spec.kind if spec.kind in ("json", "frame") else None
            values[name] = kinds.decode(array, kind, spec.schema)
    return tuple(values.values()) if len(specs) == 1 else (values,)


def _converted(call: Call, specs: Mapping[str, TensorSpec]) -> Call:
    """Turning lists into arrays and images into files is slow, and is no part of what is measured."""
    if len(call) == 1 and isinstance(call[0], Mapping):
        return ({name: _convert(value, specs.get(name)) for name, value in call[0].items()},)
    filled = [spec for spec in specs.values() if len(call) == len(specs) or not spec.optional]
    return tuple(map(_convert, call, filled))


def _convert(value: Any, spec: TensorSpec | None) -> Any:
    if spec and spec.kind == "image":
        return kinds.encode(value, "image", len(spec.shape)).tolist()
    if spec and spec.dtype != "BYTES":
        return cast_numbers(value, spec.dtype, NUMPY_TYPES[spec.dtype])
    return value
