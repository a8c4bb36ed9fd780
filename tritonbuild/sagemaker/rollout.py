"""Carrying out a plan, so that an endpoint ends up serving either all of the new version or the earlier one."""

import logging
import time
from typing import Any

from tritonbuild.deploy.bundle import Bundle
from tritonbuild.deploy.replay import NoAnswer, not_checked, replay
from tritonbuild.errors import DeployError, ParityError
from tritonbuild.repository.report import Check
from tritonbuild.sagemaker import resources, scaling, storage
from tritonbuild.sagemaker.aws import Aws, or_none, translated
from tritonbuild.sagemaker.clients import endpoint_client
from tritonbuild.sagemaker.plan import Plan, has_gpu, tag_list
from tritonbuild.sagemaker.resources import Serving
from tritonbuild.sagemaker.settings import Settings

logger = logging.getLogger(__name__)

_KEPT = "The new version was not checked, so the earlier one is kept: %s"


def check_updatable(aws: Aws, earlier: Serving, settings: Settings) -> None:
    name, status = earlier.endpoint["EndpointName"], earlier.endpoint["EndpointStatus"]
    ours = resources.is_ours(aws, earlier.endpoint["EndpointArn"], name)
    if not ours and settings.endpoint_name is None:
        raise DeployError(
            f"The endpoint {name} exists and is not ours. To update it all the same, give it as endpoint_name."
        )
    if resources.is_busy(earlier.endpoint) or (status == "Failed" and not ours):
        raise DeployError(
            f"The endpoint {name} is {status}, so it cannot be updated. Wait for it, or delete it."
        )
    if status == "Failed":  # It will be deleted and made anew.
        return
    if earlier.container and earlier.is_multi_model != settings.multi_model:
        raise DeployError(
            f"The endpoint {name} {'is' if earlier.is_multi_model else 'is not'} multi-model, and must stay so."
        )
    if earlier.config and ("AsyncInferenceConfig" in earlier.config) != settings.asynchronous:
        raise DeployError(f"SageMaker cannot change the endpoint {name} between real-time and asynchronous.")


class Rollout:
    """`start`, and then `finish`. Either undoes the deployment when it fails."""

    def __init__(
        self, aws: Aws, plan: Plan, bundle: Bundle, settings: Settings, earlier: Serving | None
    ) -> None:
        self._aws, self._plan, self._bundle = aws, plan, bundle
        self._settings, self._earlier = settings, earlier
        self._name, self._config = plan.endpoint_name, plan.endpoint_config["EndpointConfigName"]
        self._url = plan.model["PrimaryContainer"]["ModelDataUrl"]
        self._started = time.time()
        self._uploaded: set[str] = set()
        self._made: list[tuple[Any, dict[str, str]]] = []  # Each as the call that removes it.
        self._asked = False  # Whether SageMaker has accepted the endpoint's creation or update.
        self._paused: scaling.Scaling | None = None

    def start(self) -> None:
        earlier = self._earlier
        if earlier and earlier.is_multi_model and earlier.data_url != self._url:
            raise DeployError(
                f"The models of {self._name} are in {earlier.data_url}. Give that bucket and prefix, or they are lost."
            )
        try:
            with translated(f"deploy to {self._name}"):
                self._make_resources()
                self._switch()
        except BaseException:
            self._undo()
            raise

    @property
    def takes_effect_at_finish(self) -> bool:
        return bool(self._settings.autoscaling or self._plan.index)

    def finish(self) -> list[Check]:
        """Wait for the endpoint, replay the examples, and only then let go of the earlier version."""
        with translated(f"wait for {self._name}, which may still be deploying"):
            endpoint = resources.settled(self._aws, self._name)
        if not endpoint or not _serves(endpoint, self._config):
            state = f"It is {endpoint['EndpointStatus']}." if endpoint else "It was deleted."
            reason = (endpoint or {}).get("FailureReason") or state
            raise self._failure(f"did not start. SageMaker says: {reason}")
        try:
            checks = self._replay()
            is_proven = not self._settings.replay or all(check.status == "passed" for check in checks)
            with translated("write the list of models"):
                replaced = self._commit_index(is_proven)
        except (ParityError, DeployError) as error:
            raise self._failure(f"started, but was not kept. {error}") from error
        with translated(f"set up autoscaling for {self._name}, which serves the new version"):
            if self._settings.autoscaling:
                self._paused = scaling.wanted(
                    self._name, self._settings.autoscaling, self._settings.asynchronous
                )
            self._resume_scaling()
        try:
            with translated("remove the earlier version"):
                self._remove_earlier(is_proven)
                resources.remove_archives(self._aws, replaced)
        except DeployError as error:
            logger.warning("%s", error)
        return checks

    def _remove_earlier(self, is_proven: bool) -> None:
        keep = {self._config}
        if self._earlier and not is_proven:
            previous = self._earlier.endpoint["EndpointConfigName"]
            if previous == self._config:  # What an earlier, unchecked deployment kept is still the way back.
                return
            logger.warning(_KEPT, previous)
            keep.add(previous)
        resources.remove_unused(self._aws, self._name, keep)

    def _make_resources(self) -> None:
        aws, plan = self._aws, self._plan
        if (plan.uploads or self._settings.writes_to_s3) and self._settings.bucket is None:
            storage.ensure_default_bucket(aws)
        for item in plan.uploads:
            if storage.upload(aws, item, self._settings.kms_key):
                self._uploaded.add(item.url)
        if or_none(aws.sagemaker.describe_model, ModelName=self._config) is None:
            aws.sagemaker.create_model(**plan.model)
            self._made.append((aws.sagemaker.delete_model, {"ModelName": self._config}))
        if or_none(aws.sagemaker.describe_endpoint_config, EndpointConfigName=self._config) is None:
            aws.sagemaker.create_endpoint_config(**plan.endpoint_config)
            self._made.append((aws.sagemaker.delete_endpoint_config, {"EndpointConfigName": self._config}))

    def _switch(self) -> None:
        aws, names = self._aws, {"EndpointName": self._name, "EndpointConfigName": self._config}
        if self._earlier and self._earlier.endpoint["EndpointStatus"] == "Failed":  # It can only be deleted.
            aws.sagemaker.delete_endpoint(EndpointName=self._name)
            self._earlier = None
            resources.settled(aws, self._name)
        if self._earlier is None:
            aws.sagemaker.create_endpoint(**names, Tags=self._plan.endpoint_config["Tags"])
            self._asked = True
        elif self._earlier.endpoint["EndpointConfigName"] != self._config:
            scaled = scaling.current(aws, self._name)
            configs = filter(None, (self._earlier.config, self._plan.endpoint_config))
            types = {config["ProductionVariants"][0].get("InstanceType") for config in configs}
            if scaled and len(types) > 1:  # SageMaker refuses to change a scaled variant's instance type.
                scaling.remove(aws, self._name)
                self._paused, scaled = scaled, None
            # A scaled endpoint keeps the number of instances that its load has led to.
            aws.sagemaker.update_endpoint(**names, RetainAllVariantProperties=scaled is not None)
            self._asked = True
            if self._settings.tags:
                aws.sagemaker.add_tags(
                    ResourceArn=self._earlier.endpoint["EndpointArn"], Tags=tag_list(self._settings.tags)
                )

    def _replay(self) -> list[Check]:
        checks = []
        on_gpu = has_gpu(self._plan.endpoint_config)
        for name in self._bundle.members:
            config = self._bundle.repository.config(name)
            if not self._settings.replay or not (config.input and config.output):
                reason = "its config lists no tensors" if self._settings.replay else "replay is off"
                checks.append(Check(name, "skipped", reason, 0))
                continue
            logger.info("Replaying the examples of model '%s'", name)
            target = self._plan.index[name]["archive"] if self._plan.index else None
            client = endpoint_client(self._aws, self._name, self._plan.endpoint_config, name, config, target)
            try:
                checks.append(replay(client, self._bundle.repository, on_gpu, self._settings.tolerance))
            except NoAnswer as error:
                if self._earlier:  # A version that is known to work is better than one that is not.
                    raise NoAnswer(
                        f"{error} Deploy again, or pass replay=False to skip this check."
                    ) from error
                checks.append(not_checked(name, str(error.__cause__)))
        return checks

    def _commit_index(self, is_proven: bool) -> set[str]:
        """Point a multi-model endpoint's clients at the new archives. Returns the URLs of those to remove."""
        if not self._plan.index:
            return set()
        before = storage.read_index(self._aws, self._url)
        after = {**before, **{name: self._plan.index[name] for name in self._bundle.members}}
        for name in () if is_proven else before.keys() & self._bundle.members.keys():
            if before[name]["archive"] == after[name]["archive"]:
                after[name] = before[name]
            else:
                after[name] = {**after[name], "earlier": before[name]["archive"]}
                logger.warning(_KEPT, self._url + before[name]["archive"])
        storage.write_index(self._aws, self._url, after, self._settings.kms_key)
        return {self._url + archive for archive in storage.archives_in(before) - storage.archives_in(after)}

    def _resume_scaling(self) -> None:
        if self._paused is not None:
            scaling.apply(self._aws, self._name, self._paused)

    def _failure(self, what: str) -> DeployError:
        log = resources.log_tail(self._aws, self._name, self._started)
        return DeployError(f"The new version of {self._name} {what}\n{log}\n{self._undo()}")

    def _undo(self) -> str:
        """Put back what was there, and say how that went."""
        aws, name = self._aws, self._name
        try:
            with translated("undo the deployment, so look at the endpoint"):
                now = resources.settled(aws, name) if self._asked else None
                if now and self._earlier is None:
                    aws.sagemaker.delete_endpoint(EndpointName=name)
                elif now and self._earlier:
                    previous = self._earlier.endpoint["EndpointConfigName"]
                    if now["EndpointConfigName"] != previous:
                        logger.info("Going back to the earlier version")
                        aws.sagemaker.update_endpoint(EndpointName=name, EndpointConfigName=previous)
                        now = resources.settled(aws, name) or {}
                    if not _serves(now, previous):
                        raise DeployError(
                            f"It could not go back to {previous}, and is {now.get('EndpointStatus')}."
                        )
                self._resume_scaling()
                for remove, arguments in reversed(self._made):
                    or_none(remove, **arguments)
                resources.remove_archives(aws, self._uploaded)
        except DeployError as error:
            logger.warning("%s", error)
            return str(error)
        if self._earlier:
            return "The earlier version is still serving."
        return "All that the deployment made was removed."


def _serves(endpoint: dict[str, Any], config: str) -> bool:
    return endpoint.get("EndpointStatus") == "InService" and endpoint["EndpointConfigName"] == config
