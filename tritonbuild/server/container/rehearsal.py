"""Rehearses a SageMaker deployment on this machine.

It does what SageMaker does: it unpacks the same archive that a deployment uploads, starts the image with the
command `serve`, and sends requests to SageMaker's routes.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from tritonbuild.checks.images import sagemaker_image
from tritonbuild.client.body import http_error
from tritonbuild.client.connections import ConnectionPool
from tritonbuild.client.invocations import REAL_TIME_LIMIT, invocations_client
from tritonbuild.client.sync import Client
from tritonbuild.client.transport import Deadline, parse_address
from tritonbuild.errors import ServeError, TritonBuildError
from tritonbuild.host.imports import versions
from tritonbuild.repository import archive
from tritonbuild.repository.reader import Repository
from tritonbuild.server.container.engine import connect
from tritonbuild.server.container.plain import check_driver, container_gpus
from tritonbuild.server.container.running import Blueprint, Container
from tritonbuild.server.runtime import Launch, Ports
from tritonbuild.server.view import cpu_advice, models_with_gpu_instances

_SHARED_MEMORY = 64 << 20  # Docker's default, which a SageMaker endpoint also has.


def start_rehearsal(
    launch: Launch, main_models: Sequence[str], multi_model: bool, given: Path | None
) -> Container:
    """Start a container for `main_models`, which is one model, or several for a multi-model endpoint.

    `given` is an existing archive to serve. If it is None, the models are packaged from the repository.
    """
    engine = connect()
    repository, names = launch.repository, list(launch.configs)

    def plan(folder: Path) -> Blueprint:
        gpus = container_gpus(engine, launch)
        if launch.device == "cpu" and (on_gpu := models_with_gpu_instances(launch)):
            raise ServeError(
                f"Model '{on_gpu[0]}' is configured for a GPU. A SageMaker rehearsal serves the archive without "
                f"changes, so the argument `device` cannot move the model to the CPU. {cpu_advice(launch)}"
            )
        try:
            image = sagemaker_image(repository, names, launch.image, _region(), None)
        except TritonBuildError as error:
            raise ServeError(str(error)) from error
        check_driver(image, gpus, launch)
        mounts = {}
        for name in main_models:
            packed = given or folder / "model.tar.gz"
            if given is None:
                members = archive.members_of(repository, name, multi_model, () if multi_model else names)
                archive.write_archive(repository, members, packed)
            at = f"/opt/ml/models/{_model_id(name)}/model" if multi_model else "/opt/ml/model"
            mounts[at] = folder / _model_id(name)
            archive.unpack(packed, mounts[at])
        served = (
            None if multi_model else [main_models[0], *(name for name in names if name != main_models[0])]
        )
        environment = archive.container_environment(repository, served, launch.digests.values())
        if flags := " ".join([*environment.get(archive.EXTRA_FLAGS, "").split(), *launch.args]):
            environment[archive.EXTRA_FLAGS] = flags
        if multi_model:
            environment["SAGEMAKER_MULTI_MODEL"] = "true"
        environment.update(launch.env)
        indices = [gpu.index for gpu in gpus]
        return Blueprint(
            image.uri, ["serve"], environment, mounts, Ports(8080, 0, 0), _SHARED_MEMORY, indices
        )

    return Container(engine, launch, plan)


def load_models(url: str, names: Sequence[str], timeout: float) -> None:
    """Load each model through /models, as a multi-model endpoint does on the first request for it."""
    deadline = Deadline(timeout)
    for name in names:
        request = {"model_name": _model_id(name), "url": f"/opt/ml/models/{_model_id(name)}/model"}
        route = _Route(url, name, "/models", multi_model=True)
        try:
            route.invoke(json.dumps(request).encode(), "application/json", deadline)
        except TritonBuildError as error:
            raise ServeError(
                f"The multi-model rehearsal could not load model '{name}' through the /models route. {error}"
            ) from error
        finally:
            route.close()


def rehearsal_client(
    url: str, repository: Repository, name: str, multi_model: bool, **options: Any
) -> Client:
    path = f"/models/{_model_id(name)}/invoke" if multi_model else "/invocations"
    return invocations_client(
        url, name, repository.config(name), partial(_Route, url, name, path, multi_model), **options
    )


class _Route:
    limit = REAL_TIME_LIMIT

    def __init__(self, url: str, name: str, path: str, multi_model: bool) -> None:
        headers = {"X-Amzn-SageMaker-Target-Model": f"{name}.tar.gz"} if multi_model else {}
        self._pool = ConnectionPool(parse_address(url, headers))
        self._name, self._path = name, path

    def invoke(self, body: bytes, content_type: str, deadline: Deadline) -> tuple[bytes, str]:
        with self._pool.request(self._path, body, f"Content-Type: {content_type}\r\n", deadline) as response:
            content = response.read()
        if response.status_code != 200:
            raise http_error(self._name, response.status_code, content)
        return content, response.get("Content-Type", "")

    def close(self) -> None:
        self._pool.close()


def _model_id(name: str) -> str:
    """SageMaker identifies a model by a hash, and sends the model's name only in a header."""
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _region() -> str | None:
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        return region
    if not versions("boto3"):
        return None
    import boto3

    return boto3.Session().region_name
