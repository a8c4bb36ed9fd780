"""The `diff` command."""

import contextlib
import traceback
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.building import parse_device, split_pairs
from tritonbuild.cli.calling import CaCert, Parameters, parse_parameters
from tritonbuild.cli.output import Json, Verbose, is_verbose, print_json, progress, stderr, with_flags


def diff(
    old: Annotated[
        str,
        typer.Argument(
            metavar="OLD",
            help="What callers use now: a model repository, a server's URL, sagemaker://ENDPOINT, "
            "kubernetes://[NAMESPACE/]NAME, or a deployment in tritonbuild.toml.",
        ),
    ],
    new: Annotated[
        str, typer.Argument(metavar="NEW", help="What would replace it, in any of the same forms.")
    ],
    name: Annotated[
        str | None, typer.Option("--name", "--model", "-m", metavar="NAME", help="Compare only this model.")
    ] = None,
    inputs: Annotated[
        Path | None,
        typer.Option(
            "--input",
            "--inputs",
            "-i",
            metavar="PATH",
            help="The requests to send, in a file or folder as for `bench`. By default, the stored examples of both "
            "sides and probes that are derived from them.",
        ),
    ] = None,
    parameters: Parameters = None,
    rtol: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="NUMBER", help="The relative difference within which values are the same."
        ),
    ] = None,
    atol: Annotated[
        float | None,
        typer.Option(
            min=0, metavar="NUMBER", help="The absolute difference within which values are the same."
        ),
    ] = None,
    speed: Annotated[
        bool, typer.Option("--speed", help="Also measure both sides, in alternating runs.")
    ] = False,
    image: Annotated[
        str | None, typer.Option(metavar="IMAGE|RELEASE", help="Serve a repository in this container image.")
    ] = None,
    device: Annotated[
        str,
        typer.Option(metavar="DEVICE", help="Serve a repository on this device: auto, cpu, gpu, or GPU ids."),
    ] = "auto",
    header: Annotated[
        list[str] | None,
        typer.Option("--header", "-H", metavar="NAME:VALUE", help="Send this header to a URL. Repeatable."),
    ] = None,
    ca_cert: CaCert = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the result for a pull request.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Show how two repositories, servers or deployments differ.

    This compares each model's signature, config, source, size and answers. The exit status is 0 if nothing differs,
    1 if something does, and 2 if there is an error.

    \b
    Examples:
      tritonbuild diff released models --markdown
      tritonbuild diff http://127.0.0.1:8000 models -m churn --input customers.csv
      tritonbuild diff sagemaker://ranker models --speed
    """
    if json and markdown:
        raise typer.BadParameter("Choose either --json or --markdown.")
    options: dict[str, Any] = {
        "image": image,
        "device": parse_device(device),
        "ca_cert": ca_cert,
        "speed": speed,
    }
    options.update(headers=split_pairs(header, ":", "--header"))
    with _errors_as_status_2():
        with progress():
            options.update(parameters=parse_parameters(parameters), tolerance=tb.Tolerance(rtol, atol))
            result = tb.diff(old, new, name, inputs, **options)
        if json:
            print_json({"same": result.same, "breaking": result.breaking, **asdict(result)})
        else:
            print(result.markdown() if markdown else result)
    if not result.same:
        raise typer.Exit(1)


@contextlib.contextmanager
def _errors_as_status_2() -> Iterator[None]:
    """Status 1 means that something differs, so no error may end with it, not even an unexpected one."""
    try:
        yield
    except typer.BadParameter:
        raise
    except Exception as error:
        is_explained = isinstance(error, tb.TritonBuildError | OSError) and not is_verbose()
        stderr(f"error: {with_flags(error)}" if is_explained else traceback.format_exc())
        raise typer.Exit(2) from None
