"""The settings of a deployment, checked before anything is made."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tritonbuild.errors import DeployError
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository import signing

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|SECRET|PASSWORD|PASSWD|(API|ACCESS|PRIVATE)_?KEY)($|_)", re.IGNORECASE
)
_MAX_VARIABLES, _MAX_VARIABLE_BYTES, _MAX_ENVIRONMENT_BYTES = 100, 1024, 32 * 1024


@dataclass(frozen=True)
class Autoscaling:
    """Keep between `min` and `max` instances, so that each has about `target` of load.

    The load is invocations a minute, or for an asynchronous endpoint the requests waiting.
    """

    min: int
    max: int
    target: float

    def __post_init__(self) -> None:
        if not 0 <= self.min <= self.max or self.max < 1 or self.target <= 0:
            raise DeployError(f"Autoscaling needs 0 <= min <= max, max >= 1 and target > 0. Got {self}.")


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `deploy`. docs/sagemaker.md describes each."""

    role: str | None = None
    instance_type: str | None = None
    bucket: str | None = None
    endpoint_name: str | None = None
    name: str | None = None
    also: Sequence[str] = ()
    image: str | None = None
    image_config: Mapping[str, Any] | None = None
    inference_ami: str | None = None
    prefix: str = "tritonbuild"
    instance_count: int = 1
    volume_size: int | None = None
    download_timeout: int | None = None
    startup_timeout: int | None = None
    subnets: Sequence[str] = ()
    security_groups: Sequence[str] = ()
    network_isolation: bool = False
    kms_key: str | None = None
    volume_kms_key: str | None = None
    tags: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    data_capture: int | None = None
    autoscaling: Autoscaling | None = None
    asynchronous: bool = False
    multi_model: bool = False
    replay: bool = True
    tolerance: Tolerances = None

    def __post_init__(self) -> None:
        if self.endpoint_name is not None:
            check_resource_name("endpoint_name", self.endpoint_name)
        for what, low, high in (
            ("instance_count", 1, 10_000),
            ("volume_size", 1, 512),
            ("download_timeout", 60, 3600),
            ("startup_timeout", 60, 3600),
            ("data_capture", 0, 100),
        ):
            value = getattr(self, what)
            if value is not None and not (type(value) is int and low <= value <= high):
                raise DeployError(f"{what} must be a whole number from {low} to {high}. Got {value!r}.")
        for what in ("subnets", "security_groups", "also"):
            if isinstance(getattr(self, what), str):
                object.__setattr__(self, what, [getattr(self, what)])
        if bool(self.subnets) != bool(self.security_groups):
            raise DeployError("A VPC needs both subnets and security_groups.")
        if self.image_config and not self.subnets:
            raise DeployError("A private registry is reached through a VPC, so give subnets.")
        if self.asynchronous and self.multi_model:
            raise DeployError("SageMaker has no asynchronous multi-model endpoints.")
        if self.asynchronous and self.network_isolation:
            raise DeployError("An asynchronous endpoint cannot have network_isolation.")
        if self.data_capture is not None and (self.asynchronous or self.multi_model):
            raise DeployError("SageMaker captures data only on a real-time endpoint with one model.")
        if self.autoscaling and self.autoscaling.min == 0 and not self.asynchronous:
            raise DeployError("Only an asynchronous endpoint can scale to 0 instances.")
        if self.bucket and "/" in self.bucket:
            raise DeployError("bucket is a bucket's name. Give a folder in it as `prefix`.")
        _refuse_secrets(self.environment)

    @property
    def writes_to_s3(self) -> bool:
        """Whether the endpoint itself does."""
        return self.asynchronous or self.data_capture is not None


SETTING_NAMES = [setting.name for setting in dataclasses.fields(Settings)]


def read_settings(options: Mapping[str, Any]) -> Settings:
    """None means a setting's default."""
    for name in options.keys() - set(SETTING_NAMES):
        raise DeployError(f"There is no setting '{name}'. There are: {', '.join(SETTING_NAMES)}.")
    return Settings(**{name: value for name, value in options.items() if value is not None})


def check_resource_name(what: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name):
        raise DeployError(f"{what} takes up to 63 letters, digits and inner hyphens. Got {name!r}.")


def check_environment_size(environment: Mapping[str, str]) -> None:
    sizes = {name: (len(name.encode()), len(value.encode())) for name, value in environment.items()}
    for name, pair in sizes.items():
        if max(pair) > _MAX_VARIABLE_BYTES:
            raise DeployError(
                f"SageMaker allows a variable {_MAX_VARIABLE_BYTES} bytes, and {name[:60]} has more."
            )
    if len(sizes) > _MAX_VARIABLES or sum(map(sum, sizes.values())) > _MAX_ENVIRONMENT_BYTES:
        raise DeployError(
            f"SageMaker allows {_MAX_VARIABLES} variables of 32 KB in all, and these {len(sizes)} are more. "
            "Each signed model takes 65 bytes; put some on another endpoint."
        )


def _refuse_secrets(environment: Mapping[str, str]) -> None:
    """Anyone who may call DescribeModel can read a container's environment."""
    path = signing.key_path()
    key = path.read_text(errors="replace").strip() if environment and path.is_file() else None
    for name, value in environment.items():
        if not isinstance(value, str) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise DeployError(
                f"The variable {name!r} needs a name of letters, digits and '_', and a value of text."
            )
        if (key and key in value) or (_SECRET_NAME.search(name) and not value.startswith("arn:")):
            raise DeployError(
                f"The variable {name} looks like a secret, and anyone who may describe the model can read its "
                "environment. Keep it in Secrets Manager, and pass its ARN."
            )
