"""`deploy` and `register`."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, overload

from tritonbuild.client.invocations import CONTENT_TYPE
from tritonbuild.errors import DeployError
from tritonbuild.sagemaker import plan as planning
from tritonbuild.sagemaker import resources, storage
from tritonbuild.sagemaker.aws import Aws, code_of, translated
from tritonbuild.sagemaker.content import Source, open_content, with_archives
from tritonbuild.sagemaker.endpoint import Endpoint, carry_out
from tritonbuild.sagemaker.plan import Plan
from tritonbuild.sagemaker.resources import Serving
from tritonbuild.sagemaker.rollout import Rollout, check_updatable
from tritonbuild.sagemaker.settings import Settings, check_resource_name, read_settings

_REGISTRY_SETTINGS = {"name", "also", "image", "environment", "bucket", "prefix", "kms_key", "tags"}


@overload
def deploy(
    repo: Source, *, role: str, instance_type: str, dry_run: Literal[False] = False, **options: Any
) -> Endpoint: ...
@overload
def deploy(
    repo: Source, *, role: str, instance_type: str, dry_run: Literal[True], **options: Any
) -> Plan: ...
def deploy(
    repo: Source,
    *,
    role: str,
    instance_type: str,
    bucket: str | None = None,
    endpoint_name: str | None = None,
    session: Any = None,
    wait: bool = True,
    dry_run: bool = False,
    **options: Any,
) -> Endpoint | Plan:
    """Put a model on a SageMaker endpoint, or update the endpoint, and check its answers there.

    Args:
        repo: A repository, a model.tar.gz, or the s3:// URL of one, which is used as it is.
        role: The name or ARN of the role that the endpoint runs as.
        instance_type: Such as "ml.g5.xlarge".
        bucket: By default sagemaker-REGION-ACCOUNT, which is made if need be.
        endpoint_name: By default tritonbuild-MODEL.
        session: A `boto3.Session`.
        wait: With False, return once SageMaker has begun. `Endpoint.wait` then does the rest.
        dry_run: Return the `Plan`, and make nothing.
        options: The further settings in docs/sagemaker.md, such as `instance_count`, `subnets` or `autoscaling`.

    Raises:
        DeployError: What this deployment made has been removed, and an earlier version is still serving.
    """
    options.update(role=role, instance_type=instance_type, bucket=bucket, endpoint_name=endpoint_name)
    settings = read_settings(options)
    if not role or not instance_type:
        raise DeployError("A deployment needs a role and an instance_type.")
    aws = signed_in(session, needed=not dry_run)
    with contextlib.ExitStack() as files:
        scratch = Path(files.enter_context(tempfile.TemporaryDirectory()))
        with translated("prepare the deployment"):
            content = open_content(repo, settings, aws, scratch)
            name = planning.name_endpoint(next(iter(content.bundle.names), ""), settings)
            earlier = present_endpoint(aws, name, settings)
            image = planning.endpoint_image(content.bundle, settings, aws, earlier)
            content = with_archives(content, settings, image.uri, scratch)
            plan = planning.make_plan(content, settings, aws, name, image, earlier)
        if dry_run:
            return plan
        return carry_out(
            Endpoint(name, aws), Rollout(aws, plan, content.bundle, settings, earlier), files, wait
        )


def present_endpoint(aws: Aws, name: str, settings: Settings) -> Serving | None:
    """The endpoint that a deployment would update. Refuses one that it may not."""
    earlier = resources.serving(aws, name) if aws.has_credentials else None
    if earlier is not None:
        check_updatable(aws, earlier, settings)
    return earlier


def register(
    repo: Source,
    *,
    group: str,
    instance_types: Sequence[str] = (),
    approval: Literal["PendingManualApproval", "Approved", "Rejected"] = "PendingManualApproval",
    description: str | None = None,
    session: Any = None,
    **options: Any,
) -> str:
    """Add a model to SageMaker's model registry as the next version of `group`, and return its ARN.

    Args:
        repo: As for `deploy`.
        group: The model package group, which is made if need be.
        instance_types: Those that it may be deployed on. The first decides the image.
        options: Those of `deploy` that are about the model: `name`, `also`, `image`, `environment`, `bucket`,
            `prefix`, `kms_key` and `tags`.
    """
    check_resource_name("group", group)
    for name in options.keys() - _REGISTRY_SETTINGS:
        raise DeployError(f"`register` has no setting '{name}'.")
    settings = read_settings({**options, "instance_type": instance_types[0] if instance_types else None})
    aws = signed_in(session, needed=True)
    with tempfile.TemporaryDirectory() as scratch, translated(f"register the model in {group}"):
        content = open_content(repo, settings, aws, Path(scratch))
        image = planning.endpoint_image(content.bundle, settings, aws)
        content = with_archives(content, settings, image.uri, Path(scratch))
        # Apart from the endpoints' archives, which go when their endpoints do.
        folder = f"{planning.home_url(settings, aws)}registry/"
        uploads = [planning.single_upload(file, folder) for file in content.archives.values()]
        url, digests = content.url or uploads[0].url, list(content.bundle.digests.values())
        container = planning.container_of(content, settings, image, url, digests)
        for item in uploads:
            if settings.bucket is None:
                storage.ensure_default_bucket(aws)
            storage.upload(aws, item, settings.kms_key)
        _ensure_group(aws, group, planning.tag_list(settings.tags))
        types = [CONTENT_TYPE, "application/json"]
        inference = {
            "Containers": [container],
            "SupportedContentTypes": types,
            "SupportedResponseMIMETypes": types,
        }
        if instance_types:
            inference["SupportedRealtimeInferenceInstanceTypes"] = list(instance_types)
        return aws.sagemaker.create_model_package(
            ModelPackageGroupName=group,
            InferenceSpecification=inference,
            ModelApprovalStatus=approval,
            **({"ModelPackageDescription": description} if description else {}),
        )["ModelPackageArn"]


def signed_in(session: Any, needed: bool) -> Aws:
    aws = Aws(session)
    with translated("read the AWS credentials"):
        if not aws.has_credentials and needed:
            raise DeployError("No AWS credentials were found. Run `aws configure`, or pass a boto3.Session.")
    return aws


def _ensure_group(aws: Aws, group: str, tags: list[dict[str, str]]) -> None:
    try:
        aws.sagemaker.describe_model_package_group(ModelPackageGroupName=group)
    except Exception as error:
        if not code_of(error).startswith("Validation"):
            raise
        aws.sagemaker.create_model_package_group(ModelPackageGroupName=group, Tags=tags)
