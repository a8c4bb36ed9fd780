"""Rejects the `tritonserver` flags that would hide the server from `serve`, or expose it to the network."""

import re

from tritonbuild.errors import ServeError
from tritonbuild.server.runtime import Launch

_OFF = ("false", "off", "0")


def check_flags(launch: Launch, address: str, http_port: int) -> None:
    """`address` and `http_port` are where this runtime needs Triton to listen, as Triton sees them."""
    for given, value in re.findall(r"(?:^|\s)(--[\w-]+)[=\s]+(\S+)", " ".join(launch.args)):
        if reason := _objection(given, value, address, http_port):
            raise ServeError(f"The argument `args` contains {given}={value}, which {reason}")


def _objection(given: str, value: str, address: str, http_port: int) -> str | None:
    def is_one_of(*flags: str) -> bool:  # Triton accepts any unambiguous start of a flag.
        return any(f"--{flag}".startswith(given) for flag in flags)

    is_on, is_embedded = value.lower() not in _OFF, address != "0.0.0.0"
    moves = is_one_of("http-address", "grpc-address", "metrics-address") and value != address
    if moves and not (is_embedded and value == "localhost"):
        return (
            "is not supported, because tritonbuild chooses the address. The server is reachable at 127.0.0.1, and "
            "only from this machine. Remove the flag. To accept other machines through the gateway, use "
            '`tb.serve(host="0.0.0.0")`.'
        )
    if is_one_of("http-port") and value != str(http_port):
        return "moves Triton to a port that tritonbuild does not use. Use `tb.serve(http_port=...)` instead."
    if is_one_of("allow-http") and not is_on:
        return "turns off the HTTP port that tritonbuild needs to see when the models are ready. Remove the flag."
    if is_embedded and is_one_of("allow-sagemaker", "allow-vertex-ai") and is_on:
        return (
            "opens a port to other machines, and the embedded Triton is not safe for that. Remove the flag. "
            "To rehearse a SageMaker deployment in a container, use `tb.serve(sagemaker=True)`."
        )
    return None
