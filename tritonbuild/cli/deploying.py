"""The options and help of the `package`, `deploy`, `register`, `rollback` and `delete` commands."""

from json import dumps
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tritonbuild.cli import deployments, to_kubernetes, to_sagemaker
from tritonbuild.cli.output import Json, Verbose, print_json, progress

_PLATFORMS = {"kubernetes": to_kubernetes, "sagemaker": to_sagemaker}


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
        "value is an ARN on SageMaker. Repeatable.",
    ),
]
To = Annotated[Literal["sagemaker", "kubernetes"], typer.Option(help="The platform.")]
Deployed = Annotated[
    str,
    typer.Argument(
        metavar="NAME", help="The name of the endpoint or deployment, or of its table in tritonbuild.toml."
    ),
]
Namespace = Annotated[
    str | None,
    _option("NAME", "Kubernetes: the namespace. By default, the one of the context.", "--namespace", "-n"),
]
Kubeconfig = Annotated[
    str | None, _option("PATH", "Kubernetes: the kubeconfig. By default, KUBECONFIG or ~/.kube/config.")
]
Context = Annotated[str | None, _option("NAME", "Kubernetes: the context. By default, the current one.")]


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
    ctx: typer.Context,
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="SOURCE",
            help="A model repository, or a deployment in tritonbuild.toml. SageMaker also takes a model.tar.gz or "
            "the s3:// URL of one and, with --server djl, a Hugging Face model id, an S3 prefix or a folder. By "
            "default, the project's only deployment.",
        ),
    ] = None,
    to: To = "sagemaker",
    name: Name = None,
    also: Also = None,
    image: Annotated[
        str | None,
        _option(
            "IMAGE|RELEASE",
            "On SageMaker, the container image or a Triton release such as 25.09, which by default follows the "
            "model's target. On Kubernetes, the image from `tritonbuild containerize`, which is required.",
        ),
    ] = None,
    setenv: Variables = None,
    startup_timeout: Annotated[
        int | None,
        _option(
            "SECONDS",
            "How long the container may take to become healthy. It is from 60 to 3600 on SageMaker, and 600 by "
            "default on Kubernetes.",
        ),
    ] = None,
    replay: Annotated[
        bool, typer.Option(help="Send the build's examples to the new version and check the outputs.")
    ] = True,
    dry_run: Annotated[
        bool,
        typer.Option(
            "--dry-run",
            help="Print SageMaker's plan or Kubernetes' manifests, without creating or changing anything.",
        ),
    ] = False,
    role: Annotated[
        str | None,
        _option("ROLE", "The name or ARN of the IAM role that the endpoint runs as. SageMaker requires it."),
    ] = None,
    instance_type: Annotated[
        str | None, _option("TYPE", "The instance type, such as ml.g5.xlarge. SageMaker requires it.")
    ] = None,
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
    region: Region = None,
    profile: Profile = None,
    bucket: Bucket = None,
    prefix: Prefix = None,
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
    wait: Annotated[
        bool,
        typer.Option(
            help="Wait until the endpoint is in service. With --no-wait, its outputs are not checked, and the "
            "previous version is neither restored nor removed."
        ),
    ] = True,
    deployment_name: Annotated[
        str | None,
        _option("NAME", "Kubernetes: the deployment to create or update. The default is tritonbuild-MODEL."),
    ] = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    replicas: Annotated[
        int | None,
        _option(
            "N",
            "Kubernetes: the number of pods, or the autoscaler's minimum. By default, the current number or 1.",
        ),
    ] = None,
    max_replicas: Annotated[
        int | None, _option("N", "Kubernetes: add an autoscaler with this maximum.")
    ] = None,
    queue_ms: Annotated[
        int | None,
        _option("MS", "Kubernetes: the autoscaler's target for the time in the queue. The default is 50."),
    ] = None,
    disruption_budget: Annotated[
        bool,
        typer.Option(
            "--disruption-budget", help="Kubernetes: let node maintenance evict only one pod at a time."
        ),
    ] = False,
    cpu: Annotated[
        str | None,
        _option("CORES", "Kubernetes: the CPU request, such as 2 or 500m. By default, it is estimated."),
    ] = None,
    memory: Annotated[
        str | None,
        _option(
            "SIZE",
            "Kubernetes: the memory request and limit, such as 4Gi. By default, the request is estimated.",
        ),
    ] = None,
    gpus: Annotated[
        int | None,
        _option("N", "Kubernetes: the GPUs for each pod. By default, as many as the models require."),
    ] = None,
    shm_size: Annotated[
        str | None, _option("SIZE", "Kubernetes: the limit for /dev/shm, such as 2Gi.")
    ] = None,
    node_selector: Annotated[
        list[str] | None, _option("LABEL=VALUE", "Kubernetes: run only on nodes with this label. Repeatable.")
    ] = None,
    arg: Annotated[
        list[str] | None,
        _option(
            "FLAG", "Kubernetes: pass an argument to tritonserver, as in --arg=--log-verbose=1. Repeatable."
        ),
    ] = None,
    signing_secret: Annotated[
        str | None,
        _option(
            "NAME",
            "Kubernetes: the Secret with the entry signing.key. By default, one is created from your key.",
        ),
    ] = None,
    api_key_secret: Annotated[
        str | None,
        _option(
            "NAME",
            "Kubernetes: the Secret with the entry api-key. By default, a gateway gets the key in "
            "TRITONBUILD_API_KEY, the previous version's key, or a random one.",
        ),
    ] = None,
    no_auth: Annotated[bool, typer.Option("--no-auth", help="Kubernetes: serve without an API key.")] = False,
    env_secrets: Annotated[
        list[str] | None,
        _option(
            "NAME", "Kubernetes: set environment variables from this Secret. Repeatable.", "--env-secret"
        ),
    ] = None,
    pull_secrets: Annotated[
        list[str] | None,
        _option(
            "NAME", "Kubernetes: a Secret with credentials for the registry. Repeatable.", "--pull-secret"
        ),
    ] = None,
    kserve: Annotated[
        bool,
        typer.Option("--kserve", help="Kubernetes: with --dry-run, print an InferenceService for KServe."),
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Deploy a model to a SageMaker endpoint or to Kubernetes.

    If an update fails to start or returns wrong outputs, the previous version stays in service. The options up to
    --dry-run apply to both platforms, those from --role to --wait to SageMaker, and the rest as they are marked.

    \b
    Examples:
      tritonbuild deploy models --role MyRole --instance-type ml.g5.xlarge --dry-run
      tritonbuild deploy models --role MyRole --instance-type ml.g5.xlarge
      tritonbuild deploy models --to kubernetes --image registry.example.com/ranker:1
      tritonbuild deploy production
    """
    given = deployments.for_deploy(ctx)
    _PLATFORMS[given["to"]].deploy(given)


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
            **to_sagemaker.settings(context.params),
        )
    print(dumps({"arn": arn}) if json else arn)


def rollback(
    ctx: typer.Context,
    endpoint_name: Deployed,
    to: To = "sagemaker",
    region: Region = None,
    profile: Profile = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    verbose: Verbose = False,
) -> None:
    """Go back to the previous version of a SageMaker endpoint or a Kubernetes deployment.

    This waits until the previous version is serving.

    \b
    Examples:
      tritonbuild rollback tritonbuild-ranker
      tritonbuild rollback ranker --to kubernetes --namespace search
    """
    given = deployments.for_existing(ctx)
    with progress():
        _PLATFORMS[given["to"]].find(given).rollback()
    print(f"{given['endpoint_name']} is serving its previous version")


def delete(
    ctx: typer.Context,
    endpoint_name: Deployed,
    to: To = "sagemaker",
    region: Region = None,
    profile: Profile = None,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    verbose: Verbose = False,
) -> None:
    """Delete a SageMaker endpoint or a Kubernetes deployment that tritonbuild created.

    On SageMaker, this also deletes the endpoint configs, models, autoscaling settings and archives that were
    created for it. The S3 bucket and any captured data are kept. On Kubernetes, it also deletes the Service,
    autoscaler, disruption budget and Secrets that were created for it.

    \b
    Examples:
      tritonbuild delete tritonbuild-ranker
      tritonbuild delete ranker --to kubernetes --namespace search
    """
    given = deployments.for_existing(ctx)
    with progress():
        _PLATFORMS[given["to"]].find(given).delete()
