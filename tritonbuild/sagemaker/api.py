"""The public functions `deploy` and `register`."""

import contextlib
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, overload

from tritonbuild.client.invocations import CONTENT_TYPE
from tritonbuild.errors import DeployError
from tritonbuild.sagemaker import plan as planning
from tritonbuild.sagemaker import resources, storage
from tritonbuild.sagemaker.aws import Aws, DryRun, code_of, translated
from tritonbuild.sagemaker.content import Source, open_content, with_archives
from tritonbuild.sagemaker.endpoint import Endpoint, run_rollout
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
    """Deploy a model to a SageMaker endpoint and check its outputs there.

    This uploads the model archive under the hash of its content, creates a SageMaker model and an endpoint
    config, and creates or updates the endpoint. It then replays up to 64 of the examples stored by the build
    and compares the outputs with the source model's. If they differ, the earlier version is restored. If they
    cannot be compared, for example because you are not allowed to invoke the endpoint, the new version stays in
    service. The earlier version's model, config and archive are kept for `Endpoint.rollback`, and older ones are
    removed.

    Settings are not inherited from the previous deployment, except for autoscaling, so pass all of them each
    time. For every argument under "Keyword Args", None selects the default. Requires the `sagemaker` extra.

    Args:
        repo: A model repository, the path of a model.tar.gz, or the `s3://` URL of one. An archive in S3 is
            used in place and is never deleted. With `multi_model`, the URL is that of a folder of archives.
        role: The name or ARN of the IAM role that the endpoint runs as. The role must be able to read the
            archive and the image and to write logs. With `data_capture` or `asynchronous`, it must also be
            able to write under `prefix` in the bucket.
        instance_type: The SageMaker instance type, such as "ml.g5.xlarge".
        bucket: The name of the S3 bucket to upload to. The default is `sagemaker-REGION-ACCOUNT`, which is
            created if it does not exist and is verified to belong to your account.
        endpoint_name: The endpoint to create or update, with at most 63 letters, digits and hyphens. The
            default is `tritonbuild-MODEL`. An endpoint that tritonbuild did not create is updated only if you
            name it here. Required with `multi_model`.
        session: The `boto3.Session` that provides the credentials and the region. By default, a new session
            is created from your AWS configuration.
        wait: Whether to wait until the deployment is complete. If False, return as soon as SageMaker has
            accepted the request. Then call `Endpoint.wait` on the result to run the remaining steps, which
            are the replay, autoscaling, switching to a multi-model endpoint's new models, and the cleanup.
        dry_run: If True, return the `Plan` and create nothing. A dry run sends no requests to AWS and needs no
            credentials, unless it has to read `repo` from S3.

    Keyword Args:
        name (str): The model to serve. The default is the repository's main model or, with `multi_model`,
            every model that no other model calls.
        also (Sequence[str]): Additional models to package and load. List the models that handwritten Python
            code calls. The steps of a pipeline are included automatically.
        image (str): An image URI, or a Triton release such as "25.09". By default, the image is chosen from
            the region, the instance type and the models' target. Without a target, it is the newest release
            that is published in the region and is compatible with the models.
        image_config (Mapping[str, Any]): SageMaker's `ImageConfig`, for an image in a private registry.
            Requires `subnets` and `security_groups`.
        inference_ami (str): SageMaker's `InferenceAmiVersion`. By default, a GPU instance gets the one that
            the image's CUDA version needs, if that is known.
        prefix (str): The folder in the bucket for everything that tritonbuild and the endpoint write. The
            default is "tritonbuild".
        instance_count (int): The initial number of instances, from 1 to 10,000. The default is 1.
        volume_size (int): The size of each instance's storage volume in GB, from 1 to 512. By default,
            SageMaker chooses it.
        download_timeout (int): The time allowed for downloading the model, from 60 to 3600 seconds. By
            default, SageMaker chooses it.
        startup_timeout (int): The time allowed for the container to pass its health check, from 60 to 3600
            seconds. By default, SageMaker chooses it.
        subnets (Sequence[str]): The IDs of the VPC subnets to run in. Requires `security_groups`. By default,
            the endpoint does not run in your VPC.
        security_groups (Sequence[str]): The IDs of the VPC security groups. Requires `subnets`.
        network_isolation (bool): If True, the container has no network access. Cannot be combined with
            `asynchronous`. The default is False.
        kms_key (str): The KMS key that encrypts everything written to S3. By default, the bucket's own
            encryption applies.
        volume_kms_key (str): The KMS key that encrypts the instances' storage volumes.
        tags (Mapping[str, str]): Tags for the SageMaker model, the endpoint config and the endpoint.
        environment (Mapping[str, str]): Additional environment variables for the container. SageMaker allows
            100 variables, 1024 bytes for each name or value, and 32 KB in total. A variable that looks like a
            secret is rejected, because `DescribeModel` shows it. Pass the ARN of the secret instead.
        data_capture (int): The percentage of requests, from 0 to 100, whose inputs and outputs SageMaker
            stores in S3. Cannot be combined with `asynchronous` or `multi_model`. By default, nothing is
            captured.
        autoscaling (Autoscaling): The minimum and maximum number of instances, and the target load for each
            instance. By default, an existing endpoint keeps its autoscaling and a new one has none.
        asynchronous (bool): If True, create an asynchronous endpoint, which passes requests of up to 1 GB
            through S3 and can scale to 0 instances. An existing endpoint cannot be switched. The default is
            False, which creates a real-time endpoint.
        multi_model (bool): If True, add the models to a multi-model endpoint, replacing any models of the
            same names. Requires `endpoint_name`, and cannot be combined with `asynchronous`. An existing
            endpoint cannot be switched. Do not run two deployments to the same multi-model endpoint at the
            same time. The default is False.
        replay (bool): Whether to send the stored examples to the endpoint and compare the outputs. The
            default is True.
        tolerance (Tolerance | Mapping[str, Tolerance]): The tolerance for the replay, for all outputs or by
            output name. By default, floats may differ by 10 times the build's `rtol`, up to 1e-2, and by 1e-2
            on a GPU because of TF32. An `rtol` that is already larger is kept. Labels, IDs and text must be
            equal, except where the build found that they depend on rounding. An FP16 or INT8 model may have 3
            times the relative error that the build measured, and needs 85% of the measured label agreement.

    Returns:
        The `Endpoint`, whose `checks` contain the result of the replay. With `dry_run`, the `Plan`.

    Raises:
        DeployError: A setting is invalid, an AWS request failed, the endpoint did not start, or it returned
            wrong outputs. If the new version fails, the resources that this deployment created are removed
            and the earlier version stays in service. Wrong outputs can only be detected once the new version
            is in service, so it receives traffic until SageMaker has rolled it back.
        SignatureError: A signed model does not match its signature.

    Examples:
        >>> endpoint = sagemaker.deploy(repo, role="SageMakerRole", instance_type="ml.g4dn.xlarge")
        >>> endpoint.name, endpoint.status
        ('tritonbuild-model', 'InService')
        >>> [check.status for check in endpoint.checks]
        ['passed']
        >>> endpoint.client().predict(x).shape
        (3, 2)
        >>> endpoint.delete()
    """
    options.update(role=role, instance_type=instance_type, bucket=bucket, endpoint_name=endpoint_name)
    settings = read_settings(options)
    if not role:
        raise DeployError(
            f"The argument `role` must be the name or ARN of the IAM role for the endpoint, but it is {role!r}."
        )
    if not instance_type:
        raise DeployError(
            f"The argument `instance_type` must be an instance type such as ml.g5.xlarge, but it is {instance_type!r}."
        )
    aws = DryRun(session, role) if dry_run else open_session(session)
    with contextlib.ExitStack() as files:
        scratch = Path(files.enter_context(tempfile.TemporaryDirectory()))
        with translated("prepare the deployment"):
            content = open_content(repo, settings, aws, scratch)
            name = planning.name_endpoint(next(iter(content.bundle.names), ""), settings)
            earlier = existing_endpoint(aws, name, settings)
            image = planning.endpoint_image(content.bundle, settings, aws, earlier)
            content = with_archives(content, settings, image.uri, scratch)
            plan = planning.make_plan(content, settings, aws, name, image)
        if dry_run:
            return plan
        return run_rollout(
            Endpoint(name, aws), Rollout(aws, plan, content.bundle, settings, earlier), files, wait
        )


def existing_endpoint(aws: Aws, name: str, settings: Settings) -> Serving | None:
    """Return the endpoint that a deployment would update, if any. Raises `DeployError` if it cannot be updated."""
    earlier = None if aws.is_dry_run else resources.serving(aws, name)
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
    """Add a model to the SageMaker Model Registry as the next version in a model package group.

    This uploads the archive and registers it with its image and environment variables. It does not create an
    endpoint. For every argument under "Keyword Args", None selects the default. Requires the `sagemaker` extra.

    Args:
        repo: A model repository, the path of a model.tar.gz, or the `s3://` URL of one, which is used in place.
        group: The name of the model package group, with at most 63 letters, digits and hyphens. The group is
            created if it does not exist.
        instance_types: The instance types that the model may be deployed on. The first one determines the
            image. By default, none are listed and the GPU image is used, which also runs on a CPU instance.
        approval: The approval status of the new version, which is "PendingManualApproval", "Approved" or
            "Rejected".
        description: A description of the new version. By default, it has none.
        session: The `boto3.Session` that provides the credentials and the region. By default, a new session
            is created from your AWS configuration.

    Keyword Args:
        name (str): The model to serve. The default is the repository's main model.
        also (Sequence[str]): Additional models to package and load. List the models that handwritten Python
            code calls. The steps of a pipeline are included automatically.
        image (str): An image URI, or a Triton release such as "25.09". By default, the image is chosen from
            the region, the first instance type and the models' target.
        environment (Mapping[str, str]): Additional environment variables for the container, with the same
            limits as in `deploy`. A variable that looks like a secret is rejected. Pass its ARN instead.
        bucket (str): The name of the S3 bucket to upload to. The default is `sagemaker-REGION-ACCOUNT`, which
            is created if it does not exist and is verified to belong to your account.
        prefix (str): The folder in the bucket. The default is "tritonbuild". The archive is stored under
            `PREFIX/registry/`, and deleting an endpoint does not remove it.
        kms_key (str): The KMS key that encrypts the archive in S3. By default, the bucket's own encryption
            applies.
        tags (Mapping[str, str]): Tags for the model package group. They are applied only if this call creates
            the group.

    Returns:
        The ARN of the new model package version.

    Raises:
        DeployError: A setting is invalid, the model would not work in the image, or an AWS request failed.
        SignatureError: A signed model does not match its signature.

    Examples:
        >>> sagemaker.register(repo, group="rankers", instance_types=["ml.g4dn.xlarge"])
        'arn:aws:sagemaker:...:model-package/rankers/1'
    """
    check_resource_name("group", group)
    for name in options.keys() - _REGISTRY_SETTINGS:
        raise DeployError(
            f"'{name}' is not a setting for registering a model. "
            f"The available settings are: {', '.join(sorted(_REGISTRY_SETTINGS))}."
        )
    settings = read_settings({**options, "instance_type": instance_types[0] if instance_types else None})
    aws = open_session(session)
    with tempfile.TemporaryDirectory() as scratch, translated(f"register the model in the group '{group}'"):
        content = open_content(repo, settings, aws, Path(scratch))
        image = planning.endpoint_image(content.bundle, settings, aws)
        content = with_archives(content, settings, image.uri, Path(scratch))
        # Use a separate folder, because an endpoint's archives are deleted together with the endpoint.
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


def open_session(session: Any) -> Aws:
    aws = Aws(session)
    with translated("read the AWS credentials"):
        if aws.session.get_credentials() is None:
            raise DeployError(
                "No AWS credentials were found. Run `aws configure` to set them up, or set the environment "
                "variable AWS_PROFILE to a profile that has them."
            )
    return aws


def _ensure_group(aws: Aws, group: str, tags: list[dict[str, str]]) -> None:
    try:
        aws.sagemaker.describe_model_package_group(ModelPackageGroupName=group)
    except Exception as error:
        if not code_of(error).startswith("Validation"):
            raise
        aws.sagemaker.create_model_package_group(ModelPackageGroupName=group, Tags=tags)
