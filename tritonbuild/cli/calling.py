"""The `predict` command."""

import contextlib
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.building import split_pairs
from tritonbuild.cli.output import Json, Verbose, print_json, progress, stderr

Parameters = Annotated[
    str | None,
    typer.Option(
        metavar="JSON", help="""Request parameters as a JSON object, as in '{"max_new_tokens": 32}'."""
    ),
]
CaCert = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE",
        help="A PEM file with the certificate authority to trust for an https:// or grpcs:// URL.",
    ),
]


def predict(
    where: Annotated[
        str,
        typer.Argument(
            metavar="URL|DIR",
            help="A server's URL, sagemaker://ENDPOINT, or a model repository to serve for this one request.",
        ),
    ],
    input: Annotated[
        str,
        typer.Argument(
            metavar="INPUT",
            help="Inline JSON, a .json, .npy, .npz or .txt file, a table (.csv, .tsv or .parquet), any other file "
            "(sent as bytes), or - to read JSON from standard input.",
        ),
    ],
    name: Annotated[
        str | None,
        typer.Option(
            "--name",
            "--model",
            "-m",
            metavar="NAME",
            help="The model to call. By default, the only model, or the model named 'model'.",
        ),
    ] = None,
    version: Annotated[
        int | None,
        typer.Option(
            min=1,
            metavar="N",
            help="The model version to call. By default, the latest. This has no effect on a SageMaker endpoint.",
        ),
    ] = None,
    parameters: Parameters = None,
    header: Annotated[
        list[str] | None,
        typer.Option(
            "--header",
            "-H",
            metavar="NAME:VALUE",
            help="Send this header with the request. This has no effect on a SageMaker endpoint. Repeatable.",
        ),
    ] = None,
    ca_cert: CaCert = None,
    timeout: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="How long to wait for the response.")
    ] = 300,
    stream: Annotated[
        bool, typer.Option("--stream", help="Stream the response, and print one line of JSON for each chunk.")
    ] = False,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="Write the outputs to a .json, .npy, .npz, .csv, .tsv or .parquet file instead of printing them.",
        ),
    ] = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Send one request to a model and print its outputs as JSON.

    \b
    Examples:
      tritonbuild predict http://127.0.0.1:8000 input.json -m ranker
      tritonbuild predict models '[[1, 2, 3, 4]]' -o output.npz
      tritonbuild predict models customers.csv -o scores.csv
      tritonbuild predict models '"Text is quoted as a JSON string."'
    """
    if output is not None and stream:
        raise typer.BadParameter(
            "A stream cannot be written with --output. Remove --stream, or redirect standard output to a file."
        )
    from tritonbuild.cli.results import check_output_path, write_outputs
    from tritonbuild.client.discovery import connect, is_url
    from tritonbuild.client.reading import read_input
    from tritonbuild.client.tables import is_table_file
    from tritonbuild.client.writing import to_json

    if output is not None:
        check_output_path(output)
    settings = parse_parameters(parameters)
    options: dict[str, Any] = {
        "version": version,
        "timeout": timeout,
        "headers": split_pairs(header, ":", "--header"),
    }
    # Reading a table requires the model's signature. Any other input is read before a server starts.
    is_table = is_table_file(input) and os.path.isfile(input)  # noqa: PTH113 - JSON can be too long for a path.
    value = None if is_table else read_input(input)
    with contextlib.ExitStack() as stack:
        if where.startswith("sagemaker://"):
            from tritonbuild.sagemaker import Endpoint

            client = Endpoint(where.removeprefix("sagemaker://")).client(name, timeout=timeout)
        elif is_url(where):
            client = connect(where, name, ca_cert=ca_cert, **options)
        else:
            with progress():
                server = stack.enter_context(tb.serve(where, models=[name] if name else None))
            client = server.client(name, **options)
        stack.enter_context(client)
        if is_table:
            with progress(spinner=False):
                value = read_input(input, client.signature.inputs)
        inputs = value if isinstance(value, tuple) else (value,)
        rows = len(next(iter(value.values()))) if is_table and isinstance(value, dict) else None
        names = [spec.name for spec in client.signature.outputs]
        if stream:
            responses: Iterable[Any] = client.stream(*inputs, parameters=settings)
        else:
            responses = _predictions(client, inputs, settings, may_split=output is None)
        for response in responses:
            outputs = response if len(names) > 1 else {names[0]: response}
            if output is None:
                print_json(to_json(outputs))
            else:
                write_outputs(output, outputs, client.signature.outputs, rows)


def _predictions(
    client: "tb.Client", inputs: tuple[Any, ...], settings: dict[str, Any], may_split: bool
) -> Iterable[Any]:
    """Return the response to one call or, if that fails for a list that `build` would split, one for each record."""
    from tritonbuild.project.examples import takes_one_record

    try:
        return [client.predict(*inputs, parameters=settings)]
    except (tb.RequestError, tb.InferenceError) as error:
        is_list = len(inputs) == 1 and takes_one_record(client.signature, inputs[0])
        if not (may_split and is_list) or isinstance(error, TimeoutError):
            raise
    stderr("The model does not accept the whole list, so its records are sent one at a time.")
    return (client.predict(record, parameters=settings) for record in inputs[0])


def parse_parameters(text: str | None) -> dict[str, Any]:
    from tritonbuild.client.reading import parse_json

    settings = parse_json(text or "{}", "--parameters")
    if not isinstance(settings, dict):
        raise typer.BadParameter(
            f"""{text} is not a JSON object. Write it as '{{"name": value}}'.""", param_hint="--parameters"
        )
    return settings
