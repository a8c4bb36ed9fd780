"""Starts a new image with the restrictions that it has in Kubernetes, and replays the models' examples in it."""

import json
import logging
import secrets
from collections.abc import Iterator
from typing import Any
from urllib.parse import urlsplit

import docker.errors
import docker.types

from tritonbuild.client.sync import Client
from tritonbuild.client.transport import is_loopback
from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.containers.entrypoint import API_KEY_VARIABLE, PROBE_PORT, PUBLIC_PORTS
from tritonbuild.deploy.image import gpu_models
from tritonbuild.deploy.replay import not_checked, replay
from tritonbuild.errors import DeployError, LoadFailure, ServeError
from tritonbuild.host.tools import tail
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository.config import backend_of
from tritonbuild.repository.report import Check
from tritonbuild.repository.signing import digest_variables
from tritonbuild.server.container.engine import connect, engine_gpus
from tritonbuild.server.container.registry import ABOUT_LABEL, RUN_LABEL
from tritonbuild.server.container.running import Blueprint, Container
from tritonbuild.server.readiness import wait_until_ready
from tritonbuild.server.runtime import Launch, Ports

logger = logging.getLogger(__name__)

_START_SECONDS = 1800
_SHARED_MEMORY = 4 << 30  # This is a limit, not an allocation.


class _Restricted(Container):
    """A container with a read-only root and no capabilities. Its `ports.http` is the probe port."""

    url: str

    def _start(self, blueprint: Blueprint, launch: Launch | None) -> Ports:
        http = PUBLIC_PORTS["http"]
        about = {"folder": str(self._folder), "repository": "", "models": [], "port": http, "detached": False}
        gpus = docker.types.DeviceRequest(device_ids=list(map(str, blueprint.gpus)), capabilities=[["gpu"]])
        container = self._engine.containers.create(
            blueprint.image,
            name=self._folder.name,
            labels={RUN_LABEL: self.id, ABOUT_LABEL: json.dumps(about)},
            environment=dict(blueprint.environment),
            ports={f"{port}/tcp": ("127.0.0.1", None) for port in (http, PROBE_PORT)},
            read_only=True,
            # A volume is on disk, so a packed environment that Triton unpacks there does not take up memory.
            mounts=[docker.types.Mount("/tmp", None)],
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            shm_size=blueprint.shared_memory,
            device_requests=[gpus] if blueprint.gpus else None,
        )
        container.start()
        container.reload()
        # A container that has already exited has no ports. `wait_until_ready` reports why it exited.
        bound = [container.ports.get(f"{port}/tcp") or [{"HostPort": 0}] for port in (http, PROBE_PORT)]
        self.url = f"http://127.0.0.1:{bound[0][0]['HostPort']}"
        return Ports(int(bound[1][0]["HostPort"]), 0, 0)


def try_image(engine: Any, image: str, bundle: Bundle, slim: bool, tolerance: Tolerances) -> list[Check]:
    """Return the result of the replay for each model that clients call.

    Raises:
        DeployError: The image did not start.
        ParityError: A model returned wrong outputs or an error.
    """
    gpus = [] if slim else [gpu.index for gpu in engine_gpus(engine)]
    if obstacle := next(_obstacles(engine, bundle, bool(gpus)), None):
        return [
            not_checked(name, f"the image was not started, because {obstacle}") for name in bundle.members
        ]
    api_key = secrets.token_hex(16)
    # Pass the digests of the verified models, so that code in the image never sees the signing key.
    variables = {API_KEY_VARIABLE: api_key, **digest_variables(bundle.digests.values())}
    if not gpus:  # NVIDIA's images get every GPU if NVIDIA's container runtime is Docker's default.
        variables["NVIDIA_VISIBLE_DEVICES"] = "void"
    blueprint = Blueprint(image, (), variables, {}, Ports(0, 0, 0), _SHARED_MEMORY, gpus)
    logger.info("Starting the image")
    try:
        container = _Restricted(connect(), None, lambda folder: blueprint)
        try:
            _wait(container)
            checks = []
            for name in bundle.members:
                logger.info("Replaying the examples of model '%s'", name)
                with Client(container.url, name, headers={"Authorization": f"Bearer {api_key}"}) as client:
                    checks.append(
                        replay(client, bundle.repository, bool(gpus), tolerance, function="tb.containerize")
                    )
            return checks
        finally:
            container.stop(0)
    except (ServeError, docker.errors.APIError) as error:
        reason = getattr(error, "explanation", None) or error
        raise DeployError(f"The new image did not start, so it was not tagged. {reason}") from error


def _wait(container: Container) -> None:
    try:
        wait_until_ready(container, _START_SECONDS, "/health/ready")
    except ServeError as error:
        if isinstance(error, LoadFailure) or container.exit_code() is not None:
            raise
        raise ServeError(
            f"It was not ready after {_START_SECONDS} s. Check for a model that hangs while it loads. The last lines "
            f"of its log are:\n{tail(container.logs().decode(errors='replace'), 15)}"
        ) from None


def _obstacles(engine: Any, bundle: Bundle, has_gpu: bool) -> Iterator[str]:
    """Yield the reasons why even a good image could not be checked here."""
    host = urlsplit(engine.api.base_url).hostname or ""
    if host != "localnpipe" and not is_loopback(host):
        yield "the Docker engine is on another machine"
    backends = {name: backend_of(bundle.repository.config(name)) for name in bundle.names}
    for name, backend in backends.items():
        if backend == "vllm":
            yield f"it does not hold the weights of model '{name}'"
        if not has_gpu and (backend == "tensorrt" or name in gpu_models(bundle)):
            yield f"model '{name}' needs a GPU, and the Docker engine has none"
