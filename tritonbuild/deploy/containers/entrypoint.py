"""The entry point of an image: verifies the signed models, and then runs Triton and the gateway.

This file is copied into the image, next to health.py and the signature verifier. Without a gateway, it runs in the
base image's Python, which can be as old as 3.8, and uses only the standard library. An image with a gateway also
contains tritonbuild itself.
"""

from __future__ import annotations

import json
import os
import shutil
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING or __package__:
    from tritonbuild._backends.python import model as verifier
    from tritonbuild.server import health
else:
    import health
    import verifier

HOME = "/opt/tritonbuild"
MODELS = "/models"
PACKAGES = f"{HOME}/packages"
SETTINGS = f"{HOME}/settings.json"
EMBEDDED_TRITON = f"{HOME}/triton/pytriton/tritonserver"
EMBEDDED_BACKENDS = f"{HOME}/backends"
KEY_FILE = "/run/secrets/tritonbuild/signing.key"
API_KEY_VARIABLE, NO_AUTH_VARIABLE = "TRITONBUILD_API_KEY", "TRITONBUILD_NO_AUTH"

PUBLIC_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002}
PROBE_PORT = 8003
_PORTS_BEHIND_GATEWAY = {"http": 18000, "grpc": 18001, "metrics": 18002}
_GRACE_SECONDS = 25
_MAX_AGE_FLAG, _MAX_AGE_MILLISECONDS = "grpc-max-connection-age", 5000


class StartError(Exception):
    """The container cannot start. The message says why."""


def main(arguments: list[str]) -> int:
    # A container's first process ignores a signal that it has no handler for.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(0))
    settings = json.loads(Path(SETTINGS).read_bytes())
    api_key = os.environ.pop(API_KEY_VARIABLE, "")
    try:
        command = [*_triton(settings["slim"], settings["gateway"]), *_flags(settings, arguments)]
        variables = _trusting(settings["signed"])
        if settings["gateway"]:
            return _run_behind_gateway(command, variables, api_key, settings["slim"])
    except StartError as error:
        print(f"tritonbuild: The server was not started. {error}", file=sys.stderr, flush=True)
        return 1
    return health.supervise(
        command,
        http_port=PUBLIC_PORTS["http"],
        probe_port=PROBE_PORT,
        metrics_url=f"http://127.0.0.1:{PUBLIC_PORTS['metrics']}/metrics",
        grace=_GRACE_SECONDS,
        env=variables,
    )


def _triton(is_slim: bool, has_gateway: bool) -> list[str]:
    if is_slim:
        return [f"{EMBEDDED_TRITON}/bin/tritonserver", f"--backend-directory={EMBEDDED_BACKENDS}"]
    if program := shutil.which("tritonserver") or shutil.which("/opt/tritonserver/bin/tritonserver"):
        # A gRPC caller keeps its connection to a pod that is being removed, and gets errors once Triton stops.
        # Limiting the connection's age moves the caller first. Running requests and streams are not affected.
        can_renew = not has_gateway and _MAX_AGE_FLAG.encode() in Path(program).read_bytes()
        return [program, *([f"--{_MAX_AGE_FLAG}={_MAX_AGE_MILLISECONDS}"] if can_renew else [])]
    raise StartError(
        "The base image has no tritonserver program on PATH or in /opt/tritonserver/bin. Build on a Triton image, "
        "or add the embedded Triton with `tb.containerize(slim=True)`."
    )


def _flags(settings: dict[str, Any], arguments: list[str]) -> list[str]:
    """Return Triton's flags. The container's arguments may add to them, but may not move or open a port."""
    fixed = {
        "--allow-http": "true",
        **{f"--{service}-port": str(port) for service, port in PUBLIC_PORTS.items()},
    }
    if settings["gateway"]:
        for service, port in _PORTS_BEHIND_GATEWAY.items():
            fixed.update({f"--{service}-address": "127.0.0.1", f"--{service}-port": str(port)})
    refused = [*fixed, *(["--allow-sagemaker", "--allow-vertex-ai"] if settings["gateway"] else [])]
    for argument in arguments:
        given = argument.partition("=")[0]
        # Triton accepts any unambiguous start of a flag.
        if given.startswith("--") and any(flag.startswith(given) for flag in refused):
            raise StartError(
                f"The container's argument {argument} is not supported, because the image decides where Triton "
                "listens. Remove it. To use another port, change how the container's ports are published."
            )
    own = [f"--model-repository={MODELS}", f"--exit-timeout-secs={_GRACE_SECONDS}", *settings["flags"]]
    return [*own, *(f"{flag}={value}" for flag, value in fixed.items()), *arguments]


def _trusting(signed: list[str]) -> dict[str, str]:
    """Verify the signed models, and return Triton's environment, which has their digests instead of the key."""
    variables = dict(os.environ)
    key_file = variables.pop(verifier.KEY_FILE_VARIABLE, "") or KEY_FILE
    trusted = dict(variables)
    if os.access(key_file, os.R_OK):
        trusted[verifier.KEY_FILE_VARIABLE] = key_file
    elif signed and not any(name.startswith(verifier.DIGESTS_VARIABLE) for name in variables):
        # The path in the variable is not printed, in case someone put the key itself there.
        where = KEY_FILE if key_file == KEY_FILE else f"the path in {verifier.KEY_FILE_VARIABLE}"
        raise StartError(
            f"Model '{signed[0]}' is signed, but there is no signing key at {where} that user {os.getuid()} can "
            "read. Mount the key file there, and make it readable for that user."
        )
    digests = [_verified_digest(Path(MODELS, name), trusted) for name in signed]
    if digests:
        print(f"tritonbuild: Verified the signature of {', '.join(signed)}.", flush=True)
        variables[verifier.DIGESTS_VARIABLE] = ",".join(digests)
    return variables


def _verified_digest(folder: Path, trusted: dict[str, str]) -> str:
    try:
        for cache in folder.glob("*/__pycache__/*"):
            raise verifier.IntegrityError(
                f"Triton could run the cached bytecode {cache}, which the signature does not cover. Remove it"
            )
        return verifier.digest(verifier.verify(folder, trusted)[0])
    except (verifier.IntegrityError, OSError) as error:
        raise StartError(f"Model '{folder.name}' failed signature verification: {error}.") from None


def _run_behind_gateway(command: list[str], variables: dict[str, str], api_key: str, is_slim: bool) -> int:
    if not api_key and os.environ.get(NO_AUTH_VARIABLE) != "1":
        raise StartError(
            f"The gateway needs an API key. Set the container's environment variable {API_KEY_VARIABLE} to a long "
            f"random secret. If something else already controls access, set {NO_AUTH_VARIABLE}=1 instead."
        )
    sys.path.insert(0, PACKAGES)
    from tritonbuild.errors import TritonBuildError
    from tritonbuild.gateway.process import GatewayProcess
    from tritonbuild.gateway.settings import Triton, read_settings

    http, grpc, metrics = (f"127.0.0.1:{port}" for port in _PORTS_BEHIND_GATEWAY.values())
    try:
        if is_slim:
            variables["PATH"] = os.pathsep.join([_python_for_models(), variables["PATH"]])
        gateway = GatewayProcess(
            read_settings("0.0.0.0", PUBLIC_PORTS["http"], api_key or False, None),
            Triton(f"http://{http}", f"grpc://{grpc}", f"http://{metrics}/metrics", MODELS),
        )
    except TritonBuildError as error:
        raise StartError(str(error).replace("argument `api_key`", f"variable {API_KEY_VARIABLE}")) from None
    failures: list[str] = []

    def has_gateway() -> bool:
        try:
            gateway.require_running()
        except TritonBuildError as error:
            failures.append(str(error))
        return not failures

    def drain_gateway() -> float:
        """Stop the gateway before Triton, because one of its requests can be several of Triton's."""
        deadline = time.monotonic() + _GRACE_SECONDS
        gateway.stop(_GRACE_SECONDS)
        return max(deadline - time.monotonic(), 1)

    code = health.supervise(
        command,
        http_port=_PORTS_BEHIND_GATEWAY["http"],
        probe_port=PROBE_PORT,
        metrics_url=f"{gateway.url}/metrics",
        gateway_url=gateway.url,
        grace=drain_gateway,
        env=variables,
        keep_going=has_gateway,
    )
    if failures:
        print(f"tritonbuild: {failures[0]}", file=sys.stderr, flush=True)
    return 1 if failures else code


def _python_for_models() -> str:
    """Create the virtual environment in which the embedded Triton runs models, and return its bin folder."""
    from tritonbuild.server.interpreter import host_interpreter, write_environment

    if (python := host_interpreter()) is None:
        raise StartError(
            "The base image's Python has no shared libpython, which Triton needs. Use another base image."
        )
    try:
        folder = Path(tempfile.mkdtemp(prefix="tritonbuild-"))
        write_environment(folder, replace(python, sites=(Path(PACKAGES),)))
    except OSError as error:
        raise StartError(
            f"The folder /tmp is not writable: {error}. Mount a writable volume there."
        ) from None
    return str(folder / "bin")


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
