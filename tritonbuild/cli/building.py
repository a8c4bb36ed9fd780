"""The `build` command, and the options that `serve` shares with it."""

import re
from functools import partial
from json import loads
from pathlib import Path
from typing import Annotated, Any

import typer

import tritonbuild as tb
from tritonbuild.cli import project
from tritonbuild.cli.flags import was_given
from tritonbuild.cli.inspecting import describe_model, model_as_json
from tritonbuild.cli.output import Json, Verbose, print_json, progress

Examples = Annotated[
    list[str] | None,
    typer.Option(
        "--examples",
        "--example",
        "-e",
        metavar="INPUT",
        help="An example input for the model: a .json, .npy, .npz, .csv, .tsv or .parquet file, inline JSON, or a "
        "Python object as file.py:name. "
        "Examples determine the input types and shapes, and the outputs are checked on them. Repeatable.",
    ),
]
Dynamic = Annotated[
    list[str] | None,
    typer.Option(
        metavar="INPUT:AXIS[=LABEL]",
        help="Let an axis vary in size. For example, ids:1=seq makes axis 1 of the input 'ids' dynamic and labels "
        "it 'seq'. You do not need to name the batch axis. Repeatable.",
    ),
]
Task = Annotated[
    str | None,
    typer.Option(
        metavar="TASK",
        help="The task of a Hugging Face model, such as embedding or text-classification. By default, it is "
        "detected from the model's config.",
    ),
]
Engine = Annotated[
    str | None,
    typer.Option(
        metavar="ENGINE",
        help="The engine that runs a text generation model: ctranslate2, transformers or vllm. By default, it is "
        "chosen from the model's architecture and size.",
    ),
]
Format = Annotated[
    str | None,
    typer.Option(
        metavar="FORMAT",
        help="How to serve the model: onnx (the default for a neural network), tensorrt, or python to run it in "
        "its own framework without an export.",
    ),
]
Precision = Annotated[
    str,
    typer.Option(
        metavar="PRECISION",
        help="The precision of the weights and the computation: fp32, fp16, int8, int8-dynamic, int8-static, or "
        "auto for the fastest that meets strict accuracy limits. Without this option, "
        "the model keeps its types. Passing fp32 converts a 16-bit torch module to float32.",
    ),
]
Instances = Annotated[
    int | None,
    typer.Option(
        min=1,
        metavar="N",
        help="The number of copies of the model that Triton runs in parallel. With GPUs, this many run on each GPU.",
    ),
]
MaxBatchSize = Annotated[
    int | None,
    typer.Option(
        min=0,
        metavar="N",
        help="Let Triton combine requests into batches of up to N rows. 0 turns batching off. By default, batching "
        "is on for exported models that process each row independently, and off for Python code.",
    ),
]
Env = Annotated[
    str | None,
    typer.Option(
        metavar="ENV",
        help="The Python environment to pack with Python code: auto (the packages that the code imports), none, a "
        "requirements file, an environment.yml, a conda prefix, or a .tar.gz from conda-pack. By default, one is "
        "packed only for a build that has a target.",
    ),
]
Files = Annotated[
    list[Path] | None,
    typer.Option(
        "--file",
        "--files",
        metavar="PATH",
        help="A data file or folder that Python code needs. It is copied into the model's folder. Repeatable.",
    ),
]
_fraction = partial(typer.Option, min=0, max=1, metavar="NUMBER")
_NOT_ARGUMENTS = (
    *("output", "examples", "check", "prune", "force", "json", "verbose"),
    *("rtol", "atol", "relative_error", "cosine", "top1", "ranking"),
)


def build(
    context: typer.Context,
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="SOURCE",
            help="The model: a .onnx, .pt2, TorchScript, .keras or .h5 file, a saved scikit-learn, XGBoost or "
            "LightGBM model, a SavedModel, Hugging Face or MLflow folder, a Hub model as hf:org/name, an MLflow "
            "URI, or a Python object as file.py:name. By default, the models in tritonbuild.toml.",
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            metavar="DIR",
            help="The model repository to write to. It is created if necessary. A source requires this option.",
        ),
    ] = None,
    name: Annotated[
        str,
        typer.Option(metavar="NAME", help="The model's name in Triton. In a project, build only this model."),
    ] = "model",
    version: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="The model version to write. By default, the latest is replaced."
        ),
    ] = None,
    examples: Examples = None,
    dynamic: Dynamic = None,
    task: Task = None,
    machine: Annotated[
        str | None,
        typer.Option(
            metavar="CORES|INSTANCE_TYPE",
            help="The machine that will serve a Hugging Face model, as a number of cores or a SageMaker instance "
            "type. It determines the default instances and threads. By default, this machine.",
        ),
    ] = None,
    engine: Engine = None,
    tensor_parallel: Annotated[
        int | None,
        typer.Option(
            min=1, metavar="N", help="Split a text generation model across N GPUs. More than 1 selects vLLM."
        ),
    ] = None,
    engine_args: Annotated[
        list[str] | None,
        typer.Option(
            "--engine-arg",
            metavar="NAME=VALUE",
            help="An argument for vLLM's engine, as in max_model_len=4096. This selects vLLM. Repeatable.",
        ),
    ] = None,
    format: Format = None,
    precision: Precision = "fp32",
    accelerator: Annotated[
        str | None,
        typer.Option(
            metavar="tensorrt",
            help="Have ONNX Runtime compile the model with TensorRT when the server loads it. The build then needs "
            "no GPU.",
        ),
    ] = None,
    bounds: Annotated[
        list[str] | None,
        typer.Option(
            "--bounds",
            metavar="AXIS=MIN[,OPT],MAX",
            help="The minimum, optimal and maximum size of a dynamic axis for TensorRT. AXIS is a label or "
            "INPUT:AXIS, as in seq=1,128,512 or ids:1=1,512. Repeatable.",
        ),
    ] = None,
    device: Annotated[
        str,
        typer.Option(
            metavar="DEVICE",
            help="Where Triton runs the model: auto (a GPU if the server has one), cpu, gpu, or GPU ids such as 0,1.",
        ),
    ] = "auto",
    instances: Instances = None,
    max_batch_size: MaxBatchSize = None,
    target: Annotated[
        str | None,
        typer.Option(
            metavar="RELEASE|IMAGE",
            help="The Triton release, such as 25.09, or the container image that must be able to load the model.",
        ),
    ] = None,
    env: Env = None,
    files: Files = None,
    config: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT|FILE",
            help="Extra fields for config.pbtxt, as protobuf text or as the path of a file that contains it.",
        ),
    ] = None,
    rtol: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="NUMBER",
            help="Relative tolerance of the parity check. The default depends on the dtype, and is 1e-4 for FP32.",
        ),
    ] = None,
    atol: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="NUMBER",
            help="Absolute tolerance of the parity check. By default, it scales with each output's typical magnitude.",
        ),
    ] = None,
    relative_error: Annotated[
        float | None,
        typer.Option(
            min=0,
            metavar="NUMBER",
            help="Maximum relative error compared with the FP32 model (FP16 and INT8 builds). The default is 0.02 "
            "for FP16 and 0.2 for INT8.",
        ),
    ] = None,
    cosine: Annotated[
        float | None,
        _fraction(
            help="Minimum mean cosine similarity to the FP32 model (FP16 and INT8 builds). The default is 0.999 "
            "for FP16 and 0.98 for INT8.",
        ),
    ] = None,
    top1: Annotated[
        float | None,
        _fraction(
            help="Minimum fraction of rows whose top prediction matches the FP32 model's (FP16 and INT8 builds). "
            "The default is 0.99 for FP16 and 0.9 for INT8.",
        ),
    ] = None,
    ranking: Annotated[
        float | None,
        _fraction(
            help="Minimum fraction of nearest neighbors, or of a reranker's order, that a Hugging Face model keeps "
            "(FP16 and INT8 builds). By default, less than 0.97 gives a warning.",
        ),
    ] = None,
    ranges: Annotated[
        list[str] | None,
        typer.Option(
            "--range",
            metavar="INPUT=LOW,HIGH",
            help="The range of valid values for an input, as in pixels=0,1. The parity check generates test inputs "
            "only within it. Repeatable.",
        ),
    ] = None,
    warmup: Annotated[
        bool | None,
        typer.Option(
            help="Have Triton run one example before it reports the model as ready. By default, this is on for "
            "neural networks."
        ),
    ] = None,
    load_check: Annotated[
        bool, typer.Option(help="Load the built model in Triton and check its outputs before saving it.")
    ] = True,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Discard manual edits to the model's config.pbtxt.")
    ] = False,
    check: Annotated[
        bool,
        typer.Option(
            "--check", help="In a project, change nothing, and exit with status 1 if it is out of date."
        ),
    ] = False,
    prune: Annotated[
        bool, typer.Option("--prune", help="In a project, delete the models that were removed from the file.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="In a project, also build the models that are up to date.")
    ] = False,
    json: Json = False,
    verbose: Verbose = False,
) -> None:
    """Build a model, or a whole project, into a Triton model repository.

    The model is exported or packaged, compared with the source model, and loaded in Triton. If any step fails,
    the repository is left unchanged. Without a source, this builds the models in tritonbuild.toml that are out of
    date.

    \b
    Examples:
      tritonbuild build model.onnx -o models --name ranker
      tritonbuild build net.py:Net -o models -e '[[5, 9]]' --dynamic ids:1=seq
      tritonbuild build hf:sentence-transformers/all-MiniLM-L6-v2 -o models
      tritonbuild build --check
    """
    if source is None:
        project.build(context)
        return
    if check or prune or force:
        raise typer.BadParameter("--check, --prune and --force apply to a project. Leave out the source.")
    if output is None:
        raise typer.BadParameter("A source needs a repository to go into. Add it, as in --output models.")
    # All other options have the same names as the arguments of `tb.build`.
    arguments = {key: value for key, value in context.params.items() if key not in _NOT_ARGUMENTS}
    arguments.update(dynamic=parse_dynamic(dynamic), device=parse_device(device), env=parse_env(env))
    arguments.update(ranges=_parse_ranges(ranges), bounds=_parse_bounds(bounds), files=files)
    if not was_given(context, "precision"):
        del arguments["precision"]
    pairs = split_pairs(engine_args, "=", "--engine-arg")
    arguments.update(engine_args={key: _json_or_text(text) for key, text in pairs.items()})
    with progress():
        from tritonbuild.project.examples import build_with_examples

        arguments.update(config=_read_config(config))
        tolerance = tb.Tolerance(
            rtol, atol, relative_error=relative_error, cosine=cosine, top1=top1, ranking=ranking
        )
        repository = build_with_examples(
            examples or [], partial(tb.build, path=output, tolerance=tolerance, **arguments)
        )
    if json:
        print_json({"path": str(repository.path), **model_as_json(repository, name, version)})
    else:
        print(describe_model(repository, name, version))


def parse_dynamic(entries: list[str] | None) -> dict[str, dict[int, str]]:
    dynamic: dict[str, dict[int, str]] = {}
    for number, entry in enumerate(entries or []):
        if not (match := re.fullmatch(r"(.+):(-?\d+)(?:=(\w+))?", entry)):
            raise typer.BadParameter(
                f"'{entry}' is not INPUT:AXIS or INPUT:AXIS=LABEL. For example, use ids:1=seq.",
                param_hint="--dynamic",
            )
        dynamic.setdefault(match[1], {})[int(match[2])] = match[3] or f"size{number}"
    return dynamic


def parse_env(text: str | None) -> str | bool | None:
    return False if text == "none" else text


def split_pairs(entries: list[str] | dict[str, str] | None, separator: str, option: str) -> dict[str, str]:
    if isinstance(entries, dict):  # It comes from the project file.
        return entries
    pairs = {}
    for entry in entries or []:
        key, found, value = entry.partition(separator)
        if not found or not key.strip():
            # The entry is not repeated here, because a header or an environment variable may hold a secret.
            raise typer.BadParameter(f"Write each entry as NAME{separator}VALUE.", param_hint=option)
        pairs[key.strip()] = value.strip()
    return pairs


def parse_device(text: str) -> str | list[int]:
    if re.fullmatch(r"\d+(,\d+)*", text):
        return [int(gpu) for gpu in text.split(",")]
    if text not in ("auto", "cpu", "gpu"):
        raise typer.BadParameter(
            f"'{text}' is not a device. Use auto, cpu, gpu, or GPU ids such as 0,1.", param_hint="--device"
        )
    return text


def _parse_ranges(entries: list[str] | None) -> dict[str, tuple[float, float]]:
    ranges = {}
    for name, text in split_pairs(entries, "=", "--range").items():
        try:
            low, high = map(float, text.split(","))
        except ValueError:
            message = f"The range '{text}' is not two numbers. Write it as LOW,HIGH, as in {name}=0,1."
            raise typer.BadParameter(message, param_hint="--range") from None
        ranges[name] = (low, high)
    return ranges


def _parse_bounds(entries: list[str] | None) -> dict[str, Any]:
    bounds: dict[str, Any] = {}
    for key, text in split_pairs(entries, "=", "--bounds").items():
        if not re.fullmatch(r"\d+(, *\d+){1,2}", text):
            message = f"The sizes '{text}' are not MIN,MAX or MIN,OPT,MAX. For example, use {key}=1,128,512."
            raise typer.BadParameter(message, param_hint="--bounds")
        sizes = tuple(map(int, text.split(",")))
        if place := re.fullmatch(r"(.+):(-?\d+)", key):
            bounds.setdefault(place[1], {})[int(place[2])] = sizes
        else:
            bounds[key] = sizes
    return bounds


def _json_or_text(text: str) -> Any:
    try:
        return loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text


def _read_config(argument: str | None) -> str | None:
    from tritonbuild.host.files import read_text_file

    return argument if argument is None or re.search(r"[:{]", argument) else read_text_file(Path(argument))
