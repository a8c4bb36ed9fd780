"""The HTTP transports.

tritonclient writes and reads the bodies, but its connection belongs to one thread and has one fixed
timeout. So the bodies go over connections of our own, which any thread can take from a pool.
"""

import asyncio
import contextlib
import http.client
import io
import json
import os
import ssl
from collections.abc import AsyncGenerator, Generator, Iterator
from urllib.parse import quote

from urllib3.util import wait_for_read

from tritonbuild.client.body import error_text, read_body, write_body
from tritonbuild.client.codec import Parameters
from tritonbuild.client.transport import Address, Deadline, refused
from tritonbuild.errors import InferenceError, RequestError, TritonBuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors

_JSON_SIZE = "Inference-Header-Content-Length"
_NO_STREAMING = "A stream needs gRPC. Connect to the server's gRPC port, as in grpc://host:8001."


class _Http:
    def __init__(self, address: Address, version: str) -> None:
        self._address = address
        self._version = f"/versions/{quote(version)}" if version else ""
        self._tls = _tls_context(address) if address.secure else None

    def _path(self, model: str, action: str) -> str:
        return f"{self._address.base_path}/v2/models/{quote(model, safe='')}{self._version}/{action}"


class HttpTransport(_Http):
    def __init__(self, address: Address, version: str) -> None:
        super().__init__(address, version)
        self._idle: list[http.client.HTTPConnection] = []  # `append` and `pop` are atomic.
        self._process = os.getpid()

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        with self._exchange(model, "config", None, {}, deadline) as response:
            body = response.read()
        try:
            return configs.from_server(json.loads(body))
        except (ValueError, TypeError) as error:
            raise InferenceError(
                f"{self._address.url} did not answer as Triton does: {body[:200]!r}"
            ) from error

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        body, json_size = write_body(tensors, parameters)
        with self._exchange(model, "infer", body, {_JSON_SIZE: str(json_size)}, deadline) as response:
            answer = response.read()
        return read_body(answer, response.getheader(_JSON_SIZE))

    def stream(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Generator[Tensors, None, None]:
        raise RequestError(_NO_STREAMING)

    def close(self) -> None:
        with contextlib.suppress(IndexError):
            while True:
                self._idle.pop().close()

    @contextlib.contextmanager
    def _exchange(
        self, model: str, action: str, body: bytes | None, headers: dict[str, str], deadline: Deadline
    ) -> Iterator[http.client.HTTPResponse]:
        connection = self._take()
        try:
            connection.timeout = deadline.remaining()
            if connection.sock is not None:
                connection.sock.settimeout(connection.timeout)
            method = "GET" if body is None else "POST"
            connection.request(method, self._path(model, action), body, {**self._address.headers, **headers})
            response = connection.getresponse()
            if response.status != 200:
                raise refused(model, error_text(response.status, response.read()))
            yield response
        except BaseException as error:
            connection.close()  # An answer may still come on it, and must not reach the next caller.
            if isinstance(error, TritonBuildError):
                raise
            if isinstance(error, TimeoutError):
                raise deadline.expired() from None
            if isinstance(error, OSError | http.client.HTTPException):
                raise self._address.unreachable(error) from error
            raise
        self._idle.append(connection)

    def _take(self) -> http.client.HTTPConnection:
        if self._process != os.getpid():  # A forked child must not read its parent's answers.
            self._idle, self._process = [], os.getpid()
        try:
            connection = self._idle.pop()
        except IndexError:
            if self._tls is None:
                return http.client.HTTPConnection(self._address.authority)
            return http.client.HTTPSConnection(self._address.authority, context=self._tls)
        if connection.sock is not None and wait_for_read(connection.sock, timeout=0):
            connection.close()  # The server hung up while it was idle. The next request reopens it.
        return connection


class AsyncHttpTransport(_Http):
    def __init__(self, address: Address, version: str) -> None:
        import aiohttp

        super().__init__(address, version)
        self._origin = f"{'https' if address.secure else 'http'}://{address.authority}"
        connector = aiohttp.TCPConnector(ssl=self._tls or True, limit=0)
        self._session = aiohttp.ClientSession(connector=connector, headers=address.headers)

    async def infer(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Tensors:
        import aiohttp

        body, json_size = write_body(tensors, parameters)
        try:
            async with self._session.post(
                self._origin + self._path(model, "infer"),
                data=body if len(body) < 2**20 else io.BytesIO(body),  # Large bytes would block the loop.
                headers={_JSON_SIZE: str(json_size)},
                timeout=aiohttp.ClientTimeout(total=deadline.remaining()),
            ) as response:
                answer = await response.read()
        except asyncio.TimeoutError:
            raise deadline.expired() from None
        except aiohttp.ClientError as error:
            raise self._address.unreachable(error) from error
        if response.status != 200:
            raise refused(model, error_text(response.status, answer))
        return read_body(answer, response.headers.get(_JSON_SIZE))

    def stream(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> AsyncGenerator[Tensors, None]:
        raise RequestError(_NO_STREAMING)

    async def close(self) -> None:
        await self._session.close()


def _tls_context(address: Address) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=address.ca_cert)
        if address.client_cert is not None:
            context.load_cert_chain(address.client_cert, address.client_key)
    except ssl.SSLError as error:
        raise TritonBuildError(f"Certificates and keys must be PEM files: {error}") from error
    return context
