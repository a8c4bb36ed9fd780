"""A client for DJL Serving's JSON API, on a SageMaker endpoint or at a URL."""

import contextlib
import json
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import urllib3

from tritonbuild.client.body import error_text
from tritonbuild.client.transport import Deadline, parse_address
from tritonbuild.errors import InferenceError, RequestError, TritonBuildError
from tritonbuild.sagemaker.aws import Aws
from tritonbuild.sagemaker.invokers import Asynchronous, RealTime

_JSON = "application/json"
_CONCURRENT_PROMPTS = 16
_Send = Callable[[bytes, bool, Deadline], Generator[bytes, None, None]]


class Client:
    """A client for one model on DJL Serving. It is safe to share between threads.

    For a SageMaker endpoint, get the client from `Endpoint.client` instead of creating it.

    Args:
        url: The URL of a DJL server, such as "http://localhost:8080". Requests go to `/invocations`, unless the
            URL has a path of its own.
        timeout: The default time limit for each request, in seconds. None means no limit.

    Attributes:
        url: The URL of the server, or `sagemaker://NAME` for a SageMaker endpoint.

    Examples:
        >>> client = djl.Client("http://localhost:8080")
        >>> text = client.predict("Once upon a time", {"max_new_tokens": 32})  # doctest: +SKIP
    """

    def __init__(self, url: str, *, timeout: float | None = 300.0) -> None:
        self.url, self._timeout = url, timeout
        self._send: _Send = self._post
        self._pool = urllib3.PoolManager(maxsize=32, retries=False)

    def __repr__(self) -> str:
        return f"Client({self.url!r})"

    def predict(
        self, inputs: Any, parameters: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Any:
        """Send one request and return the complete result.

        Args:
            inputs: A prompt, a list of prompts, or any other JSON value that the model's handler accepts.
                vLLM answers only the first prompt of a list, so the others are then sent as separate requests.
            parameters: Request parameters, such as `{"max_new_tokens": 32}`. The accepted names depend on the
                engine. By default, none are sent.
            timeout: The time limit in seconds. The default is the client's timeout.

        Returns:
            The generated text for one prompt, or a list of texts for a list of prompts. A result that contains
            more than the text is returned as a dict. A response without generated text is returned as parsed JSON.

        Raises:
            RequestError: The inputs or parameters cannot be encoded as JSON.
            InferenceError: The server could not be reached, or it returned an error.
            InferenceTimeout: The time limit was exceeded.

        Examples:
            >>> llm = djl.DJLModel("distilbert/distilgpt2")
            >>> endpoint = llm.deploy(role="SageMakerRole", instance_type="ml.g4dn.xlarge")
            >>> text = endpoint.client().predict("Once upon a time", {"max_new_tokens": 32})
            >>> isinstance(text, str)
            True
        """
        deadline = self._deadline(timeout)

        def send(value: Any) -> Any:
            return self._checked(b"".join(self._call(value, parameters, False, deadline)))

        response = send(inputs)
        rows = response if isinstance(response, list) else [response]
        if _answers_first_only(inputs, response):
            with ThreadPoolExecutor(_CONCURRENT_PROMPTS) as pool:
                rows += pool.map(send, inputs[1:])
        # For a list of prompts, DJL's built-in handler wraps each result in a list with one element.
        rows = [row[0] if isinstance(row, list) and len(row) == 1 else row for row in rows]
        if not all(isinstance(row, dict) and "generated_text" in row for row in rows):
            return response
        texts = [row["generated_text"] if len(row) == 1 else row for row in rows]
        return texts[0] if isinstance(inputs, str) and len(texts) == 1 else texts

    def stream(
        self, prompt: str, parameters: Mapping[str, Any] | None = None, *, timeout: float | None = None
    ) -> Generator[str, None, None]:
        """Generate text and yield it in chunks as it arrives.

        Closing the generator ends the request. An asynchronous SageMaker endpoint cannot stream, so all of its
        chunks arrive at the end.

        Args:
            prompt: The text to continue.
            parameters: Request parameters, such as `{"max_new_tokens": 32}`. The accepted names depend on the
                engine. By default, none are sent.
            timeout: The time limit for the whole stream, in seconds. The default is the client's timeout.

        Yields:
            Each new chunk of text, without special tokens.

        Raises:
            RequestError: The prompt or parameters cannot be encoded as JSON.
            InferenceError: The server could not be reached or returned an error, or the stream was interrupted.
            InferenceTimeout: The time limit was exceeded.

        Examples:
            >>> llm = djl.DJLModel("distilbert/distilgpt2")
            >>> endpoint = llm.deploy(role="SageMakerRole", instance_type="ml.g4dn.xlarge")
            >>> chunks = list(endpoint.client().stream("Once upon a time"))
            >>> text = "".join(chunks)
        """
        has_text, deadline = False, self._deadline(timeout)
        with contextlib.closing(self._call(prompt, parameters, True, deadline)) as chunks:
            for line in _lines(chunks):
                found = self._checked(line)
                event = found[0] if isinstance(found, list) and found else found
                if not isinstance(event, dict):
                    raise InferenceError(
                        f"The stream from {self.url} is not in DJL's format. Each line must be a JSON object, "
                        f"but the server sent {line[:200]!r}."
                    )
                token, whole = event.get("token") or {}, event.get("generated_text")
                text = token.get("text") if token or has_text else whole
                if text and not (token.get("special_token") or token.get("special")):
                    has_text = True
                    yield text
                if whole is not None:
                    return
        raise InferenceError(
            f"The stream from {self.url} ended before the generation was complete. "
            "Check the server's log for the cause."
        )

    def _deadline(self, timeout: float | None) -> Deadline:
        return Deadline(self._timeout if timeout is None else timeout)

    def _call(
        self, inputs: Any, parameters: Mapping[str, Any] | None, streams: bool, deadline: Deadline
    ) -> Generator[bytes, None, None]:
        request = {"inputs": inputs, "parameters": dict(parameters or {})}
        if streams:
            request["stream"] = True
        try:
            body = json.dumps(request).encode()
        except (TypeError, ValueError) as error:
            raise RequestError(
                f"The request to {self.url} cannot be encoded as JSON: {error}. Use only strings, numbers, "
                "booleans, None, lists and dicts in the inputs and parameters."
            ) from error
        return self._send(body, streams, deadline)

    def _checked(self, body: bytes) -> Any:
        """Parse a response, and raise any error that it reports.

        The HTTP status is sent before generation starts, so a later failure only appears in the JSON.
        """
        try:
            found = json.loads(body)
        except ValueError:
            raise InferenceError(f"The response from {self.url} is not valid JSON: {body[:200]!r}") from None
        for row in found if isinstance(found, list) else [found]:
            if isinstance(row, dict) and (reason := _reported_error(row)):
                raise self._server_error(reason)
        return found

    def _server_error(self, message: str) -> InferenceError:
        return InferenceError(f"The request to {self.url} failed. DJL Serving reported: {message.strip()}")

    def _post(self, body: bytes, streams: bool, deadline: Deadline) -> Generator[bytes, None, None]:
        try:
            address = parse_address(self.url, {})
        except TritonBuildError:  # Its advice is for a Triton client, which also has gRPC and headers.
            raise TritonBuildError(
                f"The DJL server URL {self.url.rpartition('@')[2]!r} is not valid. Use a URL such as "
                "http://host:8080, without a user name or password."
            ) from None
        url = f"http{'s' * address.secure}://{address.authority}{address.base_path or '/invocations'}"
        options: dict[str, Any] = {"timeout": deadline.remaining(), "preload_content": False}
        try:
            with self._pool.request(
                "POST", url, body=body, headers={"Content-Type": _JSON}, **options
            ) as response:
                if response.status != 200:
                    raise self._server_error(error_text(response.status, response.read()))
                for chunk in response.stream():
                    deadline.remaining()
                    yield chunk
        except urllib3.exceptions.ReadTimeoutError:
            raise deadline.expired() from None
        except urllib3.exceptions.HTTPError as error:
            raise address.unreachable(error) from error


def sagemaker_client(aws: Aws, endpoint: str, output: dict[str, str] | None, timeout: float | None) -> Client:
    """Create a client for a SageMaker endpoint.

    `output` is the OutputConfig of an asynchronous endpoint, which returns a stream as one complete response.
    """
    invoker = Asynchronous(aws, endpoint, endpoint, output) if output else RealTime(aws, endpoint, endpoint)

    def send(body: bytes, streams: bool, deadline: Deadline) -> Generator[bytes, None, None]:
        if streams and isinstance(invoker, RealTime):
            yield from invoker.stream(body, _JSON, deadline)
        else:
            yield invoker.invoke(body, _JSON, deadline)[0]

    client = Client(f"sagemaker://{endpoint}", timeout=timeout)
    client._send = send
    return client


def _answers_first_only(inputs: Any, response: Any) -> bool:
    """Whether the server got a list of prompts but returned one text. DJL's vLLM handler drops the others."""
    are_prompts = isinstance(inputs, list | tuple) and all(isinstance(prompt, str) for prompt in inputs)
    return are_prompts and isinstance(response, dict) and isinstance(response.get("generated_text"), str)


def _reported_error(row: dict[str, Any]) -> str | None:
    """Return the reason if the row reports a failure. Each part of DJL has its own format for that."""
    error, token, details = (row.get(key) for key in ("error", "token", "details"))
    # vLLM
    if isinstance(error, dict) and "message" in error and "code" in error:
        return str(error["message"])
    # Rolling batch, and our own handler
    if isinstance(details, dict) and details.get("finish_reason") == "error":
        reason = error or (token.get("error_msg") if isinstance(token, dict) else None)
        return str(reason or "an error occurred during text generation")
    # Any other handler
    if error and "code" in row:
        return str(error)
    # The server, for a failed worker
    if row.keys() >= {"code", "message", "properties"} and row["code"] != 200:
        return str(row["message"])
    return None


def _lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Split chunks, which may end anywhere, into lines, and remove the prefix of server-sent events."""
    rest = b""
    for chunk in chunks:
        *lines, rest = (rest + chunk).split(b"\n")
        yield from (line.removeprefix(b"data:") for line in lines if line.strip())
    if rest.strip():
        yield rest.removeprefix(b"data:")
