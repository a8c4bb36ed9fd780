"""Reads and waits for an endpoint's SageMaker resources, and removes the ones that tritonbuild created."""

import logging
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from typing import Any

from tritonbuild.errors import DeployError
from tritonbuild.host.tools import tail
from tritonbuild.sagemaker import storage
from tritonbuild.sagemaker.aws import Aws, is_absent, or_none, translated

logger = logging.getLogger(__name__)

OWNER_TAG = "tritonbuild:endpoint"  # Set on every resource that tritonbuild creates, to the endpoint's name.
UPLOADED_TAG = "tritonbuild:uploaded"  # Set on a SageMaker model whose archives tritonbuild uploaded.
VARIANT = "AllTraffic"
POLL_SECONDS = 10.0

_BUSY = ("Creating", "Updating", "SystemUpdating", "RollingBack", "Deleting")
_STEM = 50
_ATTEMPTS = 6


@dataclass(frozen=True)
class Serving:
    """The current state of an endpoint, with its config and the container of its first variant."""

    endpoint: dict[str, Any]
    config: dict[str, Any]
    container: dict[str, Any]

    @property
    def is_multi_model(self) -> bool:
        return self.container.get("Mode") == "MultiModel"

    @property
    def data_url(self) -> str:
        source = self.container.get("ModelDataSource", {}).get("S3DataSource", {})
        return self.container.get("ModelDataUrl") or source.get("S3Uri", "")


def resource_name(endpoint: str, digest: str) -> str:
    return f"{endpoint[:_STEM].rstrip('-')}-{digest[:12]}"


def describe(aws: Aws, name: str) -> dict[str, Any] | None:
    return or_none(aws.sagemaker.describe_endpoint, EndpointName=name)


def serving(aws: Aws, name: str) -> Serving | None:
    """Describe an endpoint, if it exists. The config or container is empty if that resource was deleted."""
    if (endpoint := describe(aws, name)) is None:
        return None
    config_name = endpoint["EndpointConfigName"]
    config = or_none(aws.sagemaker.describe_endpoint_config, EndpointConfigName=config_name) or {}
    model_name = config.get("ProductionVariants", [{}])[0].get("ModelName")
    model = or_none(aws.sagemaker.describe_model, ModelName=model_name) if model_name else None
    return Serving(endpoint, config, _container(model))


def serves(endpoint: dict[str, Any], config: str) -> bool:
    return endpoint.get("EndpointStatus") == "InService" and endpoint["EndpointConfigName"] == config


def is_busy(endpoint: dict[str, Any]) -> bool:
    return endpoint["EndpointStatus"] in _BUSY


def wait_until_stable(aws: Aws, name: str) -> dict[str, Any] | None:
    """Wait until SageMaker has finished changing an endpoint. SageMaker's own timeouts limit the wait."""
    shown = None
    while (endpoint := describe(aws, name)) is not None and is_busy(endpoint):
        if shown != (shown := endpoint["EndpointStatus"]):
            logger.info("The status of the endpoint '%s' is %s. This takes several minutes", name, shown)
        time.sleep(POLL_SECONDS)
    return endpoint


def request_switch(aws: Aws, call: Callable[..., Any], name: str, config: str, **arguments: Any) -> None:
    """Send a CreateEndpoint or UpdateEndpoint request, which `call` makes, until SageMaker has accepted it.

    boto3 retries throttling and server errors itself. This handles the two cases that it cannot. SageMaker's
    records are eventually consistent, so a config that was just created may not be found yet. And if the response
    to an accepted request is lost, boto3's retry is rejected as a duplicate.
    """
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            call(EndpointName=name, EndpointConfigName=config, **arguments)
            return
        except Exception as error:
            now = describe(aws, name) or {}
            if now.get("PendingDeploymentSummary", now).get("EndpointConfigName") == config:
                return
            if not is_absent(error) or not attempts_left:
                raise
        time.sleep(POLL_SECONDS / 2)


def instance_counts(endpoint: dict[str, Any]) -> list[dict[str, Any]]:
    """Return each variant's number of instances, in the form that UpdateEndpointWeightsAndCapacities takes."""
    return [
        {key: variant[key] for key in ("VariantName", "DesiredInstanceCount")}
        for variant in endpoint.get("ProductionVariants", ())
        if "DesiredInstanceCount" in variant
    ]


def tags_of(aws: Aws, arn: str) -> dict[str, str]:
    return {tag["Key"]: tag["Value"] for tag in _listed(aws, "list_tags", "Tags", ResourceArn=arn)}


def is_managed(aws: Aws, arn: str, endpoint: str) -> bool:
    return tags_of(aws, arn).get(OWNER_TAG) == endpoint


def log_tail(aws: Aws, endpoint: str, since: float) -> str:
    """Return the end of the log of a container that started after `since`.

    Older logs are skipped, because they come from the earlier version and would be misleading.
    """
    group = {"logGroupName": f"/aws/sagemaker/Endpoints/{endpoint}"}
    try:
        with translated("read the container log"):
            logs = aws.client("logs")
            found = or_none(logs.describe_log_streams, **group, orderBy="LastEventTime", descending=True)
            for stream in found["logStreams"] if found else ():
                if stream["creationTime"] >= (since - 60) * 1000:
                    last = logs.get_log_events(**group, logStreamName=stream["logStreamName"], limit=100)
                    text = tail("\n".join(event["message"] for event in last["events"]), 30)
                    return f"The container log ends with:\n{text}"
    except DeployError as error:
        return str(error)
    return "The container did not write a log."


def remove_unused(aws: Aws, endpoint: str, keep: Container[str]) -> None:
    """Remove the configs, models and archives that tritonbuild created for an endpoint, except those in `keep`."""
    stem = endpoint[:_STEM].rstrip("-")
    for config in list(_listed(aws, "list_endpoint_configs", "EndpointConfigs", NameContains=stem)):
        if config["EndpointConfigName"] not in keep and is_managed(
            aws, config["EndpointConfigArn"], endpoint
        ):
            aws.sagemaker.delete_endpoint_config(EndpointConfigName=config["EndpointConfigName"])
    urls = set()
    for model in list(_listed(aws, "list_models", "Models", NameContains=stem)):
        tags = {} if model["ModelName"] in keep else tags_of(aws, model["ModelArn"])
        if tags.get(OWNER_TAG) == endpoint:
            if UPLOADED_TAG in tags:
                described = aws.sagemaker.describe_model(ModelName=model["ModelName"])
                urls.add(_container(described)["ModelDataUrl"])
            aws.sagemaker.delete_model(ModelName=model["ModelName"])
    remove_archives(aws, urls)


def remove_archives(aws: Aws, urls: set[str]) -> None:
    """Remove archives, or a multi-model endpoint's folder of archives, unless a SageMaker model still uses them.

    Identical archives share one URL, and another endpoint downloads its archive again whenever it adds an instance.
    """
    unused = set(urls)
    for model in _listed(aws, "list_models", "Models") if unused else ():
        found = or_none(aws.sagemaker.describe_model, ModelName=model["ModelName"]) or {}
        containers = [found.get("PrimaryContainer") or {}, *(found.get("Containers") or ())]
        unused -= {container.get("ModelDataUrl") for container in containers}
    for url in sorted(unused):
        names = [""]
        if url.endswith("/"):
            names = [*sorted(storage.kept_archives(aws, url)), storage.EARLIER_FILE, storage.INDEX_FILE]
        for name in names:
            aws.s3.delete_object(**storage.locate(url + name))


def _container(model: dict[str, Any] | None) -> dict[str, Any]:
    return (model.get("PrimaryContainer") or (model.get("Containers") or [{}])[0]) if model else {}


def _listed(aws: Aws, operation: str, key: str, **arguments: Any) -> Iterator[dict[str, Any]]:
    for page in aws.sagemaker.get_paginator(operation).paginate(**arguments):
        yield from page[key]
