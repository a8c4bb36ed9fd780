"""Records which version an endpoint served before its last change, and switches back to it.

A version is an endpoint config, and the record is a tag on the config that replaced it. A multi-model endpoint can
change its models without changing its config, so its record is a file next to its index.
"""

from tritonbuild.errors import DeployError
from tritonbuild.sagemaker import resources, scaling, storage
from tritonbuild.sagemaker.aws import Aws, or_none
from tritonbuild.sagemaker.resources import Serving

EARLIER_TAG = "tritonbuild:earlier"


def record_earlier(aws: Aws, endpoint: str, config: str, earlier: str) -> None:
    arn = aws.sagemaker.describe_endpoint_config(EndpointConfigName=config)["EndpointConfigArn"]
    if resources.is_managed(aws, arn, endpoint):
        aws.sagemaker.add_tags(ResourceArn=arn, Tags=[{"Key": EARLIER_TAG, "Value": earlier}])


def roll_back(aws: Aws, now: Serving) -> None:
    name, current = now.endpoint["EndpointName"], now.endpoint["EndpointConfigName"]
    tags = resources.tags_of(aws, now.config["EndpointConfigArn"]) if now.config else {}
    if tags.get(resources.OWNER_TAG) != name:
        raise DeployError(
            f"The endpoint '{name}' was not rolled back, because tritonbuild did not deploy its current config "
            f"'{current}'. Choose another config in the SageMaker console."
        )
    record = storage.read_earlier(aws, now.data_url) if now.is_multi_model else None
    wanted = record.config if record else tags.get(EARLIER_TAG)
    if wanted is None:
        raise DeployError(
            f"The endpoint '{name}' has no earlier version to roll back to. Deploy the version that you want."
        )
    if wanted != current:
        _switch(aws, now, wanted)
        record_earlier(aws, name, wanted, current)
    if record:
        left = storage.Earlier(current, storage.read_index(aws, now.data_url), record.kms_key)
        storage.write_index(aws, now.data_url, record.index, record.kms_key)
        storage.write_earlier(aws, now.data_url, left)


def _switch(aws: Aws, now: Serving, wanted: str) -> None:
    name = now.endpoint["EndpointName"]
    config = or_none(aws.sagemaker.describe_endpoint_config, EndpointConfigName=wanted)
    if config is None:
        raise DeployError(
            f"The endpoint '{name}' was not rolled back, because its earlier config '{wanted}' has been deleted. "
            "Deploy the version that you want."
        )
    variant, new = now.config["ProductionVariants"][0], config["ProductionVariants"]
    scaled = scaling.current(aws, name)
    counts = [each["DesiredInstanceCount"] for each in resources.instance_counts(now.endpoint)]
    # An endpoint that was scaled, automatically or by hand, keeps its instances.
    is_scaled = scaled is not None or counts not in ([], [variant["InitialInstanceCount"]])
    retain = is_scaled and [each["VariantName"] for each in new] == [variant["VariantName"]]
    # SageMaker cannot change the instance type while autoscaling is on.
    paused = scaled if variant["InstanceType"] != new[0].get("InstanceType") else None
    if paused:
        scaling.remove(aws, name)
    try:
        call = aws.sagemaker.update_endpoint
        resources.request_switch(aws, call, name, wanted, RetainAllVariantProperties=retain)
        after = resources.wait_until_stable(aws, name) or {}
    finally:
        if paused:
            scaling.apply(aws, name, paused)
    if not resources.serves(after, wanted):
        raise DeployError(
            f"The endpoint '{name}' could not be rolled back to the config '{wanted}'. Its status is "
            f"{after.get('EndpointStatus')}. SageMaker reports: {after.get('FailureReason') or 'no reason.'}"
        )
