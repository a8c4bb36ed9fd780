"""The `bench` and `tune` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import tritonbuild as tb
from tritonbuild.cli.building import parse_device
from tritonbuild.cli.calling import Parameters, parse_parameters
from tritonbuild.cli.output import Json, Verbose, print_json, progress, with_flags

Name = Annotated[
    str | None,
    typer.Option(
        "--name", "--model", "-m", metavar="NAME", help="The model to measure, if there are several."
    ),
]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs",
        "-i",
        metavar="PATH",
        help="The requests to send: a .jsonl or .txt file with one on each line, a .csv, .tsv or .parquet file with "
        "one in each row, a .json list, a .npy or .npz file, or a folder with one in each file. By default, the "
        "build's examples.",
    ),
]
Chart = Annotated[
    Path | None, typer.Option(metavar="FILE.svg", help="Write a chart of latency against throughput.")
]
Image = Annotated[
    str | None,
    typer.Option(
        metavar="IMAGE|RELEASE",
        help="Serve the repository in this container image, or in the stock image of a release such as 25.09.",
    ),
]
Device = Annotated[
    str,
    typer.Option(
        metavar="DEVICE",
        help="The device to serve the repository on: auto (as its configs say), cpu, gpu, or GPU ids such as 0,1.",
    ),
]


def bench(
    where: Annotated[
        str,
        typer.Argument(
            metavar="DIR|URL", help="A model repository to serve, or the URL of a running server."
        ),
    ],
    name: Name = None,
    inputs: Inputs = None,
    parameters: Parameters = None,
    concurrency: Annotated[
        list[str] | None,
        typer.Option(
            "--concurrency",
            "-c",
            metavar="N[,N...]",
            help="The numbers of concurrent clients to measure, one run for each. The default is 1,8, unless you "
            "pass --rate.",
        ),
    ] = None,
    rate: Annotated[
        list[str] | None,
        typer.Option(metavar="N[,N...]", help="Fixed request rates to measure, in requests per second."),
    ] = None,
    duration: Annotated[float, typer.Option(metavar="SECONDS", help="The length of each run.")] = 5,
    image: Image = None,
    device: Device = "auto",
    chart: Chart = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Measure a model's throughput and latency.

    \b
    Examples:
      tritonbuild bench models -c 1,4,16 --chart load.svg
      tritonbuild bench http://127.0.0.1:8000 -m embed -i texts.txt --rate 50,100
    """
    loads: dict[str, Any] = {
        "concurrency": _numbers(concurrency, int, "--concurrency"),
        "rate": _numbers(rate, float, "--rate"),
    }
    options = _options(inputs, parameters, image, device, chart)
    with progress():
        result = tb.bench(where, name, duration=duration, **loads, **options)
    _show(result, chart, json)


def tune(
    where: Annotated[Path, typer.Argument(metavar="DIR", help="The model repository.")],
    name: Name = None,
    objective: Annotated[
        Literal["throughput", "latency"],
        typer.Option(help="Whether to maximize throughput or minimize latency."),
    ] = "throughput",
    latency_limit_ms: Annotated[
        float | None,
        typer.Option(
            "--latency-limit-ms",
            "--latency-limit",
            metavar="MS",
            help="The highest acceptable p95 latency in milliseconds, when tuning for throughput.",
        ),
    ] = None,
    budget: Annotated[
        float, typer.Option(metavar="SECONDS", help="Approximately how long tuning may take.")
    ] = 120,
    concurrency: Annotated[
        int | None,
        typer.Option(
            "--concurrency",
            "-c",
            metavar="N",
            help="The number of concurrent clients to tune for. The default is 1 for latency. For throughput, it is "
            "4 for each core, and at least 8.",
        ),
    ] = None,
    inputs: Inputs = None,
    parameters: Parameters = None,
    precision: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PRECISION",
            help="Also try this precision, such as int8. It is used only if it passes the accuracy check. Repeatable.",
        ),
    ] = None,
    write: Annotated[bool, typer.Option(help="Save the best settings in the repository.")] = True,
    image: Image = None,
    device: Device = "auto",
    chart: Chart = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Find a model's fastest settings on this machine and save them.

    The search covers instances, threads and batching. New settings are saved only if they are measurably faster
    and the outputs stay the same.

    \b
    Examples:
      tritonbuild tune models --latency-limit-ms 50 --budget 300
      tritonbuild tune models --objective latency --precision int8 --no-write
    """
    options = _options(inputs, parameters, image, device, chart)
    with progress():
        result = tb.tune(
            where,
            name,
            objective=objective,
            latency_limit_ms=latency_limit_ms,
            budget=budget,
            concurrency=concurrency,
            precisions=precision or (),
            write=write,
            **options,
        )
    _show(result, chart, json)


def _options(
    inputs: Path | None, parameters: str | None, image: str | None, device: str, chart: Path | None
) -> dict[str, Any]:
    from tritonbuild.tuning.display import check_chart_path

    if chart is not None:
        check_chart_path(chart)
    serving = {"image": image, "device": None if device == "auto" else parse_device(device)}
    return {
        "inputs": inputs,
        "parameters": parse_parameters(parameters),
        **{k: v for k, v in serving.items() if v},
    }


def _numbers(entries: list[str] | None, kind: type, option: str) -> list[Any] | None:
    try:
        return [kind(part) for entry in entries or () for part in entry.split(",")] or None
    except ValueError:
        message = f"'{','.join(entries or ())}' is not a list of numbers. Write it as in 1,4,16."
        raise typer.BadParameter(message, param_hint=option) from None


def _show(result: "tb.Benchmark | tb.Tuning", chart: Path | None, json: bool) -> None:
    print_json(asdict(result)) if json else print(with_flags(result))
    if chart is not None:
        result.write_chart(chart)
