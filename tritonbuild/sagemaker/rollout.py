"""Executes a plan, so that the endpoint ends up serving either the complete new version or the earlier one."""

import logging
import time
from typing import Any

from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.replay import NoResponse, not_checked, replay
from tritonbuild.errors import DeployError, ParityError
from tritonbuild.repository.report import Check
from tritonbuild.sagemaker import resources, rollback, scaling, storage
from tritonbuild.sagemaker.aws import Aws, or_none, translated
from tritonbuild.sagemaker.clients import endpoint_client
from tritonbuild.sagemaker.plan import Plan, has_gpu, tag_list
from tritonbuild.sagemaker.resources import Serving
from tritonbuild.sagemaker.settings import Settings

logger = logging.getLogger(__name__)

_OTHER_ENDPOINT = (
    "To create a separate endpoint, choose another name with `sagemaker.deploy(endpoint_name=...)`."
)


def check_updatable(aws: Aws, earlier: Serving, settings: Settings) -> None:
    name, status = earlier.endpoint["EndpointName"], earlier.endpoint["EndpointStatus"]
    is_managed = resources.is_managed(aws, earlier.endpoint["EndpointArn"], name)
    if status == "Failed" and not is_managed:
        raise DeployError(
            f"The endpoint '{name}' has failed, so SageMaker cannot update it. tritonbuild did not create it and "
            "will not replace it. Delete it in the SageMaker console or with `aws sagemaker delete-endpoint`, "
            "and deploy again."
        )
    if not is_managed and settings.endpoint_name is None:
        raise DeployError(
            f"The endpoint '{name}' already exists, and tritonbuild did not create it. To update it anyway, use "
            f"`sagemaker.deploy(endpoint_name={name!r})`. To leave it as it is, choose another name."
        )
    if resources.is_busy(earlier.endpoint):
        raise DeployError(
            f"The endpoint '{name}' cannot be updated while its status is {status}. "
            "Wait until SageMaker has finished, and deploy again."
        )
    if status == "Failed":  # The rollout deletes it and creates it again.
        return
    if earlier.container and earlier.is_multi_model and not settings.multi_model:
        raise DeployError(
            f"The endpoint '{name}' is a multi-model endpoint, and an update cannot change that. To add a Triton "
            f"model to it, use `sagemaker.deploy(multi_model=True)`. {_OTHER_ENDPOINT}"
        )
    if earlier.container and not earlier.is_multi_model and settings.multi_model:
        raise DeployError(
            f"The endpoint '{name}' is not a multi-model endpoint, and an update cannot change that. To replace its "
            f"model, remove the argument `multi_model`. {_OTHER_ENDPOINT}"
        )
    if "AsyncInferenceConfig" in earlier.config and not settings.asynchronous:
        raise DeployError(
            f"The endpoint '{name}' is asynchronous, and SageMaker cannot change it to real-time. To update it, "
            f"use `sagemaker.deploy(asynchronous=True)`. {_OTHER_ENDPOINT}"
        )
    if earlier.config and "AsyncInferenceConfig" not in earlier.config and settings.asynchronous:
        raise DeployError(
            f"The endpoint '{name}' is real-time, and SageMaker cannot change it to asynchronous. To update it, "
            f"remove the argument `asynchronous`. {_OTHER_ENDPOINT}"
        )


class Rollout:
    """One deployment. Call `start` and then `finish`. Each of them rolls the deployment back if it fails."""

    def __init__(
        self, aws: Aws, plan: Plan, bundle: Bundle, settings: Settings, earlier: Serving | None
    ) -> None:
        self._aws, self._plan, self._bundle = aws, plan, bundle
        self._settings, self._earlier = settings, earlier
        self._name, self._config = plan.endpoint_name, plan.endpoint_config["EndpointConfigName"]
        self._url = plan.model["PrimaryContainer"]["ModelDataUrl"]
        self._started = time.time()
        self._uploaded: set[str] = set()
        # The resources created so far, each as the boto3 method and arguments that delete it.
        self._created: list[tuple[Any, dict[str, str]]] = []
        # Whether SageMaker has accepted the request to create or update the endpoint.
        self._is_accepted = False
        self._is_autoscaled = False
        self._paused: scaling.Scaling | None = None

    def start(self) -> None:
        earlier = self._earlier
        if earlier and earlier.is_multi_model and earlier.data_url != self._url:
            raise self._different_folder(earlier.data_url)
        try:
            with translated(f"deploy to the endpoint '{self._name}'"):
                self._make_resources()
                self._switch()
        except BaseException:
            self._undo()
            raise

    @property
    def takes_effect_at_finish(self) -> bool:
        return bool(self._settings.autoscaling or self._plan.index)

    def finish(self) -> list[Check]:
        """Wait for the endpoint, replay the examples, and only then remove the versions before the earlier one."""
        with translated(f"wait for the endpoint '{self._name}', which may still be deploying"):
            endpoint = resources.wait_until_stable(self._aws, self._name)
        if not endpoint or not resources.serves(endpoint, self._config):
            state = f"Its status is {endpoint['EndpointStatus']}." if endpoint else "It was deleted."
            reason = (endpoint or {}).get("FailureReason") or state
            raise self._failure(f"did not start. SageMaker reports: {reason}")
        try:
            checks = self._replay()
            with translated("write the list of models"):
                replaced = self._commit_index()
        except (ParityError, DeployError) as error:
            raise self._failure(f"started, but it was rejected. {error}") from error
        with translated(
            f"set up autoscaling for the endpoint '{self._name}' (the new version is in service)"
        ):
            if self._settings.autoscaling:
                self._paused = scaling.wanted(
                    self._name, self._settings.autoscaling, self._settings.asynchronous
                )
            self._resume_scaling()
        try:
            with translated("remove old versions"):
                self._remove_old()
                resources.remove_archives(self._aws, replaced)
        except DeployError as error:
            logger.warning("%s", error)
        return checks

    def _remove_old(self) -> None:
        """Keep the earlier version for a rollback. If the config has not changed, keep what was kept before."""
        if self._earlier is None:
            resources.remove_unused(self._aws, self._name, {self._config})
        elif (previous := self._earlier.endpoint["EndpointConfigName"]) != self._config:
            logger.info("Keeping the earlier version for a rollback: %s", previous)
            resources.remove_unused(self._aws, self._name, {self._config, previous})

    def _make_resources(self) -> None:
        aws, plan = self._aws, self._plan
        if (plan.uploads or self._settings.writes_to_s3) and self._settings.bucket is None:
            storage.ensure_default_bucket(aws)
        for item in plan.uploads:
            if storage.upload(aws, item, self._settings.kms_key):
                self._uploaded.add(item.url)
        if or_none(aws.sagemaker.describe_model, ModelName=self._config) is None:
            aws.sagemaker.create_model(**plan.model)
            self._created.append((aws.sagemaker.delete_model, {"ModelName": self._config}))
        if or_none(aws.sagemaker.describe_endpoint_config, EndpointConfigName=self._config) is None:
            aws.sagemaker.create_endpoint_config(**plan.endpoint_config)
            self._created.append((aws.sagemaker.delete_endpoint_config, {"EndpointConfigName": self._config}))

    def _switch(self) -> None:
        aws = self._aws
        if self._earlier and self._earlier.endpoint["EndpointStatus"] == "Failed":
            # SageMaker cannot update a failed endpoint.
            aws.sagemaker.delete_endpoint(EndpointName=self._name)
            self._earlier = None
            resources.wait_until_stable(aws, self._name)
        if self._earlier is None:
            tags = self._plan.endpoint_config["Tags"]
            resources.request_switch(aws, aws.sagemaker.create_endpoint, self._name, self._config, Tags=tags)
            self._is_accepted = True
        elif (previous := self._earlier.endpoint["EndpointConfigName"]) != self._config:
            scaled = scaling.current(aws, self._name)
            configs = filter(None, (self._earlier.config, self._plan.endpoint_config))
            types = {config["ProductionVariants"][0].get("InstanceType") for config in configs}
            # SageMaker cannot change the instance type while autoscaling is on.
            if scaled and len(types) > 1:
                scaling.remove(aws, self._name)
                self._paused = scaled
            self._is_autoscaled = scaled is not None
            self._update(self._config)
            self._is_accepted = True
            rollback.record_earlier(aws, self._name, self._config, previous)
            if self._settings.tags:
                aws.sagemaker.add_tags(
                    ResourceArn=self._earlier.endpoint["EndpointArn"], Tags=tag_list(self._settings.tags)
                )

    def _update(self, config: str) -> None:
        """Switch the endpoint to a config. With autoscaling, it keeps its current number of instances."""
        call = self._aws.sagemaker.update_endpoint
        resources.request_switch(
            self._aws, call, self._name, config, RetainAllVariantProperties=self._is_autoscaled
        )

    def _replay(self) -> list[Check]:
        checks = []
        on_gpu = has_gpu(self._plan.endpoint_config)
        for name in self._bundle.members:
            config = self._bundle.repository.config(name)
            if not self._settings.replay or not (config.input and config.output):
                reason = (
                    "the config lists no inputs or no outputs"
                    if self._settings.replay
                    else "the replay is turned off"
                )
                checks.append(Check(name, "skipped", reason, 0))
                continue
            logger.info("Replaying the examples of model '%s'", name)
            target = self._plan.index[name]["archive"] if self._plan.index else None
            client = endpoint_client(self._aws, self._name, self._plan.endpoint_config, name, config, target)
            try:
                checks.append(replay(client, self._bundle.repository, on_gpu, self._settings.tolerance))
            except NoResponse as error:
                if self._earlier:  # Prefer the version that is known to work over an unchecked one.
                    raise NoResponse(
                        f"{error}\nDeploy again to retry, or skip this check with `sagemaker.deploy(replay=False)`."
                    ) from error
                checks.append(not_checked(name, str(error.__cause__)))
        return checks

    def _commit_index(self) -> set[str]:
        """Point a multi-model endpoint's index at the new archives, and return the URLs of the obsolete ones."""
        if not self._plan.index:
            return set()
        aws, url, kms_key = self._aws, self._url, self._settings.kms_key
        before, kept = storage.read_index(aws, url), storage.kept_archives(aws, url)
        after = {**before, **{name: self._plan.index[name] for name in self._bundle.members}}
        previous = self._earlier.endpoint["EndpointConfigName"] if self._earlier else self._config
        if before and (before, previous) != (after, self._config):
            storage.write_earlier(aws, url, storage.Earlier(previous, before, kms_key))
        storage.write_index(aws, url, after, kms_key)
        return {url + archive for archive in kept - storage.kept_archives(aws, url)}

    def _resume_scaling(self) -> None:
        if self._paused is not None:
            scaling.apply(self._aws, self._name, self._paused)

    def _different_folder(self, current: str) -> DeployError:
        """Return the error for a deployment that would point a multi-model endpoint at another S3 folder."""
        home = current.removesuffix(f"endpoints/{self._name}/models/")
        if home != current and self._plan.uploads:
            place = storage.locate(home)
            bucket, prefix = place["Bucket"], place["Key"].strip("/")
            fix = f"To add to the existing models, use `sagemaker.deploy(bucket={bucket!r}, prefix={prefix!r})`."
        else:  # One of the folders is the user's own, so no bucket and prefix would make them equal.
            fix = f"To keep the existing models, copy the new archives to {current} and deploy that URL."
        return DeployError(
            f"The multi-model endpoint '{self._name}' loads its models from {current}, but this deployment uses "
            f"{self._url}, so the endpoint would lose them. {fix} {_OTHER_ENDPOINT}"
        )

    def _failure(self, what: str) -> DeployError:
        log = resources.log_tail(self._aws, self._name, self._started)
        return DeployError(f"The new version of the endpoint '{self._name}' {what}\n{log}\n{self._undo()}")

    def _undo(self) -> str:
        """Roll the deployment back, and return a sentence that describes the result."""
        aws, name = self._aws, self._name
        try:
            with translated(
                f"roll back the deployment (check the endpoint '{name}' in the SageMaker console)"
            ):
                now = resources.wait_until_stable(aws, name) if self._is_accepted else None
                if now and self._earlier is None:
                    aws.sagemaker.delete_endpoint(EndpointName=name)
                elif now and self._earlier:
                    self._restore(self._earlier.endpoint, now)
                self._resume_scaling()
                for remove, arguments in reversed(self._created):
                    or_none(remove, **arguments)
                resources.remove_archives(aws, self._uploaded)
        except DeployError as error:
            logger.warning("%s", error)
            return str(error)
        if self._earlier:
            return "The earlier version is still in service."
        return "The model, config, endpoint and archives that this deployment created were removed."

    def _restore(self, earlier: dict[str, Any], now: dict[str, Any]) -> None:
        """Return the endpoint to its earlier config and its earlier number of instances."""
        aws, name, previous = self._aws, self._name, earlier["EndpointConfigName"]
        if now["EndpointConfigName"] != previous:
            logger.info("Rolling back to the earlier version")
            self._update(previous)
            now = resources.wait_until_stable(aws, name) or {}
        if not resources.serves(now, previous):
            raise DeployError(
                f"The endpoint '{name}' could not be rolled back to the config '{previous}'. "
                f"Its status is {now.get('EndpointStatus')}. Check it in the SageMaker console."
            )
        # An endpoint that was scaled by hand had another number of instances than its config says.
        counts = resources.instance_counts(earlier)
        if not self._is_autoscaled and resources.instance_counts(now) != counts:
            aws.sagemaker.update_endpoint_weights_and_capacities(
                EndpointName=name, DesiredWeightsAndCapacities=counts
            )
            resources.wait_until_stable(aws, name)
