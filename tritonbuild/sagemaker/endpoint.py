"""`Endpoint`: a deployed model, from `deploy` or by its name."""

import contextlib
import logging
import os
import tempfile
from pathlib import Path
from typing import Any, TypeVar

from tritonbuild.client.sync import Client
from tritonbuild.errors import DeployError
from tritonbuild.repository.archive import DEFAULT_MODEL
from tritonbuild.repository.reader import Repository, as_repository, choose_model
from tritonbuild.repository.report import Check
from tritonbuild.sagemaker import resources, scaling, storage
from tritonbuild.sagemaker.aws import Aws, translated
from tritonbuild.sagemaker.clients import archive_of, endpoint_client
from tritonbuild.sagemaker.resources import Serving
from tritonbuild.sagemaker.rollout import Rollout

logger = logging.getLogger(__name__)

_Self = TypeVar("_Self", bound="BaseEndpoint")


class BaseEndpoint:
    """An endpoint, whichever server it runs.

    Attributes:
        checks: For each model that `deploy` has just put on it, whether it gave the source's answers.
    """

    def __init__(self, name: str, session: Any = None) -> None:
        """`session` is a `boto3.Session`."""
        self.name = name
        self.checks: list[Check] = []
        self._aws = session if isinstance(session, Aws) else Aws(session)
        self._pending: tuple[Rollout, contextlib.ExitStack] | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"

    @property
    def status(self) -> str:
        """As SageMaker names it, such as "Creating" or "InService"."""
        return self._serving().endpoint["EndpointStatus"]

    def wait(self: _Self) -> _Self:
        """Wait until it is in service. After `deploy(wait=False)`, this does the rest of the deployment."""
        if self._pending is not None:
            (rollout, files), self._pending = self._pending, None
            with files:
                self.checks = rollout.finish()
            return self
        with translated(f"wait for {self.name}"):
            found = resources.settled(self._aws, self.name)
        if found is None or found["EndpointStatus"] != "InService":
            reason = (
                f"is {found['EndpointStatus']}: {found.get('FailureReason')}" if found else "does not exist."
            )
            raise DeployError(f"The endpoint {self.name} {reason}")
        return self

    def delete(self) -> None:
        """Remove the endpoint, and the configs, models, autoscaling and archives that `deploy` made for it.

        The bucket, captured data, and an archive that another model uses all stay. Safe to repeat.
        """
        with translated(f"delete {self.name}"):
            found = resources.settled(self._aws, self.name)
            if found is not None:
                if not resources.is_ours(self._aws, found["EndpointArn"], self.name):
                    raise DeployError(
                        f"tritonbuild did not create the endpoint {self.name}, so it is left alone. Once you have "
                        "deleted it, this removes the configs and models that tritonbuild made for it."
                    )
                if scaling.current(self._aws, self.name):
                    scaling.remove(self._aws, self.name)
                self._aws.sagemaker.delete_endpoint(EndpointName=self.name)
            resources.remove_unused(self._aws, self.name, keep=())

    def _serving(self) -> Serving:
        with translated(f"describe {self.name}"):
            found = resources.serving(self._aws, self.name)
        if found is None:
            raise DeployError(f"There is no endpoint {self.name} in {self._aws.region}.")
        return found


class Endpoint(BaseEndpoint):
    """A SageMaker endpoint that runs Triton. Making one asks AWS nothing."""

    def client(
        self,
        name: str | None = None,
        *,
        repository: Repository | str | os.PathLike[str] | None = None,
        timeout: float | None = 300.0,
    ) -> Client:
        """The usual client. SageMaker cannot tell a model's signature, so it is read from the archive in S3.

        Args:
            name: On a multi-model endpoint, the model or its archive.
            repository: Read the signature from this repository instead.
        """
        now, prefix, target = self._serving(), None, None
        if "/djl-inference:" in now.container.get("Image", ""):
            raise DeployError(f"The endpoint {self.name} runs DJL Serving. Use tritonbuild.djl.Endpoint.")
        if now.is_multi_model:
            prefix, name = now.data_url, name or self._only_model(now.data_url)
            target = archive_of(self._aws, prefix, name)
        served = now.container.get("Environment", {}).get(DEFAULT_MODEL)
        if served and name not in (None, served):
            raise DeployError(f"The endpoint {self.name} answers only for model '{served}'.")
        with tempfile.TemporaryDirectory() as scratch, translated(f"read the signature from {now.data_url}"):
            url = now.data_url + (target or "")
            found = (
                as_repository(repository) if repository else storage.read_head(self._aws, url, Path(scratch))
            )
            model = choose_model(found, served or (name if name in found.models else None))
            config = found.config(model)
        return endpoint_client(
            self._aws, self.name, now.config, name or model, config, target, prefix, timeout
        )

    def _only_model(self, prefix: str) -> str:
        with translated(f"read the list of models at {prefix}"):
            names = list(storage.read_index(self._aws, prefix))
        if len(names) != 1:
            raise DeployError(
                f"Name the model that you mean. {self.name} has: {', '.join(names) or 'no list of them'}."
            )
        return names[0]


def carry_out(endpoint: _Self, rollout: Rollout, files: contextlib.ExitStack, wait: bool) -> _Self:
    """The endpoint takes `files` over, and closes them once its `wait` has finished the rollout."""
    rollout.start()
    endpoint._pending = (rollout, files.pop_all())
    if not wait and rollout.takes_effect_at_finish:
        logger.warning(
            "Autoscaling and a multi-model endpoint's new models take effect only in Endpoint.wait()."
        )
    return endpoint.wait() if wait else endpoint
