"""The `serve` function and the `Server` that it returns."""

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

from tritonbuild.checks.api import require_valid
from tritonbuild.client.sync import Client
from tritonbuild.errors import RuntimeUnavailable, ServeError, TritonBuildError
from tritonbuild.gateway.process import GatewayProcess
from tritonbuild.gateway.settings import Settings, Triton, optional_settings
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
from tritonbuild.server import health, watching
from tritonbuild.server.embedded import EmbeddedTriton
from tritonbuild.server.installation import find_installed
from tritonbuild.server.readiness import wait_until_ready
from tritonbuild.server.runtime import STOP_SECONDS, Launch, Ports, Running

logger = logging.getLogger(__name__)

_LOADING_FLAGS = ("--model-config-name", "--model-control-mode", "--model-repository", "--exit-on-error")


class Server:
    """A running Triton server whose models are ready for requests.

    Create one with `serve`. Use it in a `with` block, or call `stop` when you are done. Unless it was
    started with `detach=True`, the server also stops when this process exits, even if the process is killed.

    Attributes:
        url: The HTTP address, such as `"http://127.0.0.1:8000"`.
        grpc_url: The gRPC address, such as `"grpc://127.0.0.1:8001"`. It is an empty string in a SageMaker
            rehearsal, which has no gRPC port.
        metrics_url: The address of the Prometheus metrics. It is an empty string in a SageMaker rehearsal.
        gateway_url: The address of the gateway as seen from this machine, such as `"http://127.0.0.1:8080"`. It
            is an empty string if the server has no gateway.
        models: The names of the models that accept requests.
        id: The ID of the container, as used by `tritonbuild logs ID` and `tritonbuild stop ID`. It is `None`
            in the embedded runtime.

    Examples:
        >>> server.models
        ['model']
        >>> server.url
        'http://127.0.0.1:...'
        >>> server.client().predict(x).shape
        (3, 2)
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
        self._gateway: GatewayProcess | None = None
        ports = running.ports
        self.id = running.id
        self.models = models
        self.url = f"http://127.0.0.1:{ports.http}"
        self.grpc_url = f"grpc://127.0.0.1:{ports.grpc}" if ports.grpc else ""
        self.metrics_url = f"http://127.0.0.1:{ports.metrics}/metrics" if ports.metrics else ""
        self.gateway_url = ""

    def __repr__(self) -> str:
        return f"<Server {self.url} {self.models}>"

    def client(
        self, name: str | None = None, *, protocol: Literal["http", "grpc"] = "http", **options: Any
    ) -> Client:
        """Create a client for one of this server's models.

        Args:
            name: The name of the model. By default, it is the model that `build` just created, or else the
                only model that no other model calls, or else the model named `"model"`.
            protocol: The protocol that `predict` uses, `"http"` or `"grpc"`. Streaming uses gRPC in both
                cases. A SageMaker rehearsal supports only `"http"`.
            **options: Additional arguments for `Client`. A SageMaker rehearsal accepts only `timeout`.

        Keyword Args:
            version (int | None): The model version to call. By default, it is the latest loaded version.
            timeout (float | None): The time limit for each call, in seconds. The default is 300, and `None`
                means no limit.
            headers (Mapping[str, str] | None): Headers to send with every request.
            stream_url (str | None): The URL that `stream` uses. The default is `grpc_url`. With `None`,
                `stream` uses the same protocol as `predict`.

        Returns:
            A client that is connected to this server.

        Raises:
            TritonBuildError: The server has no such model, there are several models and no default, or an
                option is not supported.

        Examples:
            >>> with server.client("model", protocol="grpc", timeout=10) as client:
            ...     client.predict(x).shape
            (3, 2)
        """
        if protocol not in ("http", "grpc"):
            raise TritonBuildError(
                f'The argument `protocol` must be "http" or "grpc", but it is {protocol!r}.'
            )
        name = choose_model(self._repository, name, self.models)
        if self._connect is not None:
            unsupported = ["protocol"] if protocol != "http" else sorted(options.keys() - {"timeout"})
            if unsupported:
                raise TritonBuildError(
                    f"The client of a SageMaker rehearsal does not support the argument `{unsupported[0]}`, "
                    "because SageMaker has a single HTTP route. Remove it. Only the timeout can be set."
                )
            return self._connect(self.url, self._repository, name, **options)
        url = self.url if protocol == "http" else self.grpc_url
        return Client(url, name, **{"stream_url": self.grpc_url, **options})

    def logs(self) -> str:
        """Return everything that Triton and its models have printed.

        The log is still available after the server has stopped.

        Returns:
            The standard output and standard error of the server, as one string.

        Examples:
            >>> "successfully loaded 'model'" in server.logs()
            True
        """
        return self._running.logs().decode(errors="replace")

    def wait(self) -> None:
        """Block until the server stops.

        Use this to keep a script running for as long as the server runs.

        Raises:
            ServeError: Triton or the gateway was killed, or exited with an error and could not be restarted. For
                Triton, the message includes the end of its log.
        """
        while (code := self._running.exit_code()) is None:
            if self._gateway is not None:
                self._gateway.require_running()
            time.sleep(0.2)
        if code != 0:
            raise ServeError(
                f"Triton exited with code {code}. The last lines of its log are:\n{tail(self.logs(), 15)}"
            )

    def stop(self, timeout: float = STOP_SECONDS) -> None:
        """Stop the server and remove its temporary files and its container.

        It is safe to call this more than once. Leaving a `with` block calls it for you.

        Args:
            timeout: The time that running requests get to finish before Triton is killed, in seconds.
                The default is 1.5.

        Examples:
            >>> second_server = tb.serve(repo)
            >>> second_server.stop(timeout=0)
        """
        if self._watcher is not None:
            self._watcher.stop()
        if self._gateway is not None:
            self._gateway.stop(timeout)
        self._running.stop(timeout)
        self._resources.close()
        atexit.unregister(self.stop)

    def _start_gateway(self, settings: Settings) -> None:
        folder = str(self._repository.path.resolve())
        self._gateway = GatewayProcess(settings, Triton(self.url, self.grpc_url, self.metrics_url, folder))
        self.gateway_url = self._gateway.url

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
    gateway: bool = False,
    host: str = "127.0.0.1",
    gateway_port: int = 0,
    api_key: str | Literal[False] | None = None,
    limits: Mapping[str, int] | None = None,
    hang_timeout: float | None = health.HANG_SECONDS,
) -> Server:
    """Start Triton on a model repository, and return when its models are ready.

    Triton listens only on 127.0.0.1, and other machines can reach it through the gateway. The repository is never
    modified. Before Triton starts, the configs are checked for errors and signed models are verified. If the start
    fails, nothing is left running. If Triton crashes later, or the process of a Python model dies, Triton is restarted
    at the same addresses.

    Args:
        repo_or_path: The model repository, as a `Repository` or the path of its folder. For a SageMaker
            rehearsal, it can also be the path of a `model.tar.gz` archive.
        runtime: Where Triton runs. `"embedded"` runs it as a process on this machine, which requires Linux.
            `"container"` runs it in Docker. `"auto"` uses the embedded runtime if that can serve the
            repository, and a container otherwise. `image`, `sagemaker`, `multi_model` and `detach` always
            use a container.
        image: The container image, or a Triton release such as `"25.09"`. By default, it is the target that
            the models were built for, or else the newest release that supports the models and the GPU driver.
        sagemaker: Whether to rehearse a SageMaker deployment on this machine. The model is packaged as it is
            for a deployment, served in SageMaker's Triton image, and called through SageMaker's HTTP routes.
        multi_model: Whether to rehearse a SageMaker multi-model endpoint. This implies `sagemaker=True`.
        models: The names of the models to serve. The models that they call, such as the steps of a pipeline,
            are also served. By default, all models are served, except that a single-model rehearsal serves
            only the main model.
        device: The devices to use. `"auto"` uses the GPUs if there are any. `"gpu"` fails if there is no GPU.
            A list of GPU IDs, such as `[0, 1]`, uses only those GPUs. `"cpu"` runs every model instance on
            the CPU, even if its config asks for a GPU.
        http_port: The HTTP port. The default, 0, picks a free port.
        grpc_port: The gRPC port. The default, 0, picks a free port.
        metrics_port: The port for Prometheus metrics. The default, 0, picks a free port.
        env: Additional environment variables for the server.
        args: Additional command-line flags for `tritonserver`, such as `["--log-verbose=1"]`.
        timeout: The maximum time to wait for the models to load, in seconds.
        detach: Whether to leave the container running after this process exits. Stop it later with
            `tritonbuild stop ID`, where the ID is `Server.id`.
        watch: Whether to reload models when the repository changes. The previous version of a model keeps
            serving requests until the new one has loaded. This cannot be combined with `detach` or a
            rehearsal, and signed models can be watched only in the embedded runtime.
        gateway: Whether to start the gateway, which offers plain JSON routes and OpenAI's API at
            `Server.gateway_url`. It needs the `gateway` extra, and cannot be combined with `detach` or a
            rehearsal. A `host` other than loopback, a `gateway_port`, a key or `limits` also start it.
        host: The address for the gateway to listen on. `"0.0.0.0"` accepts other machines. Any address other
            than loopback requires a key, or `api_key=False`.
        gateway_port: The gateway's port. The default, 0, picks a free port.
        api_key: The key that callers of the gateway must send as a bearer token. By default, it is the
            environment variable `TRITONBUILD_API_KEY`, if that is set. With `False`, no key is required.
        limits: The gateway's limits to change, such as `{"in_flight": 32}`. The names are `body_bytes`,
            `nesting`, `elements`, `rows`, `text_bytes`, `pixels`, `in_flight` and `seconds`.
        hang_timeout: The time that a spec may spend on one call or one chunk, in seconds. After that, it counts as
            dead and Triton is restarted. `None` or 0 means no limit. A rehearsal never restarts Triton.

    Returns:
        The running server.

    Raises:
        ServeError: The server could not be started, a model failed to load, or loading timed out. A load
            failure is raised as soon as it happens, with Triton's own error message.
        SignatureError: A signed model has changed since it was signed, so Triton was not started.

    Examples:
        >>> with tb.serve("models", device="cpu") as cpu_server:
        ...     cpu_server.client().predict(x).shape
        (3, 2)
    """
    container_options = {"multi_model": multi_model, "sagemaker": sagemaker, "detach": detach, "image": image}
    container_option = next((name for name, value in container_options.items() if value), None)
    needs_container = container_option is not None
    sagemaker = sagemaker or multi_model
    if runtime not in ("auto", "embedded", "container"):
        raise ServeError(
            f'The argument `runtime` must be "auto", "embedded" or "container", but it is {runtime!r}.'
        )
    if runtime == "embedded" and needs_container:
        raise ServeError(
            f'The argument `{container_option}` requires a container, but the argument `runtime` is "embedded". '
            "Remove one of the two."
        )
    if watch and (sagemaker or detach):
        raise ServeError(
            f"The argument `watch` cannot be combined with the argument `{container_option}`. Remove one of the two."
        )
    if device not in ("auto", "cpu", "gpu") and not (isinstance(device, list | tuple) and device):
        raise ServeError(
            f'The argument `device` must be "auto", "cpu", "gpu" or a list of GPU IDs, but it is {device!r}.'
        )
    if not (hang_timeout is None or (isinstance(hang_timeout, int | float) and 0 <= hang_timeout < 1e9)):
        raise ServeError(
            f"The argument `hang_timeout` must be a number of seconds, or 0 for no limit, but it is {hang_timeout!r}."
        )
    front = optional_settings(gateway, host, gateway_port, api_key, limits)
    if front and (sagemaker or detach):
        raise ServeError(
            f"The gateway cannot be combined with the argument `{container_option}`. Remove that argument or the "
            "gateway's. To add a gateway to a server that is already running, use `tritonbuild gateway URL`."
        )
    with contextlib.ExitStack() as resources:
        given = Path(repo_or_path) if sagemaker and Path(repo_or_path).is_file() else None
        repository = _unpacked(given, multi_model, resources) if given else as_repository(repo_or_path)
        chosen = [models] if isinstance(models, str) else list(models or ())
        if sagemaker and not chosen and repository.models:
            chosen = (
                outermost(repository) if multi_model else [choose_model(repository, None, argument="models")]
            )
        if sagemaker and not multi_model and len(chosen) > 1:
            logger.info("Requests go to model '%s'. The other models are loaded for it to call", chosen[0])
        flags = [*([args] if isinstance(args, str) else args)]
        ports = Ports(http_port, grpc_port, metrics_port)
        # Without a supervisor, a model that ends its own process would stay dead.
        variables = {} if sagemaker else {health.HANG_VARIABLE: str(float(hang_timeout or 0))}
        settings = Launch(
            repository,
            {},
            {},
            device,
            image,
            ports,
            {**variables, **(env or {})},
            flags,
            detach,
            watch,
            sagemaker,
        )
        is_other_triton = needs_container or runtime == "container" or find_installed(set()) is not None
        read = partial(_with_models, settings, chosen, is_other_triton)
        seen = watching.state_of(repository.path) if watch else {}
        launch = read()
        names = list(launch.configs)
        if sagemaker:
            from tritonbuild.server.container import rehearsal

            names = chosen if multi_model else chosen[:1]
            running: Running = rehearsal.start_rehearsal(launch, names, multi_model, given)
        else:
            running = _start(launch, "container" if needs_container else runtime)
        connect = partial(rehearsal.rehearsal_client, multi_model=multi_model) if sagemaker else None
        server = Server(running, repository, names, resources.pop_all(), connect)
    try:
        logger.info("Starting Triton")
        if front:
            server._start_gateway(front)
        wait_until_ready(running, timeout, "/ping" if sagemaker else "/v2/health/ready")
        if multi_model:
            rehearsal.load_models(server.url, names, timeout)
    except BaseException:
        server.stop(0)
        raise
    if watch:
        server._watcher = watching.Watcher(running, repository.path, seen, read, names)
    if detach:
        running.release()
    else:
        atexit.register(server.stop)
    return server


def _with_models(launch: Launch, chosen: list[str], is_other_triton: bool) -> Launch:
    """Verify and check the repository's current models, and return `launch` with their configs added."""
    repository = launch.repository
    names = with_dependencies(repository, chosen) if chosen else repository.models
    if not names:
        raise ServeError(
            f"The repository {repository.path} contains no models. Check the path, or add a model with `tb.build()`."
        )
    digests = signing.verify_models(
        [repository.path / name for name in names], {**signing.trust(), **launch.env}
    )
    # These flags change what Triton loads, so the checks do not apply with them. A Triton other than the
    # embedded one may support newer config fields, so unknown fields are allowed for it.
    if not any(flag in " ".join(launch.args) for flag in _LOADING_FLAGS):
        require_valid(repository, names, ServeError, later_fields=is_other_triton)
    return replace(
        launch,
        configs={name: readable_config(repository, name) for name in names},
        digests=digests,
        args=[*(watching.FLAGS if launch.watch else ()), *launch.args],
    )


def _start(launch: Launch, runtime: str) -> Running:
    embedded_error = None
    if runtime != "container":
        try:
            return EmbeddedTriton(launch)
        except RuntimeUnavailable as error:
            if runtime == "embedded":
                raise
            embedded_error = str(error)
    from tritonbuild.server.container.plain import start_container

    try:
        running = start_container(launch)
    except ServeError as error:
        if embedded_error:
            raise type(error)(
                f"{embedded_error}\ntritonbuild tried to use a container, but that also failed. {error}"
            ) from error.__cause__
        raise
    if embedded_error:
        logger.warning("%s\ntritonbuild is using a container.", embedded_error)
    return running


def _unpacked(packed: Path, multi_model: bool, resources: contextlib.ExitStack) -> Repository:
    """Unpack an archive to a temporary folder, to check its models and read their signatures."""
    folder = Path(resources.enter_context(tempfile.TemporaryDirectory()), "model")
    archive.unpack(packed, folder)
    if not (folder / CONFIG_FILE).exists():
        return Repository(folder)
    if not multi_model:
        raise ServeError(
            f"The archive {packed} has {CONFIG_FILE} at its root, which makes SageMaker's image exit at startup. "
            "Package the model's folder itself, so that the archive contains a path such as model/config.pbtxt. "
            "If the archive is for a multi-model endpoint, use `tb.serve(multi_model=True)`."
        )
    return Repository(folder.parent)
