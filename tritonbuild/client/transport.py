"""What a transport does, and what all of them need to know."""

import ipaddress
import re
import time
from collections.abc import AsyncGenerator, Generator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, urlsplit

from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.errors import InferenceError, InferenceTimeout, TritonBuildError
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors


class Deadline:
    """The time limit of one call, shared by all the requests that the call makes."""

    __slots__ = ("_end", "seconds")

    def __init__(self, seconds: float | None) -> None:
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
        return InferenceTimeout(
            f"No answer came within {self.seconds} s. Pass a larger timeout to wait longer."
        )


@dataclass(frozen=True)
class Address:
    """Where a server is and how to talk to it."""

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
        """Whether it names this machine, which no proxy could reach."""
        host = urlsplit(f"//{self.authority}").hostname or ""
        try:
            number = ipaddress.ip_address(host)
        except ValueError:
            return host == "localhost"
        return number.is_loopback or number.is_unspecified

    def unreachable(self, reason: object, proxy: object = None) -> InferenceError:
        through = f" through the proxy {proxy}" if proxy else ""
        return InferenceError(
            f"The connection to {self.url}{through} failed: {reason}. Check that the server is running "
            f"and that this is its {'gRPC' if self.grpc else 'HTTP'} port."
        )


def is_url(text: str) -> bool:
    """Whether an argument names a server, and not a folder."""
    return "://" in text or (re.fullmatch(r"[\w.-]+:\d+", text) is not None and not Path(text).exists())


def parse_address(url: str, headers: Mapping[str, str], certificates: list[Path | None]) -> Address:
    """`certificates` are the CA certificate, the client's certificate and the client's key."""
    try:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        valid = bool(parts.hostname) and parts.port != 0
    except ValueError:
        valid = False
    if not valid or parts.scheme not in ("http", "https", "grpc", "grpcs") or "@" in parts.netloc:
        raise TritonBuildError(
            "A server's URL looks like http://host:8000, https://host, grpc://host:8001 or grpcs://host, "
            f"with credentials in `headers`. Got {url.rpartition('@')[2]!r}."
        )
    headers = {name: str(value) for name, value in headers.items()}
    for name, value in headers.items():
        if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII) or re.search(r"[^\t -~]", value):
            raise TritonBuildError(
                f"Header {name!r} needs a name of one word and a value of one line of ASCII."
            )
    secure = parts.scheme.endswith("s")
    for path in filter(None, certificates):
        if not secure:
            raise TritonBuildError(f"A certificate was given, but {url} has no TLS. Use {parts.scheme}s://.")
        if not path.is_file():
            raise TritonBuildError(f"There is no certificate or key file {path}.")
    base_path = quote(parts.path.rstrip("/"), safe="/%")
    grpc = parts.scheme.startswith("grpc")
    return Address(url, grpc, secure, parts.netloc, base_path, headers, *certificates)


def refused(model: str, message: str) -> InferenceError:
    return InferenceError(f"Model '{model}' did not answer. The server says: {message.strip()}")


class Transport(Protocol):
    """Carries requests to one server, from any number of threads."""

    def config(self, model: str, deadline: Deadline) -> ModelConfig: ...

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors: ...

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]: ...

    def close(self) -> None: ...


class AsyncTransport(Protocol):
    """Carries requests to one server, from one event loop."""

    async def infer(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Tensors: ...

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> AsyncGenerator[Tensors, None]: ...

    async def close(self) -> None: ...
