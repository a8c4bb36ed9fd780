"""Reads, sets and removes an endpoint's autoscaling through the Application Auto Scaling API."""

from typing import Any

from tritonbuild.sagemaker.aws import Aws, is_denied, or_none
from tritonbuild.sagemaker.resources import VARIANT
from tritonbuild.sagemaker.settings import Autoscaling

_SERVICE = "application-autoscaling"
_POLICY_FIELDS = (
    "PolicyName",
    "PolicyType",
    "TargetTrackingScalingPolicyConfiguration",
    "StepScalingPolicyConfiguration",
)

# The arguments of RegisterScalableTarget, and the arguments of PutScalingPolicy for each policy.
Scaling = tuple[dict[str, Any], list[dict[str, Any]]]


def wanted(endpoint: str, autoscaling: Autoscaling, asynchronous: bool) -> Scaling:
    metric: dict[str, Any] = {
        "PredefinedMetricSpecification": {"PredefinedMetricType": "SageMakerVariantInvocationsPerInstance"}
    }
    if asynchronous:
        backlog = {
            "Namespace": "AWS/SageMaker",
            "MetricName": "ApproximateBacklogSizePerInstance",
            "Dimensions": [{"Name": "EndpointName", "Value": endpoint}],
            "Statistic": "Average",
        }
        metric = {"CustomizedMetricSpecification": backlog}
    policy = {
        "PolicyName": "tritonbuild",
        "PolicyType": "TargetTrackingScaling",
        "TargetTrackingScalingPolicyConfiguration": {"TargetValue": float(autoscaling.target), **metric},
    }
    return {"MinCapacity": autoscaling.min, "MaxCapacity": autoscaling.max}, [policy]


def current(aws: Aws, endpoint: str) -> Scaling | None:
    """Return the endpoint's autoscaling, or None if it has none.

    A user who is not allowed to read it also gets None, because that user cannot have set it up.
    """
    client, target = aws.client(_SERVICE), _target(endpoint)
    try:
        found = client.describe_scalable_targets(
            ServiceNamespace="sagemaker", ResourceIds=[target["ResourceId"]]
        )
    except Exception as error:
        if not is_denied(error):
            raise
        return None
    if not found["ScalableTargets"]:
        return None
    policies = client.describe_scaling_policies(**target)["ScalingPolicies"]
    limits = {key: found["ScalableTargets"][0][key] for key in ("MinCapacity", "MaxCapacity")}
    return limits, [{key: policy[key] for key in _POLICY_FIELDS if key in policy} for policy in policies]


def apply(aws: Aws, endpoint: str, scaling: Scaling) -> None:
    aws.client(_SERVICE).register_scalable_target(**_target(endpoint), **scaling[0])
    for policy in scaling[1]:
        aws.client(_SERVICE).put_scaling_policy(**_target(endpoint), **policy)


def remove(aws: Aws, endpoint: str) -> None:
    """Deregister the scalable target, which also deletes its policies."""
    or_none(aws.client(_SERVICE).deregister_scalable_target, **_target(endpoint))


def _target(endpoint: str) -> dict[str, str]:
    return {
        "ServiceNamespace": "sagemaker",
        "ResourceId": f"endpoint/{endpoint}/variant/{VARIANT}",
        "ScalableDimension": "sagemaker:variant:DesiredInstanceCount",
    }
