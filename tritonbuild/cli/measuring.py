"""The `bench` and `tune` commands."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import tritonbuild as tb
from tritonbuild.cli.building import parse_device
from tritonbuild.cli.calling import Parameters, parse_parameters
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Name = Annotated[str | None, typer.Option("--name", "--model", "-m", help="The model.")]
Inputs = Annotated[
    Path | None,
    typer.Option(
        "--inputs",
        "-i",
        help="Calls to send: .jsonl, .txt, .json, .npy, .npz or a folder. By default, the examples.",
    ),
]
Chart = Annotated[
    Path | None, typer.Option(metavar="FILE.svg", help="Write a chart of latency against throughput.")
]
Image = Annotated[str | None, typer.Option(help="Serve in this container image, or release.")]
Device = Annotated[str, typer.Option(help="auto, cpu, gpu, or GPU ids such as 0,1.")]


def bench(
    where: Annotated[str, typer.Argument(metavar="DIR|URL", help="A repository, or a running server.")],
    name: Name = None,
    inputs: Inputs = None,
    parameters: Parameters = None,
    concurrency: Annotated[
        list[str] | None,
        typer.Option("--concurrency", "-c", metavar="N[,N…]", help="Callers. By default, 1,8."),
    ] = None,
    rate: Annotated[list[str] | None, typer.Option(metavar="N[,N…]", help="Requests a second.")] = None,
    duration: Annotated[float, typer.Option(help="The seconds of each run.")] = 5,
    image: Image = None,
    device: Device = "auto",
    chart: Chart = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Measure a model's throughput and latency."""
    loads: dict[str, Any] = {
        "concurrency": _numbers(concurrency, int, "--concurrency"),
        "rate": _numbers(rate, float, "--rate"),
    }
    options = _options(inputs, parameters, image, device, chart)
    with progress():
        result = tb.bench(where, name, duration=duration, **loads, **options)
    _show(result, chart, json)


def tune(
    where: Annotated[Path, typer.Argument(metavar="DIR", help="A repository.")],
    name: Name = None,
    objective: Annotated[
        Literal["throughput", "latency"], typer.Option(help="What to improve.")
    ] = "throughput",
    latency_limit_ms: Annotated[
        float | None, typer.Option("--latency-limit-ms", "--latency-limit", help="The highest p95 latency.")
    ] = None,
    budget: Annotated[float, typer.Option(help="About how many seconds to take.")] = 120,
    concurrency: Annotated[
        int | None, typer.Option("--concurrency", "-c", help="The callers to tune for.")
    ] = None,
    inputs: Inputs = None,
    parameters: Parameters = None,
    precision: Annotated[
        list[str] | None, typer.Option(help="One to try as well, such as int8. Repeatable.")
    ] = None,
    write: Annotated[bool, typer.Option(help="Write the winner back.")] = True,
    image: Image = None,
    device: Device = "auto",
    chart: Chart = None,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Search for a model's best settings on this machine, and write them back."""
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
        raise typer.BadParameter("expected numbers, as in 1,4,16", param_hint=option) from None


def _show(result: "tb.Benchmark | tb.Tuning", chart: Path | None, json: bool) -> None:
    print_json(asdict(result)) if json else print(result)
    if chart is not None:
        result.write_chart(chart)
