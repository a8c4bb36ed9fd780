"""Calls Triton through SageMaker's /invocations route, with the length of the JSON part in the content type.

SageMaker has no route that returns a model's config, so the config must be passed to the client.
"""

import json
import re
from collections.abc import Callable, Generator
from typing import Protocol

from tritonbuild.client.body import read_body, write_body
from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.client.sync import Client
from tritonbuild.client.transport import Address, Deadline, Transport
from tritonbuild.errors import RequestError
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors

REAL_TIME_LIMIT = 6_291_456
CONTENT_TYPE = "application/vnd.sagemaker-triton.binary+json"


class Invoker(Protocol):
    """Sends a request to a SageMaker container.

    Attributes:
        limit: The maximum size of a request, in bytes.
    """

    limit: int

    def invoke(self, body: bytes, content_type: str, deadline: Deadline) -> tuple[bytes, str]:
        """Send the request, and return the response's body and content type."""

    def close(self) -> None: ...


class _InvocationsTransport:
    def __init__(self, config: ModelConfig, invoker: Invoker) -> None:
        self._config, self._invoker = config, invoker

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        return self._config

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        body, json_size = write_body(tensors, parameters)
        if len(body) > self._invoker.limit:
            advice = "Send fewer rows or smaller inputs."
            if self._invoker.limit <= REAL_TIME_LIMIT:
                advice += " For requests of up to 1 GB, deploy with `sagemaker.deploy(asynchronous=True)`."
            raise RequestError(
                f"The request for model '{model}' has {len(body):,} bytes, but this SageMaker endpoint accepts at "
                f"most {self._invoker.limit:,}. {advice}"
            )
        response, content_type = self._invoker.invoke(
            body, f"{CONTENT_TYPE};json-header-size={json_size}", deadline
        )
        return read_body(response, _json_size(response, content_type))

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]:
        raise RequestError(
            f"Model '{codec.name}' is decoupled (it streams its responses), and SageMaker's /invocations route does "
            "not support decoupled models. Serve it with Triton directly, using `tb.serve()`."
        )

    def close(self) -> None:
        self._invoker.close()


class _InvocationsClient(Client):
    def __init__(
        self, where: str, name: str, connect: Callable[[], Transport], timeout: float | None
    ) -> None:
        super().__init__("http://invocations", name, timeout=timeout)
        self.url = where
        self._open = connect

    def _connect(self, address: Address) -> Transport:
        return self._open()

    def _describe_stream(self, deadline: Deadline) -> Codec:
        return self._describe(deadline)  # An endpoint has only the wrapper of a streaming model.


def invocations_client(
    where: str, name: str, config: ModelConfig, connect: Callable[[], Invoker], timeout: float | None = 300.0
) -> Client:
    """Return a `Client` that sends requests through an `Invoker`. Its `stream` yields the whole output at once."""
    if not config.input or not config.output:
        raise RequestError(
            f"The config of model '{name}' does not list its inputs and outputs, and they cannot be read from a "
            "SageMaker endpoint. Add the fields `input` and `output` to its config.pbtxt."
        )
    return _InvocationsClient(where, name, lambda: _InvocationsTransport(config, connect()), timeout)


def _json_size(body: bytes, content_type: str) -> int | None:
    if match := re.search(r"json-header-size=(\d+)", content_type):
        return int(match[1])
    try:  # A response that is delivered through S3 may have lost its content type.
        end = json.JSONDecoder().raw_decode(body[: 1 << 20].decode("latin-1"))[1]
    except (ValueError, RecursionError):
        return None
    return end if body[end:].strip() or b"binary_data_size" in body[:end] else None
