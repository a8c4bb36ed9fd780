"""SageMaker's way of calling Triton: one route, and the JSON part's length in the content type.

It has no route for a model's config, so the client brings that along.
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
from tritonbuild.repository.config import STREAM_KEY, ModelConfig
from tritonbuild.repository.dtypes import Tensors

REAL_TIME_LIMIT = 6_291_456
CONTENT_TYPE = "application/vnd.sagemaker-triton.binary+json"


class Invoker(Protocol):
    """Gets one request to a container.

    Attributes:
        limit: The most bytes that a request may have.
    """

    limit: int

    def invoke(self, body: bytes, content_type: str, deadline: Deadline) -> tuple[bytes, str]:
        """The answer's body and content type."""

    def close(self) -> None: ...


class _InvocationsTransport:
    def __init__(self, config: ModelConfig, invoker: Invoker) -> None:
        self._config, self._invoker = config, invoker

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        return self._config

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        body, json_size = write_body(tensors, parameters)
        if len(body) > self._invoker.limit:
            raise RequestError(
                f"The request has {len(body):,} bytes, and this SageMaker endpoint takes {self._invoker.limit:,}. "
                "Send fewer rows a call. An asynchronous endpoint takes up to 1 GB."
            )
        answer, content_type = self._invoker.invoke(
            body, f"{CONTENT_TYPE};json-header-size={json_size}", deadline
        )
        return read_body(answer, _json_size(answer, content_type))

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]:
        raise RequestError(
            f"Model '{codec.name}' is decoupled, and SageMaker's /invocations refuses such a model."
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


def invocations_client(
    where: str, name: str, config: ModelConfig, connect: Callable[[], Invoker], timeout: float | None = 300.0
) -> Client:
    """The usual client, over an `Invoker`. Its `stream` gives the whole answer as one piece."""
    if not config.input or not config.output:
        raise RequestError(
            f"SageMaker cannot tell the signature of '{name}', so its config must list its tensors."
        )
    plain = type(config)()
    plain.CopyFrom(config)
    plain.parameters.pop(STREAM_KEY, None)
    return _InvocationsClient(where, name, lambda: _InvocationsTransport(plain, connect()), timeout)


def _json_size(body: bytes, content_type: str) -> int | None:
    if match := re.search(r"json-header-size=(\d+)", content_type):
        return int(match[1])
    try:  # An answer that comes through S3 may have lost its content type.
        end = json.JSONDecoder().raw_decode(body[: 1 << 20].decode("latin-1"))[1]
    except (ValueError, RecursionError):
        return None
    return end if body[end:].strip() or b"binary_data_size" in body[:end] else None
