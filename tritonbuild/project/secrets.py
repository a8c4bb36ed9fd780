"""Finds secrets in a project file, which is meant to be committed. No message repeats the value."""

import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

from tritonbuild.deploy.secrets import suggests_secret
from tritonbuild.project.schema import PLATFORMS
from tritonbuild.project.toml_text import KeyPath, dotted, leaves

_SECRET = re.compile(
    r"://[^/\s:@]*:(?!\$\{)[^/\s@]+@"  # A URL with a password, unless pip reads that from the environment.
    r"|\b(hf_[A-Za-z0-9]{30,}|A[KS]IA[A-Z0-9]{16}|gh[pousr]_[A-Za-z0-9]{36}|sk-[\w-]{32,})\b"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY-----"
)
# The tables whose keys name settings. Other keys name models or tensors, which may well be called "token_ids".
_SETTINGS = ("environment", "engine_args", "parameters", "tags")
_AT_BUILD_TIME = (
    "Remove it, and set it as an environment variable where you build or serve, such as HF_TOKEN."
)
_IN_A_DEPLOYMENT = (
    "On Kubernetes, put it in a Secret, and name that in the key `env_secrets` or the key `api_key_secret`. On "
    "SageMaker, give the ARN of a secret, and let tritonbuild find your AWS credentials as boto3 does."
)


def find_secrets(table: Mapping[str, Any]) -> Iterator[str]:
    for path, value in leaves(table):
        if not isinstance(value, str):
            continue
        is_harmless = value.startswith("arn:") or value.isdigit() or not value
        if _SECRET.search(value) or (not is_harmless and any(map(suggests_secret, _setting_names(path)))):
            fix = _IN_A_DEPLOYMENT if path[0] == "deployments" else _AT_BUILD_TIME
            yield f"The key `{dotted(path)}` seems to hold a secret, which must not be in this file. {fix}"


def _setting_names(path: KeyPath) -> list[str]:
    own = path[2:] if path[0] in ("models", "deployments") else path
    if not own or own[0] == "examples":
        return []
    names = [own[0], *(name for table, name in pairwise(own) if table in _SETTINGS)]
    return [str(name).replace("-", "_") for name in names if name not in PLATFORMS["kubernetes"]]
