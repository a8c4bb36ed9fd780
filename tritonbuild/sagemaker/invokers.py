"""Sends a request to an endpoint through boto3, and returns the response or raises the model's error."""

import contextlib
import random
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import urllib3

from tritonbuild.client.body import http_error
from tritonbuild.client.invocations import REAL_TIME_LIMIT
from tritonbuild.client.transport import Deadline
from tritonbuild.deploy.replay import ModelFailed, NotAllowed
from tritonbuild.errors import InferenceError, InferenceTimeout, Overloaded
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws, code_of, is_denied, or_none

# With these error codes the request did not reach the model, so it is safe to retry.
_TRY_AGAIN = (
    "ThrottlingException",
    "Throttling",
    "TooManyRequestsException",
    "ServiceUnavailable",
    "ModelNotReadyException",
)
_MAX_ATTEMPTS = 20
_RESPONSE_SECONDS = 70  # SageMaker itself times out after 60 seconds.


class RealTime:
    limit = REAL_TIME_LIMIT

    def __init__(
        self,
        aws: Aws,
        endpoint: str,
        model: str,
        target: str | None = None,
        latest: Callable[[], str] | None = None,
    ) -> None:
        """On a multi-model endpoint, `target` is the model's archive and `latest` looks up its current archive."""
        self._aws, self._endpoint, self._model = aws, endpoint, model
        self._target, self._latest = target, latest

    def invoke(self, body: bytes, content_type: str, deadline: Deadline) -> tuple[bytes, str]:
        used = self._target
        try:
            return self._invoke(used, body, content_type, deadline)
        except InferenceError as error:
            if self._latest is None or isinstance(error, TimeoutError):
                raise
            self._target = self._latest()  # A deployment may have replaced the archive in the meantime.
            if self._target == used:
                raise
        return self._invoke(self._target, body, content_type, deadline)

    def stream(self, body: bytes, content_type: str, deadline: Deadline) -> Iterator[bytes]:
        """Yield the bytes of the response as they arrive."""
        from botocore.exceptions import BotoCoreError, ClientError

        def send(runtime: Any) -> Any:
            return runtime.invoke_endpoint_with_response_stream(
                EndpointName=self._endpoint, Body=body, ContentType=content_type
            )["Body"]

        with contextlib.closing(_send_with_retries(self._aws, self._model, send, deadline)) as events:
            try:
                for event in events:
                    deadline.remaining()
                    yield event.get("PayloadPart", {}).get("Bytes", b"")
            except (BotoCoreError, ClientError, urllib3.exceptions.HTTPError) as error:
                raise InferenceError(
                    f"The response stream from the endpoint '{self._endpoint}' was interrupted: {error}"
                ) from error

    def close(self) -> None:
        pass

    def _invoke(
        self, target: str | None, body: bytes, content_type: str, deadline: Deadline
    ) -> tuple[bytes, str]:
        def send(runtime: Any) -> tuple[bytes, str]:
            chosen = {"TargetModel": target} if target else {}
            response = runtime.invoke_endpoint(
                EndpointName=self._endpoint, Body=body, ContentType=content_type, **chosen
            )
            return response["Body"].read(), response.get("ContentType", "")

        return _send_with_retries(self._aws, self._model, send, deadline)


class Asynchronous:
    """Uploads the request to S3, waits for the response to appear there, and deletes both objects."""

    limit = 1_000_000_000

    def __init__(self, aws: Aws, endpoint: str, model: str, output: dict[str, str]) -> None:
        """`output` is the OutputConfig from the endpoint config."""
        self._aws, self._endpoint, self._model = aws, endpoint, model
        self._inputs = f"{output['S3OutputPath'].rstrip('/')}/inputs/"
        self._encryption = storage.encryption(output.get("KmsKeyId"))

    def invoke(self, body: bytes, content_type: str, deadline: Deadline) -> tuple[bytes, str]:
        url, s3 = f"{self._inputs}{uuid.uuid4()}", self._aws.s3

        def start(runtime: Any) -> dict[str, str]:
            s3.put_object(**storage.locate(url), Body=body, **self._encryption)
            return runtime.invoke_endpoint_async(
                EndpointName=self._endpoint, InputLocation=url, ContentType=content_type
            )

        try:
            started = _send_with_retries(self._aws, self._model, start, deadline)
            return _send_with_retries(
                self._aws, self._model, lambda _: self._collect(started, deadline), deadline
            )
        finally:
            with contextlib.suppress(Exception):
                s3.delete_object(**storage.locate(url))

    def close(self) -> None:
        pass

    def _collect(self, started: dict[str, str], deadline: Deadline) -> tuple[bytes, str]:
        pause = 0.1
        while True:
            for kind in ("OutputLocation", "FailureLocation"):
                if kind in started and (
                    found := or_none(self._aws.s3.get_object, **storage.locate(started[kind]))
                ):
                    response = found["Body"].read()
                    with contextlib.suppress(Exception):
                        self._aws.s3.delete_object(**storage.locate(started[kind]))
                    if kind == "FailureLocation":
                        raise _model_error(self._model, 424, response)
                    return response, found.get("ContentType", "")
            time.sleep(min(pause, deadline.remaining() or pause))
            pause = min(1.5 * pause, 5)


def _send_with_retries(aws: Aws, model: str, send: Callable[[Any], Any], deadline: Deadline) -> Any:
    """Send a request, and retry if it is throttled.

    boto3's own retries are turned off, because they would also repeat a request that the model has received.
    """
    from botocore.exceptions import BotoCoreError, ClientError, ConnectTimeoutError, ReadTimeoutError

    # A boto3 client has a fixed timeout, so each timeout needs its own client. Rounding limits their number.
    seconds = float(f"{min(deadline.seconds or _RESPONSE_SECONDS, _RESPONSE_SECONDS):.2g}")
    runtime = aws.client(
        "sagemaker-runtime",
        retries={"total_max_attempts": 1},
        read_timeout=seconds,
        connect_timeout=seconds,
        max_pool_connections=64,
    )
    attempt = 0
    while True:
        deadline.remaining()
        try:
            return send(runtime)
        except (ReadTimeoutError, ConnectTimeoutError):
            raise Deadline(seconds).expired() from None
        except (ClientError, BotoCoreError) as error:
            if code_of(error) == "ModelError":
                message = error.response.get("OriginalMessage") or error.response["Error"]["Message"]
                raise _model_error(
                    model, error.response.get("OriginalStatusCode", 424), message.encode()
                ) from None
            attempt += 1
            if code_of(error) not in _TRY_AGAIN or attempt == _MAX_ATTEMPTS:
                kind = NotAllowed if is_denied(error) else InferenceError
                raise kind(f"SageMaker did not deliver the request to model '{model}': {error}") from error
        pause = random.uniform(0.5, 1) * min(0.05 * 2**attempt, 10)
        time.sleep(min(pause, deadline.remaining() or pause))


def _model_error(model: str, status: int, body: bytes) -> InferenceError:
    error = http_error(model, status, body)
    return error if isinstance(error, Overloaded | InferenceTimeout) else ModelFailed(str(error))
