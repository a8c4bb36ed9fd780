"""The transport interfaces, and the addresses, deadlines and errors that all transports share."""

import ipaddress
import re
import time
from collections.abc import AsyncGenerator, Generator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, urlsplit

from tritonbuild._backends.common.parameters import INVALID_REQUEST
from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.errors import InferenceTimeout, Overloaded, ServerError, TritonBuildError, Unreachable
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors

UNKNOWN_MODEL = "unknown model"
QUEUE_FULL = "Exceeds maximum queue size"
_EXPIRED = "Request timeout expired"
# Advice for the server's own error messages, by a pattern that recognizes them.
_SERVER_ADVICE = {
    UNKNOWN_MODEL: "Use `tb.Client(name=...)` to choose one of the server's models, in a version that is loaded.",
    r"\ANot Found\Z": "Use the server's own URL, such as http://host:8000, without a route such as /v2/models.",
    "indices element out of data bounds": (
        "An index is out of range. Usually, an id is too large or a sequence is longer than the model supports."
    ),
    "must specify a non-zero or non-empty correlation ID": (
        "The model keeps state, so send the parameter `sequence_id` with each request. Triton 24.10 drops it from a "
        "stream over HTTP, so stream over gRPC."
    ),
    "must specify the START flag": (
        "The sequence was not started, has ended or was idle for too long. Start it with the parameter "
        "`sequence_start`."
    ),
    QUEUE_FULL: (
        "The model receives more requests than it can run. Try again after a pause, or add capacity with more replicas "
        "or `tb.build(instances=...)`. If this is only a burst, raise `max_queue_size` in the model's config."
    ),
    _EXPIRED: (
        "The server dropped the request, because it could not finish it in time. To wait longer, set a larger timeout, "
        "such as with `client.predict(timeout=...)`."
    ),
}
# The HTTP status of the errors for which Triton reports none, or a misleading one, by a pattern that recognizes them.
_STATUSES = {
    re.escape(INVALID_REQUEST): 400,
    rf"Request for {UNKNOWN_MODEL}": 404,
    "\\AUnable to parse|attempt to access JSON": 400,
    QUEUE_FULL: 429,
    _EXPIRED: 504,
    "Failed to allocate memory|out of memory|bad_alloc": 500,
    # A graph that has loaded fails in one of its operators only because of the sizes or values that it is given.
    "Non-zero status code returned while running": 400,
}


class _Expired(InferenceTimeout, ServerError):
    """The server noticed that the request's time had run out before the client did."""


class Deadline:
    """The time limit of one call, shared by all the requests that the call makes."""

    __slots__ = ("_end", "_model", "seconds")

    def __init__(self, seconds: float | None, model: str | None = None) -> None:
        self._model = model
        self.seconds = seconds
        self._end = None if seconds is None else time.monotonic() + seconds

    def remaining(self) -> float | None:
        if self._end is None:
            return None
        left = self._end - time.monotonic()
        if left <= 0:
            raise self.expired()
        return left

    def expired(self) -> InferenceTimeout:
        request = f"The request to model '{self._model}'" if self._model else "The request"
        return InferenceTimeout(
            f"{request} did not finish within {self.seconds} s. To wait longer, set a larger timeout, such as with "
            "`client.predict(timeout=...)`."
        )


@dataclass(frozen=True)
class Address:
    """A server's address, with the protocol, headers and certificates to use for it."""

    url: str
    grpc: bool
    secure: bool
    authority: str
    base_path: str
    headers: Mapping[str, str] = field(repr=False)
    ca_cert: Path | None
    client_cert: Path | None
    client_key: Path | None

    @property
    def is_local(self) -> bool:
        """Whether the address is on this machine, where a proxy could not reach it."""
        host = urlsplit(f"//{self.authority}").hostname or ""
        return is_loopback(host) or host in ("0.0.0.0", "::")

    def unreachable(self, reason: object, proxy: object = None) -> Unreachable:
        through = f" through the proxy {proxy}" if proxy else ""
        return Unreachable(
            f"The connection to {self.url}{through} failed: {reason}. Check that the server is running "
            f"and that this is its {'gRPC' if self.grpc else 'HTTP'} port."
        )


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def parse_address(
    url: str, headers: Mapping[str, str], certificates: Sequence[Path | None] = (None, None, None)
) -> Address:
    """Parse and validate a server's URL. `certificates` are the CA certificate, client certificate and client key."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    shown = url.rpartition("@")[2]  # Leaves out any credentials.
    if not valid or parts.scheme not in ("http", "https", "grpc", "grpcs"):
        raise TritonBuildError(
            f"The server URL {shown!r} is not valid. Use a URL such as http://host:8000, https://host, "
            "grpc://host:8001 or grpcs://host."
        )
    if "@" in parts.netloc:
        raise TritonBuildError(
            f"The URL for the server {shown!r} contains credentials, which is not supported. Remove them from the "
            "URL, and send them in an Authorization header with `tb.Client(headers=...)`."
        )
    headers = {name: str(value) for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or re.search(r"[^\t -~]", value):
            raise TritonBuildError(
                f"Header {name!r} is not valid. Its name must not contain spaces or separators such as ':', and its "
                "value must be a single line of ASCII text."
            )
    secure = parts.scheme.endswith("s")
    for path in filter(None, certificates):
        if not secure:
            raise TritonBuildError(
                f"The certificate or key file {path} was given, but the URL {url} does not use TLS. Start the URL "
                f"with {parts.scheme}s://, or remove the certificate."
            )
        if not path.is_file():
            raise TritonBuildError(f"The certificate or key file {path} does not exist. Check the path.")
    base_path = quote(parts.path.rstrip("/"), safe="/%")
    grpc = parts.scheme.startswith("grpc")
    return Address(url, grpc, secure, parts.netloc, base_path, headers, *certificates)


def server_error(model: str, message: str, status: int = 500) -> ServerError:
    # ONNX Runtime reports a failed guard (see builder/graph/guards.py) as an unrelated error in a node of this name.
    if guard := re.search(r"Name:'Input check \d+: (.*?)' Status Message", message):
        error = ServerError(f"Model '{model}' does not accept this input, because {guard[1]}.")
        error.reason, error.status = str(error), 400
        return error
    text = f"The request to model '{model}' failed. The server reported: {message.strip()}"
    advice = next((advice for pattern, advice in _SERVER_ADVICE.items() if re.search(pattern, message)), None)
    status = next((own for pattern, own in _STATUSES.items() if re.search(pattern, message)), status)
    kind = Overloaded if status == 429 else _Expired if status == 504 and _EXPIRED in message else ServerError
    error = kind(f"{text.removesuffix('.')}. {advice}" if advice else text)
    error.reason, error.status = message.strip(), status
    return error


class Transport(Protocol):
    """Sends requests to one server. It can be used from any number of threads."""

    def config(self, model: str, deadline: Deadline) -> ModelConfig: ...

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors: ...

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]: ...

    def close(self) -> None: ...


class AsyncTransport(Protocol):
    """Sends requests to one server. It can be used from only one event loop."""

    async def infer(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Tensors: ...

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> AsyncGenerator[Tensors, None]: ...

    async def is_ready(self, deadline: Deadline) -> bool: ...

    async def close(self) -> None: ...
