"""The settings of a deployment, which are validated before any resource is created."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tritonbuild.deploy.secrets import suggests_secret
from tritonbuild.errors import DeployError
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository import signing

_MAX_VARIABLES, _MAX_VARIABLE_BYTES, _MAX_ENVIRONMENT_BYTES = 100, 1024, 32 * 1024


@dataclass(frozen=True)
class Autoscaling:
    """Autoscaling settings for an endpoint, for use as `deploy(autoscaling=...)`.

    SageMaker adds and removes instances to keep the load on each instance close to `target`.

    Args:
        min: The minimum number of instances. Only an asynchronous endpoint can use 0. It then starts an
            instance once more than `target` requests are waiting.
        max: The maximum number of instances. It must be at least 1, and at least `min`.
        target: The target load for each instance, which must be above 0. For a real-time endpoint, it is the
            number of requests per minute. For an asynchronous endpoint, it is the number of waiting requests.

    Attributes:
        min: The minimum number of instances.
        max: The maximum number of instances.
        target: The target load for each instance.

    Raises:
        DeployError: A value is out of range.

    Examples:
        >>> autoscaling = sagemaker.Autoscaling(min=1, max=4, target=600)
        >>> sagemaker.deploy(
        ...     repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge", autoscaling=autoscaling
        ... )
        Endpoint('tritonbuild-model')
    """

    min: int
    max: int
    target: float

    def __post_init__(self) -> None:
        if not 0 <= self.min <= self.max or self.max < 1 or self.target <= 0:
            raise DeployError(
                f"The autoscaling settings are invalid: the minimum is {self.min}, the maximum is {self.max} and the "
                f"target is {self.target}. Use a maximum of at least 1, a minimum between 0 and the maximum, "
                "and a target above 0."
            )


@dataclass(frozen=True)
class Settings:
    """The keyword arguments of `deploy`, whose docstring describes each of them."""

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
                raise DeployError(
                    f"The argument `{what}` must be an integer from {low} to {high}, but it is {value!r}."
                )
        for what in ("subnets", "security_groups", "also"):
            if isinstance(getattr(self, what), str):
                object.__setattr__(self, what, [getattr(self, what)])
        if self.subnets and not self.security_groups:
            raise DeployError(
                "The argument `subnets` is set, but a VPC also requires security groups. "
                "Add them with `sagemaker.deploy(security_groups=...)`."
            )
        if self.security_groups and not self.subnets:
            raise DeployError(
                "The argument `security_groups` is set, but a VPC also requires subnets. "
                "Add them with `sagemaker.deploy(subnets=...)`."
            )
        if self.image_config and not self.subnets:
            raise DeployError(
                "The argument `image_config` requires a VPC, because SageMaker reaches a private registry through "
                "it. Choose one with `sagemaker.deploy(subnets=..., security_groups=...)`."
            )
        for other in ("multi_model", "network_isolation"):
            if self.asynchronous and getattr(self, other):
                raise DeployError(
                    f"SageMaker does not support the argument `asynchronous` together with the argument `{other}`. "
                    "Remove one of them."
                )
        for other in ("asynchronous", "multi_model"):
            if self.data_capture is not None and getattr(self, other):
                raise DeployError(
                    f"The argument `data_capture` cannot be combined with the argument `{other}`, because SageMaker "
                    "captures data only on a real-time endpoint with a single model. Remove one of them."
                )
        if self.autoscaling and self.autoscaling.min == 0 and not self.asynchronous:
            raise DeployError(
                "The argument `autoscaling` has a minimum of 0 instances, but only an asynchronous endpoint can "
                "scale to 0. Set the minimum to 1, or use `sagemaker.deploy(asynchronous=True)`."
            )
        if self.bucket and "/" in self.bucket:
            raise DeployError(
                f"The argument `bucket` must be only the name of a bucket, but it is {self.bucket!r}. "
                f"Change it to {self.bucket.removeprefix('s3://').partition('/')[0]!r}. "
                "To choose a folder in the bucket, set the argument `prefix`."
            )
        _check_variables(self.environment)

    @property
    def writes_to_s3(self) -> bool:
        """Whether the running endpoint writes to S3, as it does for asynchronous results and captured data."""
        return self.asynchronous or self.data_capture is not None


SETTING_NAMES = [setting.name for setting in dataclasses.fields(Settings)]


def read_settings(options: Mapping[str, Any]) -> Settings:
    """Validate the settings. A value of None selects the default."""
    for name in options.keys() - set(SETTING_NAMES):
        raise DeployError(
            f"'{name}' is not a deployment setting. The available settings are: {', '.join(SETTING_NAMES)}."
        )
    return Settings(**{name: value for name, value in options.items() if value is not None})


def check_resource_name(what: str, name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9]([A-Za-z0-9-]{0,61}[A-Za-z0-9])?", name):
        raise DeployError(
            f"The argument `{what}` is {name!r}, which is not a valid SageMaker name. Use at most 63 letters, "
            "digits and hyphens, and do not start or end with a hyphen."
        )


def check_environment_size(environment: Mapping[str, str]) -> None:
    sizes = {name: (len(name.encode()), len(value.encode())) for name, value in environment.items()}
    for name, pair in sizes.items():
        if max(pair) > _MAX_VARIABLE_BYTES:
            raise DeployError(
                f"The name or value of the environment variable '{name[:60]}' has {max(pair)} bytes, but SageMaker "
                f"allows at most {_MAX_VARIABLE_BYTES}. Shorten it."
            )
    total = sum(map(sum, sizes.values()))
    if len(sizes) > _MAX_VARIABLES or total > _MAX_ENVIRONMENT_BYTES:
        raise DeployError(
            f"The container has {len(sizes)} environment variables with {total} bytes in total, but SageMaker "
            f"allows at most {_MAX_VARIABLES} variables and {_MAX_ENVIRONMENT_BYTES} bytes. Remove some of your own "
            "variables. If the endpoint has many signed models, which add 65 bytes each, move some to another endpoint."
        )


def _check_variables(environment: Mapping[str, str]) -> None:
    """Reject invalid variables, and also secrets, because anyone who can call DescribeModel can read them."""
    path = signing.key_path()
    key = path.read_text(errors="replace").strip() if environment and path.is_file() else None
    for name, value in environment.items():
        if not isinstance(value, str):
            raise DeployError(
                f"The value of the environment variable {name!r} must be a string, but its type is "
                f"{type(value).__name__}. Convert it to a string."
            )
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            raise DeployError(
                f"The name of the environment variable {name!r} is invalid. Use only letters, digits and "
                "underscores, and do not start with a digit."
            )
        if key and key in value:
            raise DeployError(
                f"The environment variable '{name}' contains your signing key, and anyone who can describe the "
                "SageMaker model could read it. Remove the variable. The endpoint does not need the key."
            )
        if suggests_secret(name) and not value.startswith("arn:"):
            raise DeployError(
                f"The name of the environment variable '{name}' suggests that it is a secret, and anyone who can "
                "describe the SageMaker model could read it. Store the value in AWS Secrets Manager, and set the "
                "variable to its ARN. If it is not a secret, rename the variable."
            )
