"""Getting a request to an endpoint through boto3, and its answer or the model's own error back."""

import contextlib
import random
import time
import uuid
from collections.abc import Callable, Iterator
from typing import Any

import urllib3

from tritonbuild.client.body import error_text
from tritonbuild.client.invocations import REAL_TIME_LIMIT
from tritonbuild.client.transport import Deadline, refused
from tritonbuild.deploy.replay import ModelRefused, NotAllowed
from tritonbuild.errors import InferenceError
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws, code_of, is_denied, or_none

# The request did not reach the model, so sending it again is safe.
_TRY_AGAIN = (
    "ThrottlingException",
    "Throttling",
    "TooManyRequestsException",
    "ServiceUnavailable",
    "ModelNotReadyException",
)
_MAX_ATTEMPTS = 20
_ANSWER_SECONDS = 70  # SageMaker itself gives up after 60.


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
        """On a multi-model endpoint, `target` is the model's archive and `latest` looks up its present one."""
        self._aws, self._endpoint, self._model = aws, endpoint, model
        self._target, self._latest = target, latest

    def invoke(self, body: bytes, content_type: str, deadline: Deadline) -> tuple[bytes, str]:
        used = self._target
        try:
            return self._invoke(used, body, content_type, deadline)
        except InferenceError as error:
            if self._latest is None or isinstance(error, TimeoutError):
                raise
            self._target = self._latest()  # A deployment may have replaced the model meanwhile.
            if self._target == used:
                raise
        return self._invoke(self._target, body, content_type, deadline)

    def stream(self, body: bytes, content_type: str, deadline: Deadline) -> Iterator[bytes]:
        """The answer's bytes as they come."""
        from botocore.exceptions import BotoCoreError, ClientError

        def send(runtime: Any) -> Any:
            return runtime.invoke_endpoint_with_response_stream(
                EndpointName=self._endpoint, Body=body, ContentType=content_type
            )["Body"]

        with contextlib.closing(_patiently(self._aws, self._model, send, deadline)) as events:
            try:
                for event in events:
                    deadline.remaining()
                    yield event.get("PayloadPart", {}).get("Bytes", b"")
            except (BotoCoreError, ClientError, urllib3.exceptions.HTTPError) as error:
                raise InferenceError(f"The stream from {self._endpoint} broke off: {error}") from error

    def close(self) -> None:
        pass

    def _invoke(
        self, target: str | None, body: bytes, content_type: str, deadline: Deadline
    ) -> tuple[bytes, str]:
        def send(runtime: Any) -> tuple[bytes, str]:
            chosen = {"TargetModel": target} if target else {}
            answer = runtime.invoke_endpoint(
                EndpointName=self._endpoint, Body=body, ContentType=content_type, **chosen
            )
            return answer["Body"].read(), answer.get("ContentType", "")

        return _patiently(self._aws, self._model, send, deadline)


class Asynchronous:
    """Passes the request and its answer through S3, waits for that, and removes both."""

    limit = 1_000_000_000

    def __init__(self, aws: Aws, endpoint: str, model: str, output: dict[str, str]) -> None:
        """`output` is the OutputConfig in the endpoint's config."""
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
            started = _patiently(self._aws, self._model, start, deadline)
            return _patiently(self._aws, self._model, lambda _: self._collect(started, deadline), deadline)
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
                    answer = found["Body"].read()
                    with contextlib.suppress(Exception):
                        self._aws.s3.delete_object(**storage.locate(started[kind]))
                    if kind == "FailureLocation":
                        raise _refused(self._model, 424, answer)
                    return answer, found.get("ContentType", "")
            time.sleep(min(pause, deadline.remaining() or pause))
            pause = min(1.5 * pause, 5)


def _patiently(aws: Aws, model: str, send: Callable[[Any], Any], deadline: Deadline) -> Any:
    """Retry on throttling. boto3's own retries would also repeat a request that the model has seen."""
    from botocore.exceptions import BotoCoreError, ClientError, ConnectTimeoutError, ReadTimeoutError

    # A boto3 client has one timeout, so there is a client for each. Rounding keeps them few.
    seconds = float(f"{min(deadline.seconds or _ANSWER_SECONDS, _ANSWER_SECONDS):.2g}")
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
                said = error.response.get("OriginalMessage") or error.response["Error"]["Message"]
                raise _refused(model, error.response.get("OriginalStatusCode", 424), said.encode()) from None
            attempt += 1
            if code_of(error) not in _TRY_AGAIN or attempt == _MAX_ATTEMPTS:
                kind = NotAllowed if is_denied(error) else InferenceError
                raise kind(f"SageMaker did not pass on the call of model '{model}': {error}") from error
        pause = random.uniform(0.5, 1) * min(0.05 * 2**attempt, 10)
        time.sleep(min(pause, deadline.remaining() or pause))


def _refused(model: str, status: int, body: bytes) -> ModelRefused:
    return ModelRefused(str(refused(model, error_text(status, body))))
