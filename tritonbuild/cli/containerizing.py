"""The `containerize` command."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import tritonbuild as tb
from tritonbuild.cli.output import Json, Verbose, print_json, progress, stderr, with_flags


def containerize(
    directory: Annotated[Path, typer.Argument(metavar="DIR", help="The model repository.")],
    tag: Annotated[
        str | None,
        typer.Option(
            "--tag", "-t", metavar="TAG", help="The name for the image. Required without --context."
        ),
    ] = None,
    models: Annotated[
        list[str] | None,
        typer.Option(
            "--name",
            "--model",
            "-m",
            metavar="NAME",
            help="Include only this model and the models that it calls. Repeatable. By default, all.",
        ),
    ] = None,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="IMAGE|RELEASE",
            help="The image to build on, or a Triton release such as 25.09. By default, NVIDIA's image for the "
            "models' target, or the official slim Python image with --slim.",
        ),
    ] = None,
    slim: Annotated[
        bool,
        typer.Option("--slim", help="Build a small CPU image, with the embedded Triton and the gateway."),
    ] = False,
    gateway: Annotated[
        bool | None,
        typer.Option(
            "--gateway/--no-gateway",
            help="Put the gateway in front of Triton. By default, only a slim image has it.",
            show_default=False,
        ),
    ] = None,
    push: Annotated[
        bool, typer.Option("--push", help="Push the image after it has passed the replay.")
    ] = False,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="RTOL", min=0, help="The relative tolerance for the replayed outputs."),
    ] = None,
    context: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="Only write the Dockerfile and its files to this folder. This needs no Docker.",
        ),
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build a container image that holds the models.

    The image is started, and the models' examples are replayed in it. It is tagged only if they pass.

    \b
    Examples:
      tritonbuild containerize models -t ranker:1.0
      tritonbuild containerize models -t registry.example.com/ranker:1.0 --slim --push
      tritonbuild containerize models --context build
    """
    if context is not None:
        if push or tolerance is not None:
            raise typer.BadParameter("--context builds no image, so remove --push and --tolerance.")
        from tritonbuild.deploy.containers.api import write_context

        with progress():
            write_context(directory, context, models=models, base=base, slim=slim, gateway=gateway)
        if json:
            print_json({"context": str(context.absolute())})
            return
        print(context)
        stderr(
            f"To build the image, run: {shlex.join(['docker', 'build', '-t', tag or 'TAG', str(context)])}"
        )
        return
    if tag is None:
        raise typer.BadParameter("Pass --tag to name the image, or --context to only write its files.")
    from tritonbuild.host.files import human_size

    allowed = None if tolerance is None else tb.Tolerance(rtol=tolerance)
    with progress():
        image = tb.containerize(
            directory, tag, models=models, base=base, slim=slim, gateway=gateway, push=push, tolerance=allowed
        )
    if json:
        print_json(asdict(image))
        return
    print(f"{'Pushed' if push else 'Built'} {image.tag} ({human_size(image.size)})")
    for check in image.checks:
        print(f"  {check.name}: {with_flags(check)}")
