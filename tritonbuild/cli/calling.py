"""The `predict` command."""

import contextlib
from pathlib import Path
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Parameters = Annotated[str | None, typer.Option(metavar="JSON", help="The request's parameters.")]


def predict(
    where: Annotated[
        str,
        typer.Argument(
            metavar="URL|DIR", help="A server, sagemaker://ENDPOINT, or a repository to serve for this call."
        ),
    ],
    input: Annotated[
        str,
        typer.Argument(
            help="A .json, .npy or .npz file, another file as bytes, JSON itself, or - for stdin."
        ),
    ],
    name: Annotated[str | None, typer.Option("--name", "--model", "-m", help="The model to call.")] = None,
    version: Annotated[int | None, typer.Option(min=1, help="By default, the latest.")] = None,
    parameters: Parameters = None,
    header: Annotated[
        list[str] | None, typer.Option("--header", "-H", metavar="NAME:VALUE", help="Repeatable.")
    ] = None,
    ca_cert: Annotated[Path | None, typer.Option(help="The certificate authority to trust, as PEM.")] = None,
    timeout: Annotated[float, typer.Option(min=0, help="In seconds.")] = 300,
    stream: Annotated[
        bool, typer.Option("--stream", help="Print a line for each piece of the answer.")
    ] = False,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write a .json, .npy or .npz file.")
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Call a model, and print its outputs by name as JSON."""
    if output is not None and (stream or output.suffix.lower() not in (".json", ".npy", ".npz")):
        raise typer.BadParameter(
            "expected a .json, .npy or .npz file, and no --stream", param_hint="--output"
        )
    from tritonbuild.cli.values import to_json, write_answer
    from tritonbuild.client.reading import read_input
    from tritonbuild.client.transport import is_url

    settings = parse_parameters(parameters)
    options: dict[str, Any] = {
        "version": version,
        "timeout": timeout,
        "headers": split_pairs(header, ":", "--header"),
    }
    value = read_input(input)
    inputs = value if isinstance(value, tuple) else (value,)
    with contextlib.ExitStack() as stack:
        if where.startswith("sagemaker://"):
            from tritonbuild.sagemaker import Endpoint

            client = Endpoint(where.removeprefix("sagemaker://")).client(name, timeout=timeout)
        elif is_url(where):
            client = tb.Client(where, name or "model", ca_cert=ca_cert, **options)
        else:
            with progress():
                server = stack.enter_context(tb.serve(where, models=[name] if name else None))
            client = server.client(name, **options)
        stack.enter_context(client)
        names = [spec.name for spec in client.signature.outputs]
        call = client.stream if stream else lambda *args, **kwargs: [client.predict(*args, **kwargs)]
        for answer in call(*inputs, parameters=settings):
            outputs = answer if len(names) > 1 else {names[0]: answer}
            if output is None:
                print_json(to_json(outputs))
            else:
                write_answer(output, outputs)


def parse_parameters(text: str | None) -> dict[str, Any]:
    from tritonbuild.client.reading import parse_json

    settings = parse_json(text or "{}", "--parameters")
    if not isinstance(settings, dict):
        raise typer.BadParameter("expected a JSON object", param_hint="--parameters")
    return settings
