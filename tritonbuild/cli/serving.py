"""The `serve` command."""

import contextlib
import signal
import tempfile
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import tritonbuild as tb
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
from tritonbuild.cli.inspecting import describe_model
from tritonbuild.cli.output import Json, Verbose, print_json, progress, stderr

Port = Annotated[int, typer.Option(min=0, max=65535, show_default=False, help="By default, a free one.")]


def serve(
    what: Annotated[
        str, typer.Argument(metavar="DIR|SOURCE", help="A repository, or a source to build first.")
    ],
    name: Annotated[str | None, typer.Option(help="Serve only this model. For a source, its name.")] = None,
    runtime: Annotated[
        Literal["auto", "embedded", "container"], typer.Option(help="Where Triton runs.")
    ] = "auto",
    image: Annotated[str | None, typer.Option(help="A container image, or a release such as 25.09.")] = None,
    sagemaker: Annotated[bool, typer.Option("--sagemaker", help="Rehearse a SageMaker endpoint.")] = False,
    multi_model: Annotated[
        bool, typer.Option("--multi-model", help="Rehearse a multi-model endpoint.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Leave it running in a container.")] = False,
    watch: Annotated[bool, typer.Option("--watch", help="Load models as they are rebuilt.")] = False,
    device: Annotated[
        str, typer.Option(help="auto, gpu, GPU ids such as 0,1, or cpu to override the configs.")
    ] = "auto",
    http_port: Annotated[
        int,
        typer.Option(
            "--http-port", "--port", min=0, max=65535, show_default=False, help="By default, a free one."
        ),
    ] = 0,
    grpc_port: Port = 0,
    metrics_port: Port = 0,
    setenv: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="An environment variable for the server. Repeatable."),
    ] = None,
    arg: Annotated[
        list[str] | None, typer.Option(help="A tritonserver flag, as in --arg=--log-verbose=1.")
    ] = None,
    timeout: Annotated[float, typer.Option(min=0, help="The seconds that loading may take.")] = 600,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="DIR", help="Keep what is built here.")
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
    """Serve a repository with Triton until Ctrl-C."""
    building: dict[str, Any] = {
        "dynamic": parse_dynamic(dynamic),
        "env": parse_env(env),
        "files": files,
        "task": task,
        "engine": engine,
        "format": format,
        "precision": precision,
        "instances": instances,
        "max_batch_size": max_batch_size,
    }
    is_repository = what.endswith(".tar.gz") or (Path(what).is_dir() and not _is_a_model(Path(what)))
    given = [value for value in building.values() if value not in (None, {}, [], "fp32")]
    if is_repository and (given or output or examples):
        raise typer.BadParameter(f"{what} is already a repository, so build options do not apply")
    if (detach or watch) and not is_repository and output is None:
        raise typer.BadParameter("--detach and --watch need a repository that stays, so give --output")
    devices = parse_device(device)
    variables = split_pairs(setenv, "=", "--setenv")
    for number in (signal.SIGINT, signal.SIGTERM):  # A shell starts a background job with SIGINT ignored.
        signal.signal(number, signal.default_int_handler)
    with contextlib.ExitStack() as stack:
        with progress():
            repository: str | tb.Repository = what
            if not is_repository:
                from tritonbuild.cli.values import read_examples

                name = name or "model"
                path = output or Path(stack.enter_context(tempfile.TemporaryDirectory()), "models")
                repository = tb.build(
                    what, path, name=name, examples=read_examples(examples or []), **building
                )
                stderr(describe_model(repository, name))
            server = tb.serve(
                repository,
                models=[name] if name else None,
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
            )
        if detach:
            announce(server, json)
            return
        stack.enter_context(server)
        with contextlib.suppress(KeyboardInterrupt):
            announce(server, json)
            stderr("Press Ctrl-C to stop.")
            with progress(spinner=False):
                server.wait()
        if verbose:
            stderr(server.logs())


def _is_a_model(folder: Path) -> bool:
    return any((folder / name).is_file() for name in ("saved_model.pb", "config.json", "modules.json"))


def announce(server: "tb.Server", json: bool) -> None:
    facts = {
        "url": server.url,
        "grpc_url": server.grpc_url,
        "metrics_url": server.metrics_url,
        "id": server.id,
    }
    if json:
        print_json({**facts, "models": server.models})
    else:
        rows = zip(
            ("HTTP", "gRPC", "metrics", "id", "models"),
            (*facts.values(), ", ".join(server.models)),
            strict=True,
        )
        print("\n".join(f"{label:<8} {value}" for label, value in rows if value), flush=True)
