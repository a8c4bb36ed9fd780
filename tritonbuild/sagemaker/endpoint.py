"""`Endpoint`, which waits for, calls, rolls back and deletes a SageMaker endpoint."""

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
from tritonbuild.sagemaker.rollback import roll_back
from tritonbuild.sagemaker.rollout import Rollout

logger = logging.getLogger(__name__)

_Self = TypeVar("_Self", bound="BaseEndpoint")


class BaseEndpoint:
    """The operations that Triton and DJL endpoints have in common.

    Attributes:
        name: The name of the endpoint.
        checks: The result of the replay for each model that `deploy` just deployed.
    """

    def __init__(self, name: str, session: Any = None) -> None:
        self.name = name
        self.checks: list[Check] = []
        self._aws = session if isinstance(session, Aws) else Aws(session)
        self._pending: tuple[Rollout, contextlib.ExitStack] | None = None

    def __repr__(self) -> str:
        return f"Endpoint({self.name!r})"

    @property
    def status(self) -> str:
        """The current status reported by SageMaker, such as "Creating" or "InService"."""
        return self._serving().endpoint["EndpointStatus"]

    def wait(self: _Self) -> _Self:
        """Wait until the endpoint is in service.

        On the object returned by `deploy(wait=False)`, this also runs the remaining steps of the deployment,
        which are the replay, autoscaling, switching to a multi-model endpoint's new models, and the cleanup.

        Returns:
            This endpoint.

        Raises:
            DeployError: The endpoint does not exist, did not start, or returned wrong outputs in the replay.

        Examples:
            >>> endpoint = sagemaker.deploy(
            ...     repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge", wait=False
            ... )
            >>> endpoint.wait().status
            'InService'
        """
        if self._pending is not None:
            (rollout, files), self._pending = self._pending, None
            with files:
                self.checks = rollout.finish()
            return self
        with translated(f"wait for the endpoint '{self.name}'"):
            found = resources.wait_until_stable(self._aws, self.name)
        if found is None:
            raise self._not_found()
        if found["EndpointStatus"] != "InService":
            raise DeployError(
                f"The endpoint '{self.name}' is not in service. Its status is {found['EndpointStatus']}. "
                f"SageMaker's reason: {found.get('FailureReason') or 'none was given.'}"
            )
        return self

    def rollback(self) -> None:
        """Switch back to the version that the endpoint served before its last deployment, and wait for it.

        One earlier version is kept, so a second rollback undoes the first. On a multi-model endpoint, this undoes
        the last deployment for all of its models. Autoscaling keeps its current settings.

        Raises:
            DeployError: There is no earlier version, tritonbuild did not deploy the current one, or the earlier
                version did not start.

        Examples:
            >>> endpoint = sagemaker.deploy(repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge")
            >>> endpoint = sagemaker.deploy(repo, role="SageMakerRole", instance_type="ml.g4dn.2xlarge")
            >>> endpoint.rollback()
        """
        now = self.wait()._serving()
        with translated(f"roll back the endpoint '{self.name}'"):
            roll_back(self._aws, now)

    def delete(self) -> None:
        """Delete the endpoint and the configs, models, autoscaling and archives that `deploy` created for it.

        The bucket, captured data, and any archive that another SageMaker model uses are kept. It is safe to
        call this more than once.

        Raises:
            DeployError: tritonbuild did not create the endpoint, or an AWS request failed.

        Examples:
            >>> sagemaker.Endpoint("tritonbuild-model").delete()
        """
        with translated(f"delete the endpoint '{self.name}'"):
            found = resources.wait_until_stable(self._aws, self.name)
            if found is not None:
                if not resources.is_managed(self._aws, found["EndpointArn"], self.name):
                    raise DeployError(
                        f"The endpoint '{self.name}' was not deleted, because tritonbuild did not create it. "
                        "Delete it in the SageMaker console or with `aws sagemaker delete-endpoint`. Then try "
                        "again to remove the configs and models that tritonbuild created for it."
                    )
                if scaling.current(self._aws, self.name):
                    scaling.remove(self._aws, self.name)
                self._aws.sagemaker.delete_endpoint(EndpointName=self.name)
            resources.remove_unused(self._aws, self.name, keep=())

    def _serving(self) -> Serving:
        with translated(f"describe the endpoint '{self.name}'"):
            found = resources.serving(self._aws, self.name)
        if found is None:
            raise self._not_found()
        return found

    def _not_found(self) -> DeployError:
        return DeployError(
            f"There is no endpoint '{self.name}' in the region {self._aws.region}. Check the name and the region."
        )


class Endpoint(BaseEndpoint):
    """A SageMaker endpoint that runs Triton.

    `deploy` returns an `Endpoint`. You can also create one by name, in any process, to use an endpoint that
    already exists. Creating the object does not send a request to AWS.

    Args:
        name: The name of the endpoint.
        session: The `boto3.Session` that provides the credentials and the region. By default, a new session
            is created from your AWS configuration.

    Attributes:
        name: The name of the endpoint.
        checks: The result of the replay for each model that `deploy` just deployed. The list is empty until
            the deployment has finished, and for an `Endpoint` that you created by name.

    Examples:
        >>> sagemaker.deploy(repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge", endpoint_name="ranker")
        Endpoint('ranker')
        >>> endpoint = sagemaker.Endpoint("ranker")
        >>> endpoint.status
        'InService'
    """

    def client(
        self,
        name: str | None = None,
        *,
        repository: Repository | str | os.PathLike[str] | None = None,
        timeout: float | None = 300.0,
    ) -> Client:
        """Create a `Client` for a model on this endpoint.

        SageMaker has no route that returns a model's signature, so it is read from the start of the archive in
        S3. The client sends binary tensors and retries when it is throttled. On a real-time endpoint, a request
        can have up to 6,291,456 bytes, and a larger one is rejected before it is sent. On an asynchronous
        endpoint, `predict` passes up to 1 GB through S3 and waits for the result. `stream` yields the whole
        result as one chunk.

        Args:
            name: The model to call. On a multi-model endpoint, this can also be the name of an archive, and it
                is required unless tritonbuild deployed exactly one model there. The default is the model that
                the endpoint serves.
            repository: A local repository to read the signature from, instead of the archive in S3.
            timeout: The default time limit for each request, in seconds. None means no limit. SageMaker itself
                limits a real-time request to 60 seconds.

        Returns:
            A `Client` with the same interface as the client of a local server.

        Raises:
            DeployError: The endpoint does not exist, runs DJL Serving or does not have the model, or the
                archive could not be read.

        Examples:
            >>> endpoint = sagemaker.deploy(repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge")
            >>> with endpoint.client() as client:
            ...     client.predict(x).shape
            (3, 2)
        """
        now, prefix, target = self._serving(), None, None
        if "/djl-inference:" in now.container.get("Image", ""):
            raise DeployError(
                f"The endpoint '{self.name}' runs DJL Serving, not Triton. "
                "Call it from Python with the class tritonbuild.djl.Endpoint."
            )
        if now.is_multi_model:
            prefix, name = now.data_url, name or self._only_model(now.data_url)
            target = archive_of(self._aws, prefix, name)
        served = now.container.get("Environment", {}).get(DEFAULT_MODEL)
        if served and name not in (None, served):
            raise DeployError(
                f"The argument `name` is '{name}', but the endpoint '{self.name}' only serves the model "
                f"'{served}'. Use that name, or omit the argument."
            )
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
        if not names:
            raise DeployError(
                f"The endpoint '{self.name}' is a multi-model endpoint, and tritonbuild has no list of its models. "
                f"Set the argument `name` to the name of an archive in {prefix}."
            )
        if len(names) > 1:
            raise DeployError(
                f"The endpoint '{self.name}' has several models. "
                f"Set the argument `name` to one of: {', '.join(names)}."
            )
        return names[0]


def stored_models(endpoint: Endpoint, scratch: Path) -> tuple[dict[str, tuple[Repository, str]], bool]:
    """Read the configs, manifests and examples of an endpoint's archives into `scratch`.

    Returns the repository and folder of each model that can be called, and whether the endpoint takes several.
    """
    now, aws = endpoint._serving(), endpoint._aws
    with translated(f"read the models at {now.data_url}"):
        if not now.is_multi_model:
            found = storage.read_head(aws, now.data_url, scratch)
            name = choose_model(found, now.container.get("Environment", {}).get(DEFAULT_MODEL))
            return {name: (found, name)}, False
        models = {}
        for number, (name, entry) in enumerate(storage.read_index(aws, now.data_url).items()):
            found = storage.read_head(aws, now.data_url + entry["archive"], scratch / str(number))
            models[name] = found, choose_model(found, name if name in found.models else None)
        return models, True


def run_rollout(endpoint: _Self, rollout: Rollout, files: contextlib.ExitStack, wait: bool) -> _Self:
    """Start the rollout. The endpoint takes ownership of `files` and closes them when `wait` has finished it."""
    rollout.start()
    endpoint._pending = (rollout, files.pop_all())
    if not wait and rollout.takes_effect_at_finish:
        logger.warning(
            "The deployment to '%s' is not complete. Autoscaling and the new models of a multi-model endpoint "
            "take effect only when you call the method Endpoint.wait on the returned object.",
            endpoint.name,
        )
    return endpoint.wait() if wait else endpoint
