"""The HTTP transports. tritonclient writes and reads the bodies."""

import asyncio
import contextlib
import io
import json
from collections.abc import AsyncGenerator, AsyncIterator, Generator
from typing import Any
from urllib.parse import quote

from tritonbuild.client import events
from tritonbuild.client.body import http_error, read_body, write_body
from tritonbuild.client.codec import Call, Codec, Parameters
from tritonbuild.client.connections import Ages, ConnectionPool
from tritonbuild.client.route import Route
from tritonbuild.client.transport import Address, Deadline
from tritonbuild.errors import InferenceError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.dtypes import Tensors

JSON_SIZE = "Inference-Header-Content-Length"


class _Http:
    def __init__(self, address: Address, version: str) -> None:
        self._address = address
        self._version = f"/versions/{quote(version)}" if version else ""

    def _path(self, model: str, action: str) -> str:
        return f"/v2/models/{quote(model, safe='')}{self._version}/{action}"


class HttpTransport(_Http):
    def __init__(self, address: Address, version: str) -> None:
        super().__init__(address, version)
        self._pool = ConnectionPool(address)

    def config(self, model: str, deadline: Deadline) -> ModelConfig:
        body, _ = self._exchange(model, "config", None, "", deadline)
        try:
            return configs.from_server(json.loads(body))
        except (ValueError, TypeError) as error:
            raise InferenceError(
                f"The server at {self._address.url} did not return a Triton config for model '{model}'. Check that "
                f"the URL points to a Triton server. The response starts with {body[:200]!r}."
            ) from error

    def models(self, deadline: Deadline) -> list[str] | None:
        """Return the names of the models that are ready, or None if the server does not reveal them."""
        with contextlib.suppress(ValueError, TypeError, KeyError):
            if (index := self._listing("/v2/repository/index", b'{"ready": true}', deadline)) is not None:
                return sorted({entry["name"] for entry in index})
            # A gateway hides Triton's index, and has OpenAI's route instead.
            return sorted({entry["id"] for entry in self._listing("/v1/models", None, deadline)["data"]})
        return None

    def _listing(self, path: str, body: bytes | None, deadline: Deadline) -> Any:
        with self._pool.request(path, body, "", deadline) as response:
            content = response.read()
        return json.loads(content) if response.status_code == 200 else None

    def statistics(self, model: str, deadline: Deadline) -> list[dict[str, Any]]:
        """Return Triton's statistics for each version of a model."""
        return json.loads(self._exchange(model, "stats", None, "", deadline)[0])["model_stats"]

    def infer(self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline) -> Tensors:
        body, json_size = write_body(tensors, parameters)
        return read_body(*self._exchange(model, "infer", body, f"{JSON_SIZE}: {json_size}\r\n", deadline))

    def stream(self, codec: Codec, call: Call, deadline: Deadline) -> Generator[Tensors, None, None]:
        body = events.write_request(codec.signature, call.requests[0], call.parameters)
        with self._pool.request(self._path(codec.name, "generate_stream"), body, "", deadline) as response:
            if response.status_code != 200:
                raise http_error(codec.name, response.status_code, response.read())
            while line := response.readline(b"\n"):
                if chunk := events.read_event(codec.name, codec.signature, line):
                    yield chunk

    def close(self) -> None:
        self._pool.close()

    def _exchange(
        self, model: str, action: str, body: bytes | None, headers: str, deadline: Deadline
    ) -> tuple[bytes, str | None]:
        """Send a request. Return the response body and, if binary tensors follow its JSON, the length of the JSON."""
        with self._pool.request(self._path(model, action), body, headers, deadline) as response:
            content = response.read()
        if response.status_code != 200:
            raise http_error(model, response.status_code, content)
        return content, response.get(JSON_SIZE)


class AsyncHttpTransport(_Http):
    def __init__(self, address: Address, version: str) -> None:
        import aiohttp

        ages = Ages()

        class Renewing(aiohttp.TCPConnector):
            async def connect(self, *arguments: Any, **options: Any) -> Any:
                while ages.is_old((connection := await super().connect(*arguments, **options)).protocol):
                    connection.close()
                return connection

        super().__init__(address, version)
        self._route = Route(address)
        connector = Renewing(ssl=self._route.tls or True, limit=0)
        # Triton would compress every response for a client that accepts it, which is slower than sending it.
        self._session = aiohttp.ClientSession(connector=connector, skip_auto_headers=["Accept-Encoding"])

    async def infer(
        self, model: str, tensors: Tensors, parameters: Parameters, deadline: Deadline
    ) -> Tensors:
        body, json_size = write_body(tensors, parameters)
        async with self._post(model, "infer", body, {JSON_SIZE: str(json_size)}, deadline) as response:
            return read_body(await response.read(), response.headers.get(JSON_SIZE))

    async def stream(self, codec: Codec, call: Call, deadline: Deadline) -> AsyncGenerator[Tensors, None]:
        body = events.write_request(codec.signature, call.requests[0], call.parameters)
        async with self._post(codec.name, "generate_stream", body, {}, deadline) as response:
            async for line in lines_of(response):
                if chunk := events.read_event(codec.name, codec.signature, line):
                    yield chunk

    async def is_ready(self, deadline: Deadline) -> bool:
        async with self.request("/v2/health/ready", None, {}, deadline) as response:
            return response.status == 200

    async def close(self) -> None:
        await self._session.close()

    @contextlib.asynccontextmanager
    async def _post(
        self, model: str, action: str, body: bytes, headers: dict[str, str], deadline: Deadline
    ) -> AsyncIterator[Any]:
        async with self.request(self._path(model, action), body, headers, deadline) as response:
            if response.status != 200:
                raise http_error(model, response.status, await response.read())
            yield response

    @contextlib.asynccontextmanager
    async def request(
        self, path: str, body: bytes | None, headers: dict[str, str], deadline: Deadline
    ) -> AsyncIterator[Any]:
        """Send a POST request with `body`, or a GET request if it is None, and yield the response."""
        import aiohttp

        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                f"{self._route.origin}{self._address.base_path}{path}",
                # Large bytes would block the event loop.
                data=io.BytesIO(body) if body and len(body) >= 2**20 else body,
                headers={**self._route.headers, **headers},
                proxy=self._route.proxy and self._route.proxy.url,
                proxy_headers=self._route.tunnel_headers,
                timeout=aiohttp.ClientTimeout(total=deadline.remaining()),
            ) as response:
                yield response
        except asyncio.TimeoutError:
            raise deadline.expired() from None
        except aiohttp.ClientError as error:
            raise self._address.unreachable(error, self._route.proxy) from error


async def lines_of(response: Any) -> AsyncGenerator[bytes, None]:
    """Yield the lines of a response as they arrive. aiohttp's own `readline` limits a line's length."""
    partial_line = b""
    async for data in response.content.iter_any():
        *lines, partial_line = (partial_line + data).split(b"\n")
        for line in lines:
            yield line
