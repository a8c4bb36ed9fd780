"""Reads and validates the settings that `manifests` and `deploy` share."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal

from tritonbuild.deploy.secrets import suggests_secret
from tritonbuild.errors import DeployError
from tritonbuild.gateway.settings import KEY_VARIABLE
from tritonbuild.repository import signing

_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_SIZE = r"(?=.*[1-9])\d+(\.\d+)?([KMGT]i|[MGT])"
_AN_OBJECT_NAME = "at most 63 lowercase letters, digits and hyphens, without a hyphen at either end"
_A_SECRET = (
    rf"{_LABEL}(\.{_LABEL})*",
    "the name of a Secret, in lowercase letters, digits, hyphens and dots",
)
# The pattern that each text must match, and its description.
_TEXTS = {
    "image": (r"\w[\w.:/@+-]*", "an image's name, such as registry.example.com/ranker:1"),
    "name": (f"(?=[a-z]){_LABEL}", f"{_AN_OBJECT_NAME}, and start with a letter"),
    "namespace": (_LABEL, _AN_OBJECT_NAME),
    "cpu": (r"(?=.*[1-9])(\d+(\.\d{1,3})?|\d+m)", "a positive number of cores, such as 2, 0.5 or 500m"),
    "memory": (_SIZE, "a size with a unit, such as 512Mi or 4Gi"),
    "shm_size": (_SIZE, "a size with a unit, such as 512Mi or 4Gi"),
    "signing_secret": _A_SECRET,
    "api_key_secret": _A_SECRET,
    "pull_secrets": _A_SECRET,
    "env_secrets": _A_SECRET,
}
_MINIMUMS = {"replicas": 1, "max_replicas": 1, "gpus": 0, "queue_ms": 1, "startup_timeout": 1}
# The variables that the manifests set, and the argument that controls each.
_RESERVED = {
    KEY_VARIABLE: "api_key_secret",
    "TRITONBUILD_NO_AUTH": "api_key",
    "TRITONBUILD_KEY_FILE": "signing_secret",
}


@dataclass(frozen=True)
class Settings:
    """The arguments of `manifests`, which documents them."""

    image: str
    name: str | None = None
    namespace: str | None = None
    replicas: int | None = None
    models: Sequence[str] = ()
    cpu: str | float | None = None
    memory: str | None = None
    gpus: int | None = None
    shm_size: str | None = None
    node_selector: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)
    args: Sequence[str] = ()
    signing_secret: str | None = None
    api_key_secret: str | None = None
    api_key: str | Literal[False] | None = field(default=None, repr=False)
    pull_secrets: Sequence[str] = ()
    env_secrets: Sequence[str] = ()
    max_replicas: int | None = None
    queue_ms: int = 50
    disruption_budget: bool = False
    startup_timeout: int = 600


SETTING_NAMES = [own.name for own in fields(Settings)]


def read_settings(image: str, options: Mapping[str, Any]) -> Settings:
    for name in sorted(options.keys() - SETTING_NAMES):
        raise DeployError(
            f"'{name}' is not a setting for Kubernetes. The available settings are: {', '.join(SETTING_NAMES)}."
        )
    given = {"image": image, **{name: value for name, value in options.items() if value is not None}}
    for name, value in given.items():
        if name in ("models", "args", "pull_secrets", "env_secrets"):
            given[name] = value = [value] if isinstance(value, str) else value
            if not isinstance(value, list | tuple) or not all(isinstance(item, str) for item in value):
                raise DeployError(f"The argument `{name}` must be a list of strings.")
        if name in ("environment", "node_selector") and not _maps_strings(value):
            raise DeployError(f"The argument `{name}` must be a dict whose keys and values are all strings.")
        if name in _MINIMUMS and (type(value) is not int or value < _MINIMUMS[name]):
            raise DeployError(
                f"The argument `{name}` must be a whole number of at least {_MINIMUMS[name]}, but it is {value!r}."
            )
        if name in _TEXTS:
            for text in value if name.endswith("_secrets") else [value]:
                check_text(name, str(text) if name == "cpu" else text)
    settings = Settings(**given)
    if settings.max_replicas is not None and settings.max_replicas < (settings.replicas or 1):
        raise DeployError(
            f"The argument `max_replicas` is {settings.max_replicas}, which is less than the minimum of "
            f"{settings.replicas} that the argument `replicas` sets. Raise the first or lower the second."
        )
    if "queue_ms" in given and settings.max_replicas is None:
        raise DeployError(
            "The argument `queue_ms` is the autoscaler's target, but there is no autoscaler. "
            "Add one with `kubernetes.deploy(max_replicas=...)`."
        )
    if settings.api_key is not None and settings.api_key_secret:
        raise DeployError("The arguments `api_key` and `api_key_secret` contradict each other. Remove one.")
    _check_for_secrets(settings)
    return settings


def check_text(argument: str, text: object) -> None:
    pattern, description = _TEXTS[argument]
    if not isinstance(text, str) or not re.fullmatch(pattern, text, re.ASCII):
        subject = "The name of a deployment" if argument == "name" else f"The argument `{argument}`"
        raise DeployError(f"{subject} must be {description}, but it is {text!r}.")


def _maps_strings(value: object) -> bool:
    return isinstance(value, Mapping) and all(isinstance(text, str) for text in (*value, *value.values()))


def _check_for_secrets(settings: Settings) -> None:
    """Reject invalid variables, and anything that would put a secret where all who can list pods can read it."""
    path = signing.key_path()
    keys = [
        settings.api_key,
        os.environ.get(KEY_VARIABLE),
        path.is_file() and path.read_text(errors="replace"),
    ]
    texts = [*settings.args, *settings.environment, *settings.environment.values()]
    # A short key could be part of any text by chance.
    if any(isinstance(k, str) and len(k.strip()) >= 8 and k.strip() in text for k in keys for text in texts):
        raise DeployError(
            "One of the arguments `environment` and `args` contains your signing key or API key, which anyone who "
            "can list pods could then read. Remove it. The pods get both keys from Secrets."
        )
    for name in settings.environment:
        if not re.fullmatch(r"[A-Za-z_][\w.-]*", name, re.ASCII):
            raise DeployError(
                f"{name!r} is not a valid name for an environment variable. Use letters, digits and underscores, "
                "and do not start with a digit."
            )
        if name in _RESERVED:
            raise DeployError(
                f"The environment variable {name} is set by tritonbuild. Remove it, and use the argument "
                f"`{_RESERVED[name]}` instead."
            )
        if suggests_secret(name):
            raise DeployError(
                f"The name of the environment variable '{name}' suggests that it is a secret, and anyone who can "
                "list pods could read it. Put it in a Secret, and use `kubernetes.deploy(env_secrets=...)`. "
                "If it is not a secret, rename the variable."
            )
