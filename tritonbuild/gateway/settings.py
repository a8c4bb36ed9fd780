"""Where the gateway listens, who may call it, its limits, and the Triton server behind it."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Literal

from tritonbuild.client.transport import is_loopback, parse_address
from tritonbuild.errors import ServeError
from tritonbuild.host.imports import require_installed

KEY_VARIABLE = "TRITONBUILD_API_KEY"
_MODULES = (
    "fastapi",
    "httptools",
    "orjson",
    "PIL",
    "prometheus_client",
    "python_multipart",
    "tiktoken",
    "tokenizers",
    "uvicorn",
)


@dataclass(frozen=True)
class Limits:
    """The limits on requests, which docs/reference/limits.md describes."""

    body_bytes: int = 32_000_000
    nesting: int = 64
    elements: int = 4_000_000
    rows: int = 10_000
    text_bytes: int = 1_000_000
    pixels: int = 64_000_000
    in_flight: int = 128
    seconds: int = 300


@dataclass(frozen=True)
class Settings:
    """If `key` is None, anyone who can connect may call the gateway."""

    host: str
    port: int
    key: str | None = field(repr=False)
    limits: Limits


@dataclass(frozen=True)
class Triton:
    """The addresses of the server behind the gateway, of which only one of the first two is required.

    `repository` is the folder that it serves, if that is on this machine.
    """

    http_url: str = ""
    grpc_url: str = ""
    metrics_url: str = ""
    repository: str = ""


def optional_settings(
    is_asked: bool,
    host: str,
    port: int,
    api_key: str | Literal[False] | None,
    limits: Mapping[str, int] | None,
) -> Settings | None:
    """Return the settings if `serve` was asked for a gateway, or was given an argument that needs one."""
    if is_asked or not is_loopback(host) or port or limits or api_key not in (None, False):
        return read_settings(host, port, api_key, limits)
    return None


def read_settings(
    host: str, port: int, api_key: str | Literal[False] | None, limits: Mapping[str, int] | None
) -> Settings:
    """Validate the user's arguments, and check that the gateway's packages are installed."""
    key = _key(api_key)
    if key is None and api_key is not False and not is_loopback(host):
        raise ServeError(
            f"The host {host!r} makes the models reachable from other machines, so the gateway needs an API key. "
            f"Set the environment variable {KEY_VARIABLE} to a long random secret. If something else already "
            "controls access, use `tb.serve(api_key=False)`."
        )
    settings = Settings(host, port, key, _limits(limits or {}))
    require_installed(_MODULES, "gateway")
    return settings


def read_triton(url: str, grpc_url: str | None) -> Triton:
    """Validate the addresses of a running server. `url` may be for either protocol."""
    is_grpc = parse_address(url, {}).grpc
    if grpc_url is None:
        return Triton(grpc_url=url) if is_grpc else Triton(url)
    grpc_url = grpc_url if "://" in grpc_url else f"grpc://{grpc_url}"
    if is_grpc or not parse_address(grpc_url, {}).grpc:
        raise ServeError(
            "With two addresses, the first must be Triton's HTTP address, and the argument `grpc_url` must start "
            "with grpc:// or grpcs://."
        )
    return Triton(url, grpc_url)


def _key(api_key: object) -> str | None:
    key = os.environ.get(KEY_VARIABLE) or False if api_key is None else api_key
    if key is False:
        return None
    # A file that holds a secret usually ends in a newline.
    if not isinstance(key, str) or not re.fullmatch(r"[!-~]+", key := key.strip()):
        origin = f"environment variable {KEY_VARIABLE}" if api_key is None else "argument `api_key`"
        raise ServeError(
            f"The {origin} is not a valid API key. Use a non-empty string of ASCII letters, digits and "
            "punctuation, without spaces."
        )
    return key


def _limits(given: Mapping[str, int]) -> Limits:
    names = [own.name for own in fields(Limits)]
    for name, value in given.items():
        if name not in names:
            raise ServeError(f"The gateway has no limit named {name!r}. Use one of: {', '.join(names)}.")
        if type(value) is not int or value < 1:
            raise ServeError(f"The limit '{name}' must be a whole number of at least 1, but it is {value!r}.")
    return Limits(**given)
