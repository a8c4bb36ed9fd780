"""Sends two models the same requests."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tritonbuild.builder.sources.generated_inputs import generate_example
from tritonbuild.client.measuring import Call, encode_tensors, send
from tritonbuild.client.sync import Client
from tritonbuild.deploy.replay import is_the_models_failure
from tritonbuild.errors import BuildError, InferenceError, RequestError
from tritonbuild.parity.axes import find_axes
from tritonbuild.parity.cases import Case, counted
from tritonbuild.parity.probes import Prober
from tritonbuild.repository.dtypes import Tensors
from tritonbuild.repository.examples import MAX_REPLAYED
from tritonbuild.tuning.workload import given_workload

_ROWS, _ROWS_OF_MEDIA = 32, 4  # Text, images and audio take much longer for each row.


@dataclass(frozen=True)
class Reply:
    """What one model did with a request. Either `outputs` or `error` is set."""

    call: Call | None
    outputs: Tensors | None = None
    error: str | None = None


@dataclass(frozen=True)
class Exchange:
    about: str
    old: Reply
    new: Reply
    is_probe: bool = False


def ask_given(
    old: Client, new: Client, inputs: Any, parameters: Mapping[str, Any]
) -> tuple[str, list[Exchange]]:
    """Send the user's requests. Each side encodes them for its own signature, and the old one must accept them."""
    calls = given_workload(old, inputs, parameters).calls
    try:
        replies = [_reply(new, call) for call in given_workload(new, inputs, parameters).calls]
    except RequestError as error:
        replies = [Reply(None, error=str(error))] * len(calls)
    pairs = enumerate(zip(calls, replies, strict=True), 1)
    exchanges = [Exchange(f"request {n}", _reply(old, call), reply) for n, (call, reply) in pairs]
    return "the given inputs", exchanges


def ask_examples(
    old: Client, new: Client, examples: Mapping[str, Sequence[Tensors]], parameters: Mapping[str, Any]
) -> tuple[str, list[Exchange]]:
    """Send the stored examples of both sides, and probes that are derived from them."""
    requests: dict[str, Tensors] = {}
    for side, own in examples.items():
        for number, tensors in enumerate(own[:MAX_REPLAYED], 1):
            if not any(_are_equal(tensors, known) for known in requests.values()):
                requests[f"{side} example {number}"] = tensors
    prober = _Probing(old, parameters)
    source = counted(len(requests), "example") if requests else "1 generated input"
    requests = requests or prober.generated()
    exchanges = [
        Exchange(about, _send(old, tensors, parameters), _send(new, tensors, parameters))
        for about, tensors in requests.items()
    ]
    accepted = [
        Case(e.about, requests[e.about], e.old.outputs) for e in exchanges if e.old.outputs is not None
    ]
    for case in (probes := prober.probes(accepted, new.signature.max_batch_size)):
        reply = Reply(encode_tensors(old, case.inputs, parameters), case.outputs)
        exchanges.append(Exchange(case.about, reply, _send(new, case.inputs, parameters), is_probe=True))
    return f"{source} and {counted(len(probes), 'probe')}", exchanges


def _reply(client: Client, call: Call) -> Reply:
    """A model that rejects a request has answered it. A server that is busy or gone has not, which is an error."""
    try:
        return Reply(call, send(client, call))
    except (RequestError, InferenceError) as error:
        if isinstance(error, InferenceError) and not is_the_models_failure(error):
            raise
        return Reply(None, error=str(error))


def _send(client: Client, tensors: Tensors, parameters: Mapping[str, Any]) -> Reply:
    specs = {spec.name: spec for spec in client.signature.inputs}
    for name, array in tensors.items():
        if name not in specs or not specs[name].fits(array.shape):
            inputs = "; ".join(map(str, specs.values()))
            return Reply(
                None, error=f"It has no input '{name}' of shape {list(array.shape)}. It takes {inputs}."
            )
    return _reply(client, encode_tensors(client, tensors, parameters))


def _are_equal(one: Tensors, other: Tensors) -> bool:
    return one.keys() == other.keys() and all(
        a.dtype == other[name].dtype and np.array_equal(a, other[name], equal_nan=a.dtype.kind == "f")
        for name, a in one.items()
    )


class _Probing:
    """Generates inputs that the old model accepts."""

    def __init__(self, client: Client, parameters: Mapping[str, Any]) -> None:
        self._client, self._parameters = client, parameters
        self._specs = client.signature.inputs
        # A prober takes any error for a rejected input, so one from the server is kept and raised afterwards.
        self._fatal: InferenceError | None = None

    def generated(self) -> dict[str, Tensors]:
        found = {}
        with contextlib.suppress(BuildError):
            required = [spec for spec in self._specs if not spec.optional]
            found["a generated input"] = generate_example(self._run, required, "the model")
        self._raise_fatal()
        return found

    def probes(self, examples: Sequence[Case], other_limit: int) -> list[Case]:
        alike = [case for case in examples if case.inputs.keys() == examples[0].inputs.keys()]
        if not alike or not alike[0].inputs:
            return []
        axes = find_axes([case.inputs for case in alike], {}, self._specs)
        kinds = {spec.name: spec.kind for spec in self._specs}
        rows = _ROWS_OF_MEDIA if set(kinds.values()) & {"text", "bytes", "image"} else _ROWS
        rows = min(rows, self._client.signature.max_batch_size or rows, other_limit or rows)
        # A server may be in production, so it gets only values like those in the examples.
        found = Prober(self._run, alike, axes, {}, kinds, similar_only=True).all(axes, rows)
        self._raise_fatal()
        return found

    def _run(self, tensors: Tensors) -> Tensors:
        self._raise_fatal()
        try:
            reply = _send(self._client, tensors, self._parameters)
        except InferenceError as error:
            self._fatal = error
            raise
        if reply.outputs is None:
            raise RequestError(reply.error)
        return reply.outputs

    def _raise_fatal(self) -> None:
        if self._fatal:
            raise self._fatal
