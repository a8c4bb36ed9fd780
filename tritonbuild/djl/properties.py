"""The syntax of `java.util.Properties`."""

import re
from collections.abc import Mapping

import javaproperties

from tritonbuild.errors import DeployError


def parse(text: str, origin: str) -> dict[str, str]:
    try:
        # A line of one backslash means nothing, but javaproperties takes a comment after it for a key.
        return javaproperties.loads(re.sub(r"(?m)^[ \t\f]*\\\r?\n", "", text))
    except javaproperties.InvalidUEscapeError as error:
        line = text.partition(error.escape)[0].count("\n") + 1
        raise DeployError(
            f"{origin}, line {line}: \\u must have four hex digits after it. For a backslash, write two."
        ) from error


def render(properties: Mapping[str, str]) -> str:
    """In ASCII, since Java reads the file as Latin-1."""
    return "".join(f"{javaproperties.escape(key)}={_value(value)}\n" for key, value in properties.items())


def _value(text: str) -> str:
    """Without the escapes that only a key needs, so that `s3://bucket` stays as a person would write it."""
    escaped = javaproperties.join_key_value("", text, separator="")
    return re.sub(r"\\([:=#!])", r"\1", escaped)
