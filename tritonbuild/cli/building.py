"""The `build` command, and the options that `serve` shares with it."""

import re
from pathlib import Path
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli.inspecting import describe_model, model_as_json
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Examples = Annotated[
    list[str] | None,
    typer.Option(
        "--examples",
        "--example",
        "-e",
        metavar="FILE",
        help="An example call: a .json, .npy or .npz file, JSON itself, or file.py:object. Repeatable.",
    ),
]
Dynamic = Annotated[
    list[str] | None,
    typer.Option(metavar="INPUT:AXIS[=LABEL]", help="A further dynamic axis, as in ids:1=seq. Repeatable."),
]
Task = Annotated[str | None, typer.Option(help="For a Hugging Face model. By default, told from its config.")]
Machine = Annotated[
    str | None,
    typer.Option(help="For a Hugging Face model, the cores or the instance type that will serve it."),
]
Engine = Annotated[
    str | None, typer.Option(help="For a generating model: ctranslate2, transformers or vllm.")
]
TensorParallel = Annotated[
    int | None, typer.Option(min=1, help="For a generating model, how many GPUs share one copy of it.")
]
Format = Annotated[str | None, typer.Option(help="onnx, tensorrt, or python to run a model as it is.")]
Precision = Annotated[str, typer.Option(help="fp32, fp16, int8, int8-dynamic or int8-static.")]
Instances = Annotated[int | None, typer.Option(min=1, help="How many copies of the model to run.")]
MaxBatchSize = Annotated[
    int | None,
    typer.Option(
        min=0,
        help="Merge callers' rows up to this many; 0 never does. By default, for graphs whose rows are independent.",
    ),
]
Env = Annotated[
    str | None,
    typer.Option(
        help="For Python code: auto, none, a requirements file, environment.yml, a conda prefix or a .tar.gz."
    ),
]
Files = Annotated[
    list[Path] | None,
    typer.Option("--file", "--files", help="A file or folder that Python code needs. Repeatable."),
]
_NOT_ARGUMENTS = ("output", "json", "verbose", "rtol", "atol", "relative_error", "cosine", "top1")


def build(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            help="A .onnx, .pt2, .keras or .h5 file, a model's folder, hf:org/name, or file.py:object."
        ),
    ],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The model repository.")],
    name: Annotated[str, typer.Option(help="The model's name.")] = "model",
    version: Annotated[int | None, typer.Option(min=1, help="By default the latest is replaced.")] = None,
    examples: Examples = None,
    dynamic: Dynamic = None,
    task: Task = None,
    machine: Machine = None,
    engine: Engine = None,
    tensor_parallel: TensorParallel = None,
    format: Format = None,
    precision: Precision = "fp32",
    accelerator: Annotated[
        str | None, typer.Option(help="tensorrt, to have ONNX Runtime compile the model where it is served.")
    ] = None,
    bounds: Annotated[
        list[str] | None,
        typer.Option(
            "--bounds",
            metavar="LABEL=MIN[,OPT],MAX",
            help="For TensorRT, an axis's sizes. INPUT:AXIS names one too.",
        ),
    ] = None,
    device: Annotated[str, typer.Option(help="auto, cpu, gpu, or GPU ids such as 0,1.")] = "auto",
    instances: Instances = None,
    max_batch_size: MaxBatchSize = None,
    target: Annotated[str | None, typer.Option(help="A Triton release, such as 25.09, or an image.")] = None,
    env: Env = None,
    files: Files = None,
    config: Annotated[
        str | None, typer.Option(help="Further config fields: pbtxt text, or a file of it.")
    ] = None,
    rtol: Annotated[float | None, typer.Option(min=0, help="The parity gate's relative tolerance.")] = None,
    atol: Annotated[float | None, typer.Option(min=0, help="The parity gate's absolute tolerance.")] = None,
    relative_error: Annotated[
        float | None, typer.Option(min=0, help="For reduced precision, the most.")
    ] = None,
    cosine: Annotated[
        float | None, typer.Option(min=0, max=1, help="For reduced precision, the least.")
    ] = None,
    top1: Annotated[
        float | None, typer.Option(min=0, max=1, help="For reduced precision, the least.")
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--range", metavar="INPUT=LOW,HIGH", help="The values that an input can hold. Repeatable."
        ),
    ] = None,
    warmup: Annotated[
        bool | None, typer.Option(help="Run an example before the model is reported ready.")
    ] = None,
    load_check: Annotated[bool, typer.Option(help="Load the model in the embedded Triton.")] = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard edits made to config.pbtxt.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Add a model to a Triton repository, and prove it."""
    # Every other option is an argument of `tb.build` as it stands.
    arguments = {key: value for key, value in context.params.items() if key not in _NOT_ARGUMENTS}
    arguments.update(dynamic=parse_dynamic(dynamic), device=parse_device(device), env=parse_env(env))
    arguments.update(ranges=_parse_ranges(ranges), bounds=_parse_bounds(bounds), files=files)
    with progress():
        from tritonbuild.cli.values import read_examples

        arguments.update(examples=read_examples(examples or []), config=_read_config(config))
        tolerance = tb.Tolerance(rtol, atol, relative_error=relative_error, cosine=cosine, top1=top1)
        repository = tb.build(path=output, tolerance=tolerance, **arguments)
    if json:
        print_json({"path": str(repository.path), **model_as_json(repository, name, version)})
    else:
        print(describe_model(repository, name, version))


def parse_dynamic(entries: list[str] | None) -> dict[str, dict[int, str]]:
    dynamic: dict[str, dict[int, str]] = {}
    for number, entry in enumerate(entries or []):
        if not (match := re.fullmatch(r"(.+):(-?\d+)(?:=(\w+))?", entry)):
            raise typer.BadParameter(
                f"expected INPUT:AXIS or INPUT:AXIS=LABEL, got '{entry}'", param_hint="--dynamic"
            )
        dynamic.setdefault(match[1], {})[int(match[2])] = match[3] or f"size{number}"
    return dynamic


def parse_env(text: str | None) -> str | bool | None:
    return False if text == "none" else text


def split_pairs(entries: list[str] | None, separator: str, option: str) -> dict[str, str]:
    pairs = {}
    for entry in entries or []:
        key, found, value = entry.partition(separator)
        if not found or not key.strip():
            raise typer.BadParameter(f"expected NAME{separator}VALUE", param_hint=option)
        pairs[key.strip()] = value.strip()
    return pairs


def parse_device(text: str) -> str | list[int]:
    if re.fullmatch(r"\d+(,\d+)*", text):
        return [int(gpu) for gpu in text.split(",")]
    if text not in ("auto", "cpu", "gpu"):
        raise typer.BadParameter(
            f"expected auto, cpu, gpu or ids such as 0,1, got '{text}'", param_hint="--device"
        )
    return text


def _parse_ranges(entries: list[str] | None) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, text in split_pairs(entries, "=", "--range").items():
        try:
            low, high = map(float, text.split(","))
        except ValueError:
            raise typer.BadParameter(f"expected LOW,HIGH, got '{text}'", param_hint="--range") from None
        ranges[name] = (low, high)
    return ranges


def _parse_bounds(entries: list[str] | None) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    for key, text in split_pairs(entries, "=", "--bounds").items():
        if not re.fullmatch(r"\d+(, *\d+){1,2}", text):
            raise typer.BadParameter(f"expected MIN,MAX or MIN,OPT,MAX, got '{text}'", param_hint="--bounds")
        sizes = tuple(map(int, text.split(",")))
        if place := re.fullmatch(r"(.+):(-?\d+)", key):
            bounds.setdefault(place[1], {})[int(place[2])] = sizes
        else:
            bounds[key] = sizes
    return bounds


def _read_config(argument: str | None) -> str | None:
    from tritonbuild.host.files import read_typed_text

    return argument if argument is None or re.search(r"[:{]", argument) else read_typed_text(Path(argument))
