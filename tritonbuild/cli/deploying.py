"""The `package`, `deploy`, `register` and `delete` commands."""

import re
from dataclasses import asdict
from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Source = Annotated[
    str, typer.Argument(metavar="DIR|ARCHIVE", help="A repository, a model.tar.gz or its s3:// URL.")
]
Name = Annotated[str | None, typer.Option("--name", "--model", "-m", help="The model to serve.")]
Also = Annotated[
    list[str] | None, typer.Option(help="A further model that its Python code calls. Repeatable.")
]
Image = Annotated[str | None, typer.Option(help="An image, or a release such as 25.09.")]
MultiModel = Annotated[bool, typer.Option("--multi-model", help="For a multi-model endpoint.")]
Region = Annotated[str | None, typer.Option(help="By default, your AWS configuration's.")]
Profile = Annotated[str | None, typer.Option(help="An AWS profile.")]
Bucket = Annotated[str | None, typer.Option(help="By default, sagemaker-REGION-ACCOUNT.")]
Prefix = Annotated[str | None, typer.Option(help="The folder in the bucket. By default, tritonbuild.")]
KmsKey = Annotated[str | None, typer.Option(help="Encrypts what goes to S3.")]
Tags = Annotated[list[str] | None, typer.Option("--tag", metavar="KEY=VALUE", help="Repeatable.")]
Variables = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="For the container. Repeatable.")
]


def package(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The model repository.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .tar.gz file, or a folder.")] = Path("."),  # noqa: PTH201
    name: Name = None,
    also: Also = None,
    multi_model: MultiModel = False,
    image: Image = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Write model.tar.gz for SageMaker, and print the variables that its container needs."""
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
            help="A repository, a model.tar.gz or its URL. For DJL, a Hub id, an S3 prefix or a folder."
        ),
    ],
    role: Annotated[str, typer.Option(help="The name or ARN of the role that the endpoint runs as.")],
    instance_type: Annotated[str, typer.Option(help="Such as ml.g5.xlarge.")],
    endpoint_name: Annotated[str | None, typer.Option(help="By default, tritonbuild-MODEL.")] = None,
    server: Annotated[Literal["triton", "djl"], typer.Option(help="What the endpoint runs.")] = "triton",
    option: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="For DJL, an option such as data_type=fp16. Repeatable."),
    ] = None,
    name: Name = None,
    also: Also = None,
    region: Region = None,
    profile: Profile = None,
    bucket: Bucket = None,
    prefix: Prefix = None,
    image: Image = None,
    image_config: Annotated[
        str | None, typer.Option(metavar="JSON", help="ImageConfig, for a private registry.")
    ] = None,
    inference_ami: Annotated[
        str | None, typer.Option(help="By default, the one that the image needs.")
    ] = None,
    instance_count: Annotated[int, typer.Option(min=1)] = 1,
    volume_size: Annotated[int | None, typer.Option(help="In GB.")] = None,
    download_timeout: Annotated[int | None, typer.Option(help="In seconds.")] = None,
    startup_timeout: Annotated[int | None, typer.Option(help="In seconds.")] = None,
    subnets: Annotated[list[str] | None, typer.Option("--subnet", help="Repeatable.")] = None,
    security_groups: Annotated[list[str] | None, typer.Option("--security-group", help="Repeatable.")] = None,
    network_isolation: Annotated[bool, typer.Option("--network-isolation")] = False,
    kms_key: KmsKey = None,
    volume_kms_key: Annotated[str | None, typer.Option(help="Encrypts the instances' volumes.")] = None,
    tags: Tags = None,
    setenv: Variables = None,
    data_capture: Annotated[
        int | None, typer.Option(metavar="PERCENT", help="Keep this share of calls in S3.")
    ] = None,
    autoscaling: Annotated[
        str | None, typer.Option(metavar="MIN,MAX,TARGET", help="Instances, and the load for each.")
    ] = None,
    asynchronous: Annotated[bool, typer.Option("--async", help="An asynchronous endpoint.")] = False,
    multi_model: MultiModel = False,
    replay: Annotated[bool, typer.Option(help="Compare its answers to the build's examples.")] = True,
    wait: Annotated[bool, typer.Option(help="Wait until it is in service.")] = True,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the plan, and make nothing.")] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Put a model on a SageMaker endpoint, or update the endpoint."""
    if option and server != "djl":
        raise typer.BadParameter("these are for --server djl", param_hint="--option")
    if not wait and (autoscaling or multi_model):
        raise typer.BadParameter(
            "--autoscaling and --multi-model act once the endpoint is in service", param_hint="--no-wait"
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
            print(f"{check.name}: {check}")


def register(
    context: typer.Context,
    source: Source,
    group: Annotated[str, typer.Option(help="The model package group.")],
    instance_types: Annotated[list[str] | None, typer.Option("--instance-type", help="Repeatable.")] = None,
    approval: Literal["PendingManualApproval", "Approved", "Rejected"] = "PendingManualApproval",
    description: str | None = None,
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
    """Add a model to SageMaker's model registry."""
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
    endpoint_name: Annotated[str, typer.Argument(metavar="ENDPOINT")],
    region: Region = None,
    profile: Profile = None,
    verbose: Verbose = False,
) -> None:
    """Remove a SageMaker endpoint and all that `deploy` made for it."""
    with progress():
        from tritonbuild import sagemaker

        sagemaker.Endpoint(endpoint_name, _open_session(region, profile)).delete()


def _settings(context: typer.Context) -> dict[str, Any]:
    """A command's options that are settings of the API under the same names, and its AWS session."""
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
        return require("boto3", "sagemaker").Session(region_name=region, profile_name=profile)


def _djl_value(name: str, text: str) -> Any:
    if name == "dependencies":
        return text.split(",")
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    return int(text) if re.fullmatch(r"-?\d+", text) and not name.startswith("option.") else text


def _parse_autoscaling(text: str) -> tuple[int, int, float]:
    try:
        least, most, target = text.split(",")
        return int(least), int(most), float(target)
    except ValueError:
        raise typer.BadParameter(
            f"expected MIN,MAX,TARGET, got '{text}'", param_hint="--autoscaling"
        ) from None
