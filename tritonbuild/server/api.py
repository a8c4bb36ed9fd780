"""`serve`, and the server that it returns."""

import atexit
import logging
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from tritonbuild.client.sync import Client
from tritonbuild.errors import ServeError, TritonBuildError
from tritonbuild.host.tools import tail
from tritonbuild.repository import config as configs
from tritonbuild.repository import signing
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.reader import Repository, as_repository, choose_model, with_dependencies
from tritonbuild.server.embedded import EmbeddedTriton
from tritonbuild.server.readiness import wait_until_ready
from tritonbuild.server.runtime import STOP_SECONDS, Launch, Ports, Running

logger = logging.getLogger(__name__)


class Server:
    """A running Triton with its models ready, from `serve`. It stops with this process at the latest.

    Attributes:
        url: The HTTP address, such as "http://127.0.0.1:8000".
        grpc_url: The gRPC address, such as "grpc://127.0.0.1:8001".
        metrics_url: The address of the Prometheus metrics.
        models: The names of the models that it serves.
    """

    def __init__(self, running: Running, repository: Repository, models: list[str]) -> None:
        self._running = running
        self._repository = repository
        self.models = models
        self.url = f"http://127.0.0.1:{running.ports.http}"
        self.grpc_url = f"grpc://127.0.0.1:{running.ports.grpc}"
        self.metrics_url = f"http://127.0.0.1:{running.ports.metrics}/metrics"
        atexit.register(self.stop)

    def __repr__(self) -> str:
        return f"<Server {self.url} {self.models}>"

    def client(
        self, name: str | None = None, *, protocol: Literal["http", "grpc"] = "http", **options: Any
    ) -> Client:
        """A client for one model, by default the repository's main one. `options` go to `Client`."""
        if protocol not in ("http", "grpc"):
            raise TritonBuildError(f"protocol must be 'http' or 'grpc', not {protocol!r}.")
        name = choose_model(self._repository, name, self.models)
        url = self.url if protocol == "http" else self.grpc_url
        return Client(url, name, **{"stream_url": self.grpc_url, **options})

    def logs(self) -> str:
        """All that Triton and its models have printed, also after the server has stopped."""
        return self._running.logs().decode(errors="replace")

    def wait(self) -> None:
        """Block until the server stops. Raises `ServeError` if it stopped by failing."""
        while (code := self._running.exit_code()) is None:
            time.sleep(0.1)
        if code != 0:
            raise ServeError(f"Triton exited with code {code}. Its log ends:\n{tail(self.logs(), 15)}")

    def stop(self, timeout: float = STOP_SECONDS) -> None:
        """Stop the server, giving running requests `timeout` seconds to finish. Safe to repeat."""
        self._running.stop(timeout)
        atexit.unregister(self.stop)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def serve(
    repo_or_path: Repository | str | os.PathLike[str],
    *,
    runtime: Literal["auto", "embedded"] = "auto",
    models: Sequence[str] | None = None,
    device: Literal["auto", "cpu"] = "auto",
    http_port: int = 0,
    grpc_port: int = 0,
    metrics_port: int = 0,
    env: Mapping[str, str] | None = None,
    args: Sequence[str] = (),
    timeout: float = 600.0,
) -> Server:
    """Start Triton on a repository, on loopback ports, and return when its models are ready.

    Args:
        runtime: "embedded" runs Triton as a process on this machine.
        models: Serve only these, and the models that they call.
        device: "cpu" runs every instance on the CPU without editing the repository.
        http_port: The HTTP port. 0 takes a free one, as for `grpc_port` and `metrics_port`.
        env: Further environment variables for the server.
        args: Further `tritonserver` flags.
        timeout: The seconds that loading may take.

    Raises:
        ServeError: With Triton's own reason, as soon as a model fails to load.
        SignatureError: A signed model is not what was signed, so Triton was not started.
    """
    if runtime not in ("auto", "embedded"):
        raise ServeError(f"runtime must be 'auto' or 'embedded', not {runtime!r}.")
    if device not in ("auto", "cpu"):
        raise ServeError(f"device must be 'auto' or 'cpu', not {device!r}.")
    repository = as_repository(repo_or_path)
    chosen = [models] if isinstance(models, str) else models
    names = repository.models if chosen is None else with_dependencies(repository, list(chosen))
    if not names:
        raise ServeError(f"{repository.path} holds no model. Build one into it first.")
    trusted = {**signing.trust(), **(env or {})}
    signed = signing.verify_models([repository.path / name for name in names], trusted)
    launch = Launch(
        repository,
        {name: _readable_config(repository, name) for name in names},
        on_cpu=device == "cpu",
        ports=Ports(http_port, grpc_port, metrics_port),
        env=trusted if signed else env or {},
        args=[args] if isinstance(args, str) else args,
    )
    running = EmbeddedTriton(launch)
    try:
        logger.info("Starting Triton")
        wait_until_ready(running, timeout)
        return Server(running, repository, names)
    except BaseException:
        running.stop(0)
        raise


def _readable_config(repository: Repository, name: str) -> ModelConfig:
    try:
        return repository.config(name)
    except TritonBuildError:  # An installed Triton may know fields that our schema does not.
        return configs.parse("")
