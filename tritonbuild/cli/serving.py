"""The `serve` command."""

import contextlib
import signal
import tempfile
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import tritonbuild as tb
from tritonbuild.cli import project
from tritonbuild.cli.building import (
    Dynamic,
    Engine,
    Env,
    Examples,
    Files,
    Format,
    Instances,
    MaxBatchSize,
    Precision,
    Task,
    parse_device,
    parse_dynamic,
    parse_env,
    split_pairs,
)
from tritonbuild.cli.flags import was_given
from tritonbuild.cli.gateway import Host, Limit, NoAuth, parse_limits, port_option
from tritonbuild.cli.inspecting import describe_model
from tritonbuild.cli.output import Json, Verbose, print_json, progress, stderr


def serve(
    context: typer.Context,
    what: Annotated[
        str | None,
        typer.Argument(
            metavar="DIR|SOURCE",
            help="A model repository, a model to build first (anything that `build` accepts) or, with --sagemaker, "
            "a model.tar.gz. By default, the repository of tritonbuild.toml, which is brought up to date first.",
        ),
    ] = None,
    name: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Serve only this model and the models that it calls. Repeatable. For a source, the name to build it "
            "under.",
        ),
    ] = None,
    runtime: Annotated[
        Literal["auto", "embedded", "container"],
        typer.Option(
            help="Run Triton as a local process (embedded) or in Docker (container). auto uses the embedded "
            "runtime if it can serve the repository."
        ),
    ] = "auto",
    image: Annotated[
        str | None,
        typer.Option(
            metavar="IMAGE|RELEASE",
            help="Run in this container image, or in the stock image of a Triton release such as 25.09.",
        ),
    ] = None,
    sagemaker: Annotated[
        bool,
        typer.Option(
            "--sagemaker",
            help="Rehearse a SageMaker deployment: package the model and run it in Docker as an endpoint would.",
        ),
    ] = False,
    multi_model: Annotated[
        bool, typer.Option("--multi-model", help="Rehearse a multi-model endpoint. This implies --sagemaker.")
    ] = False,
    detach: Annotated[
        bool,
        typer.Option(
            "--detach", "-d", help="Start a container and leave it running. Stop it with `tritonbuild stop`."
        ),
    ] = False,
    watch: Annotated[
        bool, typer.Option("--watch", help="Reload models when they are rebuilt, edited or removed.")
    ] = False,
    device: Annotated[
        str,
        typer.Option(
            metavar="DEVICE",
            help="auto follows the models' configs, cpu runs every model on the CPU, gpu requires a GPU, and ids "
            "such as 0,1 select GPUs.",
        ),
    ] = "auto",
    http_port: Annotated[int, port_option("HTTP", "--http-port", "--port")] = 0,
    grpc_port: Annotated[int, port_option("gRPC")] = 0,
    metrics_port: Annotated[int, port_option("Prometheus metrics")] = 0,
    gateway: Annotated[
        bool,
        typer.Option("--gateway", help="Also start the gateway, with plain JSON routes and OpenAI's API."),
    ] = False,
    host: Host = "127.0.0.1",
    gateway_port: Annotated[int, port_option("gateway's")] = 0,
    no_auth: NoAuth = False,
    limits: Limit = None,
    setenv: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Set an environment variable for the server. Repeatable."),
    ] = None,
    arg: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FLAG", help="Pass a flag to tritonserver, as in --arg=--log-verbose=1. Repeatable."
        ),
    ] = None,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the models to load.")
    ] = 600,
    hang_timeout: Annotated[
        float,
        typer.Option(
            min=0,
            metavar="SECONDS",
            help="Restart Triton if a spec spends this long on one call or one chunk. 0 means no limit.",
        ),
    ] = 600,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="Build a source into this model repository. By default, a temporary folder is used.",
        ),
    ] = None,
    examples: Examples = None,
    dynamic: Dynamic = None,
    task: Task = None,
    engine: Engine = None,
    format: Format = None,
    precision: Precision = "fp32",
    env: Env = None,
    files: Files = None,
    instances: Instances = None,
    max_batch_size: MaxBatchSize = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Serve a model repository with Triton.

    The server runs until you press Ctrl-C. Triton accepts connections only from this machine, and --host opens
    the gateway to others. The options from --output to --max-batch-size apply only when a source is built first.

    \b
    Examples:
      tritonbuild serve models --port 8000
      tritonbuild serve hf:sentence-transformers/all-MiniLM-L6-v2
      tritonbuild serve models --gateway --gateway-port 8080
      tritonbuild serve models --image 25.09 --detach
    """
    building: dict[str, Any] = {
        "dynamic": parse_dynamic(dynamic),
        "env": parse_env(env),
        "files": files,
        "task": task,
        "engine": engine,
        "format": format,
        **({"precision": precision} if was_given(context, "precision") else {}),
        "instances": instances,
        "max_batch_size": max_batch_size,
    }
    options = {**building, "output": output, "examples": examples}
    if what is None:
        project.refuse_options(context, list(options))
    is_repository = what is None or what.endswith(".tar.gz") or _is_repository(Path(what))
    given = [
        f"--{key.replace('_', '-')}" for key, value in options.items() if value not in (None, {}, [], "fp32")
    ]
    if is_repository and given:
        raise typer.BadParameter(
            f"{what} is already a model repository, so nothing is built. Remove {', '.join(given)}, or rebuild "
            "the model with `tritonbuild build`."
        )
    if (detach or watch) and not is_repository and output is None:
        raise typer.BadParameter(
            f"{'--detach' if detach else '--watch'} needs a permanent model repository, but {what} would be built "
            "in a temporary folder. Add --output DIR."
        )
    names = list(dict.fromkeys(name or ()))
    if len(names) > 1 and not is_repository:
        raise typer.BadParameter(
            f"{what} is built as one model, but the names are {', '.join(names)}. Keep one of them.",
            param_hint="--name",
        )
    devices = parse_device(device)
    variables = split_pairs(setenv, "=", "--setenv")
    from tritonbuild.gateway.settings import optional_settings

    api_key: Literal[False] | None = False if no_auth else None
    optional_settings(gateway, host, gateway_port, api_key, parse_limits(limits))  # Fail before a long build.
    for number in (signal.SIGINT, signal.SIGTERM):  # A shell starts a background job with SIGINT ignored.
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        with progress():
            repository: str | Path | tb.Repository = (
                project.built_for_serving(names) if what is None else what
            )
            if not is_repository:
                from tritonbuild.project.examples import build_with_examples

                names = names or ["model"]
                path = output or Path(stack.enter_context(tempfile.TemporaryDirectory()), "models")
                build = partial(tb.build, what, path, name=names[0], **building)
                repository = build_with_examples(examples or [], build)
                stderr(describe_model(repository, names[0]))
            server = tb.serve(
                repository,
                models=names or None,
                runtime=runtime,
                image=image,
                sagemaker=sagemaker,
                multi_model=multi_model,
                detach=detach,
                watch=watch,
                device=devices,
                http_port=http_port,
                grpc_port=grpc_port,
                metrics_port=metrics_port,
                env=variables,
                args=arg or (),
                timeout=timeout,
                hang_timeout=hang_timeout,
                gateway=gateway,
                host=host,
                gateway_port=gateway_port,
                api_key=api_key,
                limits=parse_limits(limits),
            )
        if detach:
            announce(server, json)
            return
        stack.enter_context(server)
        with contextlib.suppress(KeyboardInterrupt):
            announce(server, json)
            docs = f"{server.gateway_url}/docs shows how to call each model. " if server.gateway_url else ""
            stderr(f"{docs}Press Ctrl-C to stop.")
            with progress(spinner=False):
                server.wait()
        if verbose:
            stderr(server.logs())


def _is_repository(path: Path) -> bool:
    from tritonbuild.repository.reader import SOURCE_MARKERS

    return path.is_dir() and not any((path / name).is_file() for name in SOURCE_MARKERS)


def announce(server: "tb.Server", json: bool) -> None:
    facts = {
        "url": server.url,
        "grpc_url": server.grpc_url,
        "metrics_url": server.metrics_url,
        "gateway_url": server.gateway_url,
        "id": server.id,
    }
    if json:
        print_json({**facts, "models": server.models})
    else:
        rows = zip(
            ("HTTP", "gRPC", "metrics", "gateway", "id", "models"),
            (*facts.values(), ", ".join(server.models)),
            strict=True,
        )
        print("\n".join(f"{label:<8} {value}" for label, value in rows if value), flush=True)
