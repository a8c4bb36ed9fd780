"""Validates image names. A valid name has no character that means anything in a Dockerfile."""

import re

from tritonbuild.errors import DeployError

_PART = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_REGISTRY = r"(?:localhost|[a-zA-Z0-9-]+(?:\.[a-zA-Z0-9-]+)+|[a-zA-Z0-9-]+(?=:\d))(?::\d+)?"
_NAME = rf"(?:{_REGISTRY}/)?{_PART}(?:/{_PART})*(?::\w[\w.-]{{0,127}})?"
_DIGEST = r"(?:@sha256:[0-9a-f]{64})?"


def check_name(name: object, argument: str) -> str:
    """Return `name` if it is valid. Only a base image can be named by its digest."""
    pattern = _NAME + (_DIGEST if argument == "base" else "")
    if not isinstance(name, str) or not re.fullmatch(pattern, name, re.ASCII):
        raise DeployError(
            f"The argument `{argument}` is {name!r}, which is not a valid image name. Use the form "
            "[REGISTRY/]NAME[:TAG] with a lowercase name, such as registry.example.com/team/ranker:1.0."
        )
    return name
