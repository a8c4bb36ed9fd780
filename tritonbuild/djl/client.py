"""A client for DJL Serving's JSON, on a SageMaker endpoint or at a URL."""

import contextlib
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Any

import urllib3

from tritonbuild.client.body import error_text
from tritonbuild.client.transport import Deadline, parse_address, refused
from tritonbuild.errors import InferenceError, RequestError
from tritonbuild.sagemaker.aws import Aws
from tritonbuild.sagemaker.invokers import Asynchronous, RealTime

_JSON = "application/json"
_Send = Callable[[bytes, bool, Deadline], Generator[bytes, None, None]]


class Client:
    """Calls one model. One client may be shared by any number of threads."""

    def __init__(self, url: str, *, timeout: float | None = 300.0) -> None:
        """`url` is a DJL server's, such as http://localhost:8080. For SageMaker, use `Endpoint.client`."""
        self.url, self._timeout = url, timeout
        self._send: _Send = self._post
        self._pool = urllib3.PoolManager(maxsize=32, retries=False)

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def predict(
        self, inputs: Any, parameters: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Any:
        """The generated text for one prompt, or a list of them for a list.

        An answer that holds more than the text, or something else, comes back as the JSON that it is.
        """
        answer = self._checked(b"".join(self._call(inputs, parameters, False, timeout)))
        rows = answer if isinstance(answer, list) else [answer]
        # For several prompts, DJL's own handler gives each a list of its one answer.
        rows = [row[0] if isinstance(row, list) and len(row) == 1 else row for row in rows]
        if not all(isinstance(row, dict) and "generated_text" in row for row in rows):
            return answer
        texts = [row["generated_text"] if len(row) == 1 else row for row in rows]
        return texts[0] if isinstance(inputs, str) and len(texts) == 1 else texts

    def stream(
        self, prompt: str, parameters: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Generator[str, None, None]:
        """Yield the text piece by piece. Closing the generator ends the request."""
        has_pieces = False
        with contextlib.closing(self._call(prompt, parameters, True, timeout)) as chunks:
            for line in _lines(chunks):
                found = self._checked(line)
                event = found[0] if isinstance(found, list) and found else found
                if not isinstance(event, dict):
                    raise InferenceError(f"The stream is not in DJL's format: {line[:200]!r}")
                token, whole = event.get("token") or {}, event.get("generated_text")
                piece = token.get("text") if token or has_pieces else whole
                if piece and not (token.get("special_token") or token.get("special")):
                    has_pieces = True
                    yield piece
                if whole is not None:
                    return
        raise InferenceError(f"The stream from {self.url} ended before its last line.")

    def _call(
        self, inputs: Any, parameters: Mapping[str, Any] | None, streams: bool, timeout: float | None
    ) -> Generator[bytes, None, None]:
        request = {"inputs": inputs, "parameters": dict(parameters or {})}
        if streams:
            request["stream"] = True
        try:
            body = json.dumps(request).encode()
        except (TypeError, ValueError) as error:
            raise RequestError(f"Inputs and parameters must be JSON values: {error}") from error
        return self._send(body, streams, Deadline(self._timeout if timeout is None else timeout))

    def _checked(self, body: bytes) -> Any:
        """Once an answer has begun its status is 200, so a failure shows only in its JSON."""
        try:
            found = json.loads(body)
        except ValueError:
            raise InferenceError(f"The answer is not JSON: {body[:200]!r}") from None
        for row in found if isinstance(found, list) else [found]:
            details = row.get("details") if isinstance(row, dict) else None
            failed = isinstance(details, dict) and details.get("finish_reason") == "error"
            if failed or (isinstance(row, dict) and row.get("error") and "code" in row):
                raise refused(self.url, str(row.get("error") or "it failed as it generated"))
        return found

    def _post(self, body: bytes, streams: bool, deadline: Deadline) -> Generator[bytes, None, None]:
        address = parse_address(self.url, {}, [None] * 3)
        url = f"http{'s' * address.secure}://{address.authority}{address.base_path or '/invocations'}"
        options: dict[str, Any] = {"timeout": deadline.remaining(), "preload_content": False}
        try:
            with self._pool.request(
                "POST", url, body=body, headers={"Content-Type": _JSON}, **options
            ) as answer:
                if answer.status != 200:
                    raise refused(self.url, error_text(answer.status, answer.read()))
                for chunk in answer.stream():
                    deadline.remaining()
                    yield chunk
        except urllib3.exceptions.ReadTimeoutError:
            raise deadline.expired() from None
        except urllib3.exceptions.HTTPError as error:
            raise address.unreachable(error) from error


def sagemaker_client(aws: Aws, endpoint: str, output: dict[str, str] | None, timeout: float | None) -> Client:
    """`output` is an asynchronous endpoint's OutputConfig. There, a stream comes all at once."""
    invoker = Asynchronous(aws, endpoint, endpoint, output) if output else RealTime(aws, endpoint, endpoint)

    def send(body: bytes, streams: bool, deadline: Deadline) -> Generator[bytes, None, None]:
        if streams and isinstance(invoker, RealTime):
            yield from invoker.stream(body, _JSON, deadline)
        else:
            yield invoker.invoke(body, _JSON, deadline)[0]

    client = Client(f"sagemaker://{endpoint}", timeout=timeout)
    client._send = send
    return client


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """A chunk may end anywhere. A line may come as a server-sent event."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.removeprefix(b"data:") for line in lines if line.strip())
    if rest.strip():
        yield rest.removeprefix(b"data:")
