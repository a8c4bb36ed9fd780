"""The `containerize` function and its result."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.deploy.bundle import Bundle, checked_bundle, served_models
from tritonbuild.deploy.containers.base import choose_base, guess_base, inspect_base
from tritonbuild.deploy.containers.context import build_context, check_destination, save_context
from tritonbuild.deploy.containers.engine import built_image, push_image, tag_image
from tritonbuild.deploy.containers.names import check_name
from tritonbuild.deploy.containers.trial import try_image
from tritonbuild.errors import DeployError, ServeError
from tritonbuild.host.tools import ToolError
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository.reader import Repository, as_repository, with_dependencies
from tritonbuild.repository.report import Check
from tritonbuild.server.container.engine import connect


@dataclass(frozen=True)
class BuiltImage:
    """An image that `containerize` built. `str()` gives its tag.

    Attributes:
        tag: The image's name, as it was given.
        id: Docker's ID of the image.
        size: The size of the image with its base, in bytes, as Docker reports it.
        checks: For each model that clients call, the result of replaying its examples in the image.
    """

    tag: str
    id: str
    size: int
    checks: tuple[Check, ...]

    def __str__(self) -> str:
        return self.tag


def containerize(
    repo: Repository | str | os.PathLike[str],
    tag: str,
    *,
    models: Sequence[str] | None = None,
    base: str | None = None,
    slim: bool = False,
    gateway: bool | None = None,
    push: bool = False,
    tolerance: Tolerances = None,
) -> BuiltImage:
    """Build a container image that holds the models and serves them.

    The image runs as a non-root user and has a health check. It verifies signed models before it starts Triton, with
    a signing key that you mount when you run it. After the build, the image is started and the models' stored
    examples are replayed. An image that fails is neither tagged nor pushed, and an earlier image keeps the tag. If the
    models need a GPU and Docker has none, the image is tagged without being started, and its checks say so.

    Args:
        repo: The model repository, as a `Repository` or the path of its folder.
        tag: The name for the image, such as `"registry.example.com/ranker:1.0"`.
        models: The names of the models to include. The models that they call, such as the steps of a pipeline, are
            also included. By default, all models are included.
        base: The image to build on, or a Triton release such as `"25.09"`. By default, it is NVIDIA's Triton image
            for the target that the models were built for. For a slim image, it is a plain Debian or Python image,
            and by default the official slim Python image.
        slim: Whether to build a small image for CPUs, with the embedded Triton behind the gateway. It serves ONNX
            models, Python models and ensembles.
        gateway: Whether port 8000 is the gateway instead of Triton itself. The container then needs the environment
            variable `TRITONBUILD_API_KEY`, or `TRITONBUILD_NO_AUTH=1`. By default, only a slim image has the
            gateway, and it cannot do without.
        push: Whether to push the image to its registry, with the credentials from `docker login`.
        tolerance: How far the replayed outputs may be from the source model's, as one `Tolerance` or one for each
            output. By default, it is the build's tolerance, loosened to allow for different hardware.

    Returns:
        The image's tag, ID and size, and the result of the replay.

    Raises:
        DeployError: An argument is invalid, the models do not fit the base image, Docker is not available, or the
            image could not be built, started or pushed.
        ParityError: A model in the image returned wrong outputs or an error.
        SignatureError: A signed model has changed since it was signed.

    Examples:
        >>> image = tb.containerize(repo, "linear:1.0", slim=True)  # doctest: +SKIP
        >>> image.checks[0].status  # doctest: +SKIP
        'passed'
    """
    check_name(tag, "tag")
    has_gateway = _has_gateway(slim, gateway)
    bundle = _bundle(repo, models)
    base = choose_base(bundle, base, slim)
    with _as_deploy_errors(), contextlib.closing(connect()) as engine:
        context = build_context(bundle, inspect_base(engine, base, slim), slim, has_gateway)
        with built_image(engine, context) as image:
            checks = try_image(engine, image, bundle, slim, tolerance)
            tag_image(engine, image, tag)
        if push:
            push_image(engine, tag)
        return BuiltImage(tag, image, engine.api.inspect_image(image)["Size"], tuple(checks))


def write_context(
    repo: Repository | str | os.PathLike[str],
    folder: Path,
    *,
    models: Sequence[str] | None = None,
    base: str | None = None,
    slim: bool = False,
    gateway: bool | None = None,
) -> None:
    """Write the Dockerfile and the files that `containerize` would build from, without using Docker."""
    has_gateway = _has_gateway(slim, gateway)
    bundle = _bundle(repo, models)
    check_destination(folder, bundle.repository.path)
    with _as_deploy_errors():
        guessed = guess_base(choose_base(bundle, base, slim), slim)
        save_context(build_context(bundle, guessed, slim, has_gateway), folder)


def _has_gateway(slim: bool, gateway: bool | None) -> bool:
    if slim and gateway is False:
        raise DeployError(
            "A slim image must have the gateway, because its embedded Triton is not safe to expose to other "
            "machines. Remove the argument `gateway`, or remove the argument `slim` to build on a stock Triton image."
        )
    return bool(slim or gateway)


def _bundle(repo: Repository | str | os.PathLike[str], models: Sequence[str] | None) -> Bundle:
    repository = as_repository(repo)
    chosen = [models] if isinstance(models, str) else list(models or served_models(repository, None, True))
    return checked_bundle(repository, {name: with_dependencies(repository, [name]) for name in chosen}, {})


@contextlib.contextmanager
def _as_deploy_errors() -> Iterator[None]:
    """Report the failure of Docker or of a download as a `DeployError`."""
    try:
        yield
    except (ServeError, ToolError) as error:
        raise DeployError(str(error)) from error
