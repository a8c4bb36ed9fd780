"""`serve`, and the server that it returns."""

import atexit
import contextlib
import logging
import os
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from tritonbuild.checks.api import require_sound
from tritonbuild.client.sync import Client
from tritonbuild.errors import RuntimeUnavailable, ServeError, TritonBuildError
from tritonbuild.host.tools import tail
from tritonbuild.repository import archive, signing
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.reader import (
    Repository,
    as_repository,
    choose_model,
    outermost,
    readable_config,
    with_dependencies,
)
from tritonbuild.server import watching
from tritonbuild.server.embedded import EmbeddedTriton
from tritonbuild.server.installation import find_installed
from tritonbuild.server.readiness import wait_until_ready
from tritonbuild.server.runtime import STOP_SECONDS, Launch, Ports, Running

logger = logging.getLogger(__name__)

_LOADING_FLAGS = ("--model-config-name", "--model-control-mode", "--model-repository", "--exit-on-error")


class Server:
    """A running Triton with its models ready, from `serve`. Unless detached, it ends with this process.

    Attributes:
        url: The HTTP address, such as "http://127.0.0.1:8000".
        grpc_url: The gRPC address, such as "grpc://127.0.0.1:8001". Empty in a rehearsal, which has none.
        metrics_url: The address of the Prometheus metrics. Empty in a rehearsal.
        models: The names of the models that can be called.
        id: For a container, what the `logs` and `stop` commands know it by.
    """

    def __init__(
        self,
        running: Running,
        repository: Repository,
        models: list[str],
        resources: contextlib.ExitStack,
        connect: Callable[..., Client] | None = None,
    ) -> None:
        self._running, self._repository = running, repository
        self._resources, self._connect = resources, connect
        self._watcher: watching.Watcher | None = None
        ports = running.ports
        self.id = running.id
        self.models = models
        self.url = f"http://127.0.0.1:{ports.http}"
        self.grpc_url = f"grpc://127.0.0.1:{ports.grpc}" if ports.grpc else ""
        self.metrics_url = f"http://127.0.0.1:{ports.metrics}/metrics" if ports.metrics else ""

    def __repr__(self) -> str:
        return f"<Server {self.url} {self.models}>"

    def client(
        self, name: str | None = None, *, protocol: Literal["http", "grpc"] = "http", **options: Any
    ) -> Client:
        """A client for one model, by default the repository's main one. `options` go to `Client`."""
        if protocol not in ("http", "grpc"):
            raise TritonBuildError(f"protocol must be 'http' or 'grpc', not {protocol!r}.")
        name = choose_model(self._repository, name, self.models)
        if self._connect is not None:
            if protocol != "http" or options.keys() - {"timeout"}:
                raise TritonBuildError(
                    "SageMaker has one HTTP route, so its client's only option is `timeout`."
                )
            return self._connect(self.url, self._repository, name, **options)
        url = self.url if protocol == "http" else self.grpc_url
        return Client(url, name, **{"stream_url": self.grpc_url, **options})

    def logs(self) -> str:
        """All that Triton and its models have printed, also after the server has stopped."""
        return self._running.logs().decode(errors="replace")

    def wait(self) -> None:
        """Block until the server stops. Raises `ServeError` if it stopped by failing."""
        while (code := self._running.exit_code()) is None:
            time.sleep(0.2)
        if code != 0:
            raise ServeError(f"Triton exited with code {code}. Its log ends:\n{tail(self.logs(), 15)}")

    def stop(self, timeout: float = STOP_SECONDS) -> None:
        """Stop the server, giving running requests `timeout` seconds to finish. Safe to repeat."""
        if self._watcher is not None:
            self._watcher.stop()
        self._running.stop(timeout)
        self._resources.close()
        atexit.unregister(self.stop)

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def serve(
    repo_or_path: Repository | str | os.PathLike[str],
    *,
    runtime: Literal["auto", "embedded", "container"] = "auto",
    image: str | None = None,
    sagemaker: bool = False,
    multi_model: bool = False,
    models: Sequence[str] | None = None,
    device: str | Sequence[int] = "auto",
    http_port: int = 0,
    grpc_port: int = 0,
    metrics_port: int = 0,
    env: Mapping[str, str] | None = None,
    args: Sequence[str] = (),
    timeout: float = 600.0,
    detach: bool = False,
    watch: bool = False,
) -> Server:
    """Start Triton on a repository, on loopback ports, and return when its models are ready.

    Args:
        repo_or_path: A repository. With `sagemaker`, it may be a model.tar.gz.
        runtime: "embedded" is a process on this machine, and "container" needs Docker. "auto" is embedded
            wherever that can serve the repository and nothing asks for a container.
        image: An image, or a release such as "25.09". By default it follows the models' target.
        sagemaker: Rehearse a deployment: serve the archive in SageMaker's image, through SageMaker's routes.
        multi_model: Rehearse a multi-model endpoint.
        models: Serve only these, and the models that they call.
        device: "auto" uses the GPUs that there are, "gpu" insists on them, and a list of ids chooses among
            them. "cpu" runs every instance on the CPU without editing the repository.
        http_port: The HTTP port. 0 takes a free one, as for `grpc_port` and `metrics_port`.
        env: Further environment variables for the server.
        args: Further `tritonserver` flags.
        timeout: The seconds that loading may take.
        detach: Leave the container running when this process ends.
        watch: Load models and versions as they are built, while the earlier ones go on answering.

    Raises:
        ServeError: With Triton's own reason, as soon as a model fails to load.
        SignatureError: A signed model is not what was signed, so Triton was not started.
    """
    sagemaker = sagemaker or multi_model
    needs_container = bool(image or sagemaker or detach)
    if runtime not in ("auto", "embedded", "container"):
        raise ServeError(f"runtime must be 'auto', 'embedded' or 'container', not {runtime!r}.")
    if runtime == "embedded" and needs_container:
        raise ServeError(
            "`image`, `sagemaker` and `detach` need a container, so leave runtime='embedded' out."
        )
    if watch and (sagemaker or detach):
        raise ServeError("`watch` goes with neither `detach` nor `sagemaker`. Leave one out.")
    if device not in ("auto", "cpu", "gpu") and not (isinstance(device, list | tuple) and device):
        raise ServeError(f"device must be 'auto', 'cpu', 'gpu' or a list of GPU ids, not {device!r}.")
    with contextlib.ExitStack() as resources:
        given = Path(repo_or_path) if sagemaker and Path(repo_or_path).is_file() else None
        repository = _unpacked(given, multi_model, resources) if given else as_repository(repo_or_path)
        chosen = [models] if isinstance(models, str) else list(models or ())
        if sagemaker and not chosen and repository.models:
            chosen = outermost(repository) if multi_model else [choose_model(repository, None)]
        flags = [*([args] if isinstance(args, str) else args)]
        ports = Ports(http_port, grpc_port, metrics_port)
        settings = Launch(repository, {}, {}, device, image, ports, env or {}, flags, detach, watch)
        is_other = needs_container or runtime == "container" or find_installed(set()) is not None
        read = partial(_with_models, settings, chosen, is_other)
        seen = watching.state_of(repository.path) if watch else {}
        launch = read()
        names = list(launch.configs)
        if sagemaker:
            from tritonbuild.server.container import rehearsal

            names = chosen if multi_model else chosen[:1]
            running: Running = rehearsal.start_rehearsal(launch, names, multi_model, given)
        else:
            running = _start(launch, "container" if needs_container else runtime)
        try:
            logger.info("Starting Triton")
            wait_until_ready(running, timeout, "/ping" if sagemaker else "/v2/health/ready")
            connect = partial(rehearsal.rehearsal_client, multi_model=multi_model) if sagemaker else None
            if multi_model:
                rehearsal.load_models(f"http://127.0.0.1:{running.ports.http}", names, timeout)
        except BaseException:
            running.stop(0)
            raise
        server = Server(running, repository, names, resources.pop_all(), connect)
    if watch:
        server._watcher = watching.Watcher(running, repository.path, seen, read, names)
    if detach:
        running.release()
    else:
        atexit.register(server.stop)
    return server


def _with_models(launch: Launch, chosen: list[str], is_other_triton: bool) -> Launch:
    """The launch for the repository as it is now, once that is verified and checked."""
    repository = launch.repository
    names = with_dependencies(repository, chosen) if chosen else repository.models
    if not names:
        raise ServeError(f"{repository.path} holds no model. Build one into it first.")
    digests = signing.verify_models(
        [repository.path / name for name in names], {**signing.trust(), **launch.env}
    )
    # Another Triton may have later config fields, and flags can change what it loads.
    if not any(flag in " ".join(launch.args) for flag in _LOADING_FLAGS):
        require_sound(repository, names, ServeError, later_fields=is_other_triton)
    return replace(
        launch,
        configs={name: readable_config(repository, name) for name in names},
        digests=digests,
        args=[*(watching.FLAGS if launch.watch else ()), *launch.args],
    )


def _start(launch: Launch, runtime: str) -> Running:
    obstacle = None
    if runtime != "container":
        try:
            return EmbeddedTriton(launch)
        except RuntimeUnavailable as error:
            if runtime == "embedded":
                raise
            obstacle = str(error)
    from tritonbuild.server.container.plain import start_container

    try:
        running = start_container(launch)
    except ServeError as error:
        if obstacle:
            raise type(error)(f"{obstacle}\nSo a container was tried. {error}") from error.__cause__
        raise
    if obstacle:
        logger.warning("%s\nSo a container is used.", obstacle)
    return running


def _unpacked(packed: Path, multi_model: bool, resources: contextlib.ExitStack) -> Repository:
    """An archive's models, to check and to read the signatures of."""
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory()), "model")
    archive.unpack(packed, folder)
    if not (folder / CONFIG_FILE).exists():
        return Repository(folder)
    if not multi_model:
        raise ServeError(
            f"{packed} has {CONFIG_FILE} at its root, where SageMaker's image exits at once. "
            "It must hold the model's folder, as in model/config.pbtxt."
        )
    return Repository(folder.parent)
