"""Wraps a boto3 session: caches its clients and account ID, and converts its errors to `DeployError`."""

import contextlib
import re
import threading
from collections.abc import Iterator
from functools import cached_property
from typing import Any

from tritonbuild.errors import DeployError
from tritonbuild.host.imports import require

_ABSENT = ("404", "NoSuchKey", "NoSuchBucket", "ObjectNotFoundException", "ResourceNotFoundException")


class Aws:
    is_dry_run = False

    def __init__(self, session: Any = None) -> None:
        with translated("start an AWS session"):
            self.session = session or require("boto3", "sagemaker").Session()
        self.region: str = self.session.region_name
        if not self.region:
            raise DeployError(
                "No AWS region is set. Set the environment variable AWS_DEFAULT_REGION, for example to us-west-2."
            )
        self._clients: dict[tuple[str, str], Any] = {}
        self._lock = threading.Lock()  # A boto3 session is not thread-safe, although its clients are.

    def client(self, service: str, **config: Any) -> Any:
        from botocore.config import Config

        with self._lock:
            if (key := (service, repr(config))) not in self._clients:
                self._clients[key] = self.session.client(
                    service, config=Config(**{"retries": {"mode": "standard"}, **config})
                )
            return self._clients[key]

    @property
    def sagemaker(self) -> Any:
        return self.client("sagemaker")

    @property
    def s3(self) -> Any:
        return self.client("s3")

    @cached_property
    def account(self) -> str:
        return self.client("sts").get_caller_identity()["Account"]

    def role_arn(self, role: str) -> str:
        if role.startswith("arn:"):
            return role
        with translated(f"look up the IAM role '{role}' (to skip the lookup, use the role's ARN)"):
            return self.client("iam").get_role(RoleName=role)["Role"]["Arn"]


class DryRun(Aws):
    """A session that looks nothing up, not even credentials, because finding those can also need the network."""

    is_dry_run = True

    def __init__(self, session: Any, role: str) -> None:
        super().__init__(session)
        # SageMaker only accepts a role from the caller's own account.
        in_arn = re.match(r"arn:[\w-]+:iam::(\d{12}):", role)
        self.account = in_arn[1] if in_arn else "ACCOUNT"

    def role_arn(self, role: str) -> str:
        return role


@contextlib.contextmanager
def translated(doing: str) -> Iterator[None]:
    """Convert boto3's errors to `DeployError`. `doing` completes the sentence "Failed to ..."."""
    require("boto3", "sagemaker")
    from boto3.exceptions import Boto3Error
    from botocore.exceptions import BotoCoreError, ClientError, EndpointConnectionError

    try:
        yield
    except EndpointConnectionError as error:
        raise DeployError(
            f"Failed to {doing}: {error}. Check your network connection, the region, and the environment variable "
            "AWS_ENDPOINT_URL if you set it."
        ) from error
    except (BotoCoreError, ClientError, Boto3Error) as error:
        raise DeployError(f"Failed to {doing}: {error}") from error


def code_of(error: BaseException) -> str:
    """Return the AWS error code, or "" if the error is not a response from AWS."""
    response = getattr(error, "response", None)
    return response.get("Error", {}).get("Code", "") if isinstance(response, dict) else ""


def is_denied(error: BaseException) -> bool:
    return code_of(error).startswith("AccessDenied")


def is_absent(error: BaseException) -> bool:
    """Whether the request failed because a resource does not exist. SageMaker has no error code for that."""
    unknown = code_of(error).startswith("Validation") and "could not find" in str(error).lower()
    return unknown or code_of(error) in _ABSENT


def or_none(call: Any, **arguments: Any) -> Any:
    """Make an AWS request and return its response, or None if the resource does not exist."""
    try:
        return call(**arguments)
    except Exception as error:
        if is_absent(error):
            return None
        raise


def open_session(region: str | None, profile: str | None) -> Any:
    with translated("start an AWS session"):
        return require("boto3", "sagemaker").Session(region_name=region, profile_name=profile)
