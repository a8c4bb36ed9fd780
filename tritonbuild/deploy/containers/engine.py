"""Builds, tags and pushes an image with the Docker engine."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from typing import Any

import docker.errors
from docker.utils import parse_repository_tag

from tritonbuild.deploy.containers.files import Files, write_tar
from tritonbuild.errors import DeployError

logger = logging.getLogger(__name__)


@contextlib.contextmanager
def built_image(engine: Any, context: Files) -> Iterator[str]:
    """Build an image and yield its ID. The image is removed afterward, unless it has a tag by then."""
    logger.info("Building the image")
    with tempfile.TemporaryFile() as archive:
        write_tar(context, archive)
        archive.seek(0)
        try:
            image, _ = engine.images.build(fileobj=archive, custom_context=True, rm=True, forcerm=True)
        except docker.errors.DockerException as error:
            raise DeployError(
                f"Docker could not build the image: {_reason(error)}. Check that the Docker engine has free disk "
                "space, and that it can build on the base image."
            ) from error
    try:
        yield image.id
    finally:
        with contextlib.suppress(docker.errors.APIError, OSError):
            if not engine.api.inspect_image(image.id)["RepoTags"]:
                engine.api.remove_image(image.id)


def tag_image(engine: Any, image: str, tag: str) -> None:
    engine.api.tag(image, *_split(tag))


def push_image(engine: Any, tag: str) -> None:
    """Push with the credentials that `docker login` stored."""
    logger.info("Pushing %s", tag)
    try:
        for event in engine.api.push(*_split(tag), stream=True, decode=True):
            if "error" in event:
                raise docker.errors.DockerException(event["error"])
    except (docker.errors.DockerException, OSError) as error:
        raise DeployError(
            f"The image {tag} was built and tagged, but it could not be pushed: {_reason(error)}. Check that the "
            f"name starts with your registry and that you are logged in to it, and then run `docker push {tag}`."
        ) from error


def _split(tag: str) -> tuple[str, str]:
    name, version = parse_repository_tag(tag)
    return name, version or "latest"


def _reason(error: Exception) -> str:
    return str(getattr(error, "explanation", None) or error).strip().rstrip(".")
