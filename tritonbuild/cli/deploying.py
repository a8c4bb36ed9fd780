"""The `package`, `deploy`, `register` and `delete` commands."""

import re
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import Json, Verbose, print_json, progress, with_flags
from tritonbuild.errors import DeployError


def _option(metavar: str, text: str, *names: str, min: int | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=text, min=min)


Name = Annotated[
    str | None,
    _option("NAME", "The model to serve, if the repository has several.", "--name", "--model", "-m"),
]
Also = Annotated[
    list[str] | None,
    _option("NAME", "Include another model, such as one that hand-written Python code calls. Repeatable."),
]
Image = Annotated[
    str | None,
    _option(
        "IMAGE|RELEASE",
        "The container image, or a Triton release such as 25.09. By default, it follows the model's target.",
    ),
]
MultiModel = Annotated[
    bool, typer.Option("--multi-model", help="Use a multi-model endpoint, with one archive for each model.")
]
Region = Annotated[
    str | None, _option("REGION", "The AWS region. By default, the one in your AWS configuration.")
]
Profile = Annotated[str | None, _option("PROFILE", "The AWS profile to take credentials from.")]
Bucket = Annotated[
    str | None,
    _option(
        "BUCKET", "The S3 bucket to upload to. By default, sagemaker-REGION-ACCOUNT, created if necessary."
    ),
]
Prefix = Annotated[
    str | None, _option("PREFIX", "The key prefix in the S3 bucket. The default is tritonbuild.")
]
KmsKey = Annotated[str | None, _option("KEY", "The KMS key that encrypts the data written to S3.")]
Tags = Annotated[
    list[str] | None,
    _option("KEY=VALUE", "Add a tag to the AWS resources that are created. Repeatable.", "--tag"),
]
Variables = Annotated[
    list[str] | None,
    _option(
        "NAME=VALUE",
        "Set an environment variable in the container. A name that suggests a secret is rejected, unless its "
        "value is an ARN. Repeatable.",
    ),
]


def package(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The model repository.")],
    output: Annotated[
        Path, _option("PATH", "The .tar.gz file to write, or the folder to write it in.", "--output", "-o")
    ] = Path("."),  # noqa: PTH201
    name: Name = None,
    also: Also = None,
    multi_model: MultiModel = False,
    image: Image = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Package a model as model.tar.gz for SageMaker.

    This prints the archive's path and the environment variables that the container needs. It does not call AWS.

    \b
    Examples:
      tritonbuild package models -m ranker -o ranker.tar.gz
    """
    with progress():
        from tritonbuild import sagemaker

        made = sagemaker.package(
            directory, output, name=name, also=also or (), multi_model=multi_model, image=image
        )
    if json:
        archives = {model: str(path) for model, path in made.archives.items()}
        print_json({"archives": archives, "environment": made.environment})
    else:
        print(
            *made.archives.values(), *(f"{key}={value}" for key, value in made.environment.items()), sep="\n"
        )


def deploy(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="A model repository, a model.tar.gz, or the s3:// URL of one. With --server djl, a Hugging Face "
            "model id, an S3 prefix or a folder.",
        ),
    ],
    role: Annotated[str, _option("ROLE", "The name or ARN of the IAM role that the endpoint runs as.")],
    instance_type: Annotated[str, _option("TYPE", "The SageMaker instance type, such as ml.g5.xlarge.")],
    endpoint_name: Annotated[
        str | None, _option("NAME", "The endpoint to create or update. The default is tritonbuild-MODEL.")
    ] = None,
    server: Annotated[
        Literal["triton", "djl"],
        typer.Option(help="The model server that the endpoint runs: Triton or DJL Serving."),
    ] = "triton",
    option: Annotated[
        list[str] | None,
        _option("NAME=VALUE", "With --server djl, set a DJL option, such as data_type=fp16. Repeatable."),
    ] = None,
    name: Name = None,
    also: Also = None,
    region: Region = None,
    profile: Profile = None,
    bucket: Bucket = None,
    prefix: Prefix = None,
    image: Image = None,
    image_config: Annotated[
        str | None, _option("JSON", "SageMaker's ImageConfig, for an image in a private registry.")
    ] = None,
    inference_ami: Annotated[
        str | None,
        _option(
            "VERSION",
            "SageMaker's InferenceAmiVersion. By default, the one that the image's CUDA version needs.",
        ),
    ] = None,
    instance_count: Annotated[int, _option("N", "The number of instances.", min=1)] = 1,
    volume_size: Annotated[int | None, _option("GB", "The size of each instance's storage volume.")] = None,
    download_timeout: Annotated[
        int | None, _option("SECONDS", "How long SageMaker may take to download the model, from 60 to 3600.")
    ] = None,
    startup_timeout: Annotated[
        int | None, _option("SECONDS", "How long the container may take to become healthy, from 60 to 3600.")
    ] = None,
    subnets: Annotated[
        list[str] | None, _option("ID", "A VPC subnet to run the endpoint in. Repeatable.", "--subnet")
    ] = None,
    security_groups: Annotated[
        list[str] | None,
        _option("ID", "A VPC security group for the endpoint. Repeatable.", "--security-group"),
    ] = None,
    network_isolation: Annotated[
        bool, typer.Option("--network-isolation", help="Block all network calls from the container.")
    ] = False,
    kms_key: KmsKey = None,
    volume_kms_key: Annotated[
        str | None, _option("KEY", "The KMS key that encrypts the instances' storage volumes.")
    ] = None,
    tags: Tags = None,
    setenv: Variables = None,
    data_capture: Annotated[
        int | None, _option("PERCENT", "Save this percentage of requests and responses to S3.")
    ] = None,
    autoscaling: Annotated[
        str | None,
        _option(
            "MIN,MAX,TARGET",
            "Scale between MIN and MAX instances. TARGET is the requests per minute for each instance or, with "
            "--async, the queued requests for each instance.",
        ),
    ] = None,
    asynchronous: Annotated[
        bool,
        typer.Option(
            "--async", help="Create an asynchronous endpoint, which accepts requests of up to 1 GB."
        ),
    ] = False,
    multi_model: MultiModel = False,
    replay: Annotated[
        bool, typer.Option(help="Send the build's examples to the endpoint and check the outputs.")
    ] = True,
    wait: Annotated[
        bool,
        typer.Option(
            help="Wait until the endpoint is in service. With --no-wait, its outputs are not checked, and the "
            "previous version is neither restored nor removed."
        ),
    ] = True,
    dry_run: Annotated[
        bool,
        typer.Option("--dry-run", help="Print the deployment plan without creating or changing anything."),
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Deploy a model to a new or existing SageMaker endpoint.

    If an update fails to start or returns wrong outputs, the endpoint goes back to its previous version.

    \b
    Examples:
      tritonbuild deploy models --role MyRole --instance-type ml.g5.xlarge --dry-run
      tritonbuild deploy models --role MyRole --instance-type ml.g5.xlarge
    """
    if option and server != "djl":
        raise typer.BadParameter("--option sets DJL options. Add --server djl, or remove --option.")
    if not wait and (autoscaling or multi_model):
        raise typer.BadParameter(
            f"{'--autoscaling' if autoscaling else '--multi-model'} can be applied only after the endpoint is in "
            "service. Remove --no-wait."
        )
    with progress():
        from tritonbuild import sagemaker
        from tritonbuild.client.reading import parse_json

        options = {**_settings(context), "wait": wait, "dry_run": dry_run}
        options.update(
            image_config=image_config and parse_json(image_config, "--image-config"),
            autoscaling=autoscaling and sagemaker.Autoscaling(*_parse_autoscaling(autoscaling)),
            multi_model=multi_model or None,
            replay=None if replay else False,
        )
        result: Any
        if server == "djl":
            from tritonbuild.djl import DJLModel

            own = {key: _djl_value(key, text) for key, text in split_pairs(option, "=", "--option").items()}
            model = DJLModel(source, **{"image_uri": options.pop("image", None), **own})
            result = model.deploy(**options)
        else:
            result = sagemaker.deploy(source, **options)
    if dry_run:
        print(dumps(asdict(result), default=str) if json else result)
    elif json:
        print_json(
            {"endpoint": result.name, "status": result.status, "checks": [asdict(c) for c in result.checks]}
        )
    else:
        print(f"{result.name} is {result.status}")
        for check in result.checks:
            print(f"{check.name}: {with_flags(check)}")


def register(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="DIR|ARCHIVE", help="A model repository, a model.tar.gz, or the s3:// URL of one."
        ),
    ],
    group: Annotated[str, _option("NAME", "The model package group. It is created if necessary.")],
    instance_types: Annotated[
        list[str] | None,
        _option("TYPE", "An instance type that the model may be deployed on. Repeatable.", "--instance-type"),
    ] = None,
    approval: Annotated[
        Literal["PendingManualApproval", "Approved", "Rejected"],
        typer.Option(help="The approval status of the new model package."),
    ] = "PendingManualApproval",
    description: Annotated[str | None, _option("TEXT", "A description of the new model package.")] = None,
    name: Name = None,
    also: Also = None,
    region: Region = None,
    profile: Profile = None,
    bucket: Bucket = None,
    prefix: Prefix = None,
    image: Image = None,
    kms_key: KmsKey = None,
    tags: Tags = None,
    setenv: Variables = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Add a model to SageMaker's model registry and print its ARN.

    \b
    Examples:
      tritonbuild register models --group rankers --instance-type ml.g5.xlarge
    """
    with progress():
        from tritonbuild import sagemaker

        arn = sagemaker.register(
            source,
            group=group,
            instance_types=instance_types or (),
            approval=approval,
            description=description,
            **_settings(context),
        )
    print(dumps({"arn": arn}) if json else arn)


def delete(
    endpoint_name: Annotated[str, typer.Argument(metavar="ENDPOINT", help="The name of the endpoint.")],
    region: Region = None,
    profile: Profile = None,
    verbose: Verbose = False,
) -> None:
    """Delete a SageMaker endpoint that tritonbuild deployed.

    This also deletes the endpoint configs, models, autoscaling settings and archives that were created for it.
    The S3 bucket and any captured data are kept.
    """
    with progress():
        from tritonbuild import sagemaker

        sagemaker.Endpoint(endpoint_name, _open_session(region, profile)).delete()


def _settings(context: typer.Context) -> dict[str, Any]:
    """Return the AWS session, and the command's options that have the same names in the Python API."""
    from tritonbuild.sagemaker.settings import SETTING_NAMES

    given = context.params
    return {
        **{name: given[name] for name in SETTING_NAMES if given.get(name) not in (None, ())},
        "session": _open_session(given["region"], given["profile"]),
        "tags": split_pairs(given["tags"], "=", "--tag"),
        "environment": split_pairs(given["setenv"], "=", "--setenv"),
    }


def _open_session(region: str | None, profile: str | None) -> Any:
    from tritonbuild.host.imports import require
    from tritonbuild.sagemaker.aws import translated

    with translated("start an AWS session"):
        session = require("boto3", "sagemaker").Session(region_name=region, profile_name=profile)
    if not session.region_name:
        raise DeployError(
            "No AWS region is set. Add --region, as in --region us-west-2, or set AWS_DEFAULT_REGION."
        )
    return session


def _djl_value(name: str, text: str) -> Any:
    if name == "dependencies":
        return text.split(",")
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"-?\d+", text) and not name.startswith("option.") else text


def _parse_autoscaling(text: str) -> tuple[int, int, float]:
    try:
        minimum, maximum, target = text.split(",")
        return int(minimum), int(maximum), float(target)
    except ValueError:
        raise typer.BadParameter(
            f"'{text}' is not MIN,MAX,TARGET. For example, use 1,4,600.", param_hint="--autoscaling"
        ) from None
