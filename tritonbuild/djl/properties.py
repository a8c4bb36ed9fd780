"""Reads and writes the `java.util.Properties` format of serving.properties."""

import re
from collections.abc import Mapping

import javaproperties

from tritonbuild.errors import DeployError


def parse(text: str, origin: str) -> dict[str, str]:
    try:
        # Java ignores a line that has only a backslash, but javaproperties would read a comment after it as a key.
        return javaproperties.loads(re.sub(r"(?m)^[ \t\f]*\\\r?\n", "", text))
    except javaproperties.InvalidUEscapeError as error:
        line = text.partition(error.escape)[0].count("\n") + 1
        raise DeployError(
            f"{origin}, line {line}: \\u must be followed by four hexadecimal digits. "
            "To write a literal backslash, use two backslashes."
        ) from error


def render(properties: Mapping[str, str]) -> str:
    """Return the text of the file. Non-ASCII characters are escaped, because Java reads it as Latin-1."""
    return "".join(f"{javaproperties.escape(key)}={_value(value)}\n" for key, value in properties.items())


def _value(text: str) -> str:
    """Escape a value, but omit the escapes that only keys need, so that `s3://bucket` stays readable."""
    escaped = javaproperties.join_key_value("", text, separator="")
    return re.sub(r"\\([:=#!])", r"\1", escaped)
