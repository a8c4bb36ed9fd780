"""The public `build` function."""

import contextlib
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tritonbuild.builder.job import Job, Workspace
from tritonbuild.builder.publish.destination import Destination
from tritonbuild.builder.publish.folder import StagedModel, stage_models
from tritonbuild.builder.publish.load_check import check_in_triton
from tritonbuild.builder.publish.staging import locked_repository, publish, staging_area
from tritonbuild.builder.settings import (
    Bounds,
    Checking,
    Conversion,
    Device,
    HubSettings,
    InstanceGroup,
    Packaging,
    Serving,
)
from tritonbuild.builder.sources.table import build_source
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import AUTO, Precision
from tritonbuild.repository.reader import Repository, built_repository
from tritonbuild.repository.targets import resolve_target

logger = logging.getLogger(__name__)


class _Default(str):
    """A default value that can be told apart from the same string passed by the caller."""


_OWN_TYPES = _Default("fp32")


def build(
    source: Any,
    path: str | os.PathLike[str],
    *,
    name: str = "model",
    version: int | None = None,
    examples: Any = None,
    dynamic: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    task: str | None = None,
    format: str | None = None,
    precision: str = _OWN_TYPES,
    device: Device = "auto",
    instances: int | Sequence[InstanceGroup] | None = None,
    max_batch_size: int | None = None,
    target: str | None = None,
    env: Any = None,
    files: Any = None,
    config: Mapping[str, Any] | str | None = None,
    tolerance: Tolerances = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    accelerator: str | None = None,
    bounds: Bounds | None = None,
    machine: int | str | None = None,
    engine: str | None = None,
    tensor_parallel: int | None = None,
    engine_args: Mapping[str, Any] | None = None,
    warmup: bool | None = None,
    load_check: bool = True,
    overwrite: bool = False,
) -> Repository:
    """Build a model, check it against the source model, and add it to a Triton model repository.

    A network is exported to ONNX by default, and Python code is packaged for Triton's Python backend. The
    parity check then compares the result with the source model, on your examples and on generated test
    inputs (probes). Finally, Triton loads the model and must return the same outputs for the examples.

    The model is moved into the repository only after these checks, so a build that fails or is killed
    leaves the repository unchanged.

    Args:
        source: The model to build. It can be:

            - A `torch.nn.Module`, a `torch.export.ExportedProgram`, or the path of a `.pt2` file.
            - A TorchScript module, or the path of a file from `torch.jit.save`.
            - A Keras model, a `tf.Module`, a `tf.function`, or the path of a `.keras` file, an `.h5` file
              or a SavedModel.
            - The path of an `.onnx` file.
            - A Hugging Face model, as a local folder, `"hf:org/name"` or `"hf:org/name@revision"`.
            - A fitted scikit-learn, XGBoost or LightGBM model, or the path of its saved file. Loading a joblib or
              pickle file runs the code in it.
            - An MLflow model, as a folder or as a `"models:/..."` or `"runs:/..."` URI.
            - Python code, as an `InferenceSpec` instance or a function.
            - A `Pipeline` of several steps.
            - `"file.py:object"`, which imports the file and builds that object. A class, or a function
              without arguments, is called first to create the model.
        path: The folder of the model repository, which is created if it does not exist. Other models in the
            repository, and other versions of this model, are not changed.
        name: The name of the model in Triton, and of its folder. It can have up to 128 letters, digits,
            `_`, `-` and `.`, and cannot start with `-` or `.`.
        version: The version number to write, 1 or more. By default, the build replaces the latest version,
            or writes version 1 for a new model. All versions of a model must have the same signature.
        examples: Example inputs, which determine the names, types and shapes of the model's tensors. Pass
            one example or a list of examples. An example is an array or tensor, a tuple of inputs by
            position, or a dict of inputs by name. Python code also accepts text, bytes, JSON values, pandas
            DataFrames and PIL images. A `Path` of a CSV, TSV or Parquet file is read as a table. Axis 0
            is the batch axis, and any other axis whose size differs between examples becomes dynamic.

            A dict whose keys name a function's arguments passes each input by name, and an argument with a
            default becomes an optional input.

            Examples are required for a `torch.nn.Module`, TorchScript and Python code. They are optional for a
            source model that declares its inputs, such as an ONNX file or a Hugging Face model. For
            `"file.py:object"`, the default is the file's `examples` variable. The examples are stored in the
            repository, so do not use confidential data.
        dynamic: Additional axes that can have any size, by input name. `{"ids": {1: "seq"}}` makes axis 1 of
            the input `ids` dynamic and labels it `seq`. Axes with the same label must have the same size in
            a request. `{"ids": [1]}` does the same without choosing a label. For Python code, you can name
            outputs too. An axis that is fixed in an ONNX file or an `ExportedProgram` cannot be made dynamic.
        task: The task of a Hugging Face model: `"embedding"`, `"reranking"`, `"text-classification"`,
            `"token-classification"`, `"question-answering"`, `"zero-shot-classification"`,
            `"image-classification"`, `"image-embedding"`, `"object-detection"`, `"speech-recognition"` or
            `"text-generation"`. By default, the task is detected from the model's config.
        format: The format in which a network is served. Python code is always served as `"python"`.

            - `"onnx"` (the default) exports the network for ONNX Runtime.
            - `"tensorrt"` builds a TensorRT plan. The build needs the same kind of GPU as the server.
            - `"python"` serves a `torch.nn.Module`, or a TensorFlow or Keras model, in its own framework
              without exporting it.

            A scikit-learn, XGBoost or LightGBM model is exported to ONNX if that gives the same answers, and is
            otherwise served as `"python"`.
        precision: The precision of the weights and of the computation. If you leave it out, the source model
            keeps its types. Reduced precision does not change the types of the inputs and outputs.
            A model with reduced precision must also pass the accuracy check. Python code and
            `format="python"` support only `"fp32"`.

            - `"auto"` measures the reduced precisions of an ONNX network on this machine, and takes the fastest
              that meets the strict limits of `Tolerance`. If none is faster, and for any other kind of model,
              the source model keeps its types.
            - `"fp32"`, if you pass it, builds a float32 copy of a torch module that has bfloat16 or float16
              weights, with FP32 inputs and outputs. Any other source model keeps its types.
            - `"fp16"` converts the model to half precision, which suits GPUs.
            - `"int8-dynamic"` quantizes the weights, and scales the activations at run time. It suits
              transformers on a CPU, and is calibrated for a Hugging Face text or image task.
            - `"int8-static"` calibrates the activations on the examples. It suits convolutions and TensorRT.
            - `"int8"` selects `"int8-static"` for a network that must run on a GPU (because of `device`,
              `instances` or TensorRT), and `"int8-dynamic"` otherwise.
        device: Where Triton runs the model: `"cpu"`, `"gpu"` for all GPUs, or a list of GPU ids such as
            `[0, 1]`. The default, `"auto"`, uses the server's GPUs if it has any, and the CPU otherwise.
        instances: The number of copies of the model that Triton runs (on each GPU, if it uses GPUs), or a
            list of `InstanceGroup` to use several devices. The default is 1, except that a Hugging Face
            model on a CPU can get more, depending on `machine`.
        max_batch_size: The maximum number of rows in one batch. Triton merges concurrent requests up to this
            size, and the client splits larger requests. 0 turns batching off. If you set a size, the build
            fails when it finds that the output for one row depends on other rows in the batch.

            By default, an exported network uses up to 32 rows if its rows are independent, and batching is
            off for Python code and `format="python"`. A Hugging Face model accepts 64 texts, 16 images,
            8 audio files or 32 prompts, and a tabular model 1,024 rows.
        target: The Triton release (such as `"25.09"`) or the container image that will serve the model. It
            limits the ONNX opset and IR version, and selects the Python version of a packed environment and
            the TensorRT version of a plan. By default, networks are exported for release 23.12 and later,
            if their operators allow it.
        env: The Python environment to pack with Python code. By default, a build with a `target` uses
            `"auto"`. Without a `target`, no environment is normally packed, and the embedded runtime uses your
            installed packages.

            - `"auto"` pins your installed versions of the packages that the code needs.
            - A list of pip requirements, or the path of a requirements file, installs those packages.
            - The path of an `environment.yml` creates that conda environment.
            - The path of a conda environment, or of a `.tar.gz` file from conda-pack, is used as it is.
            - `False` packs no environment.
        files: Files and folders to copy into the model, for Python code to read from its `model_dir`. In a
            list, a relative path such as `"data/vocab.txt"` keeps its location. For absolute paths, the
            common parent folder is removed. A dict maps each location in `model_dir` to the path to copy.
            Your own Python modules are copied automatically.
        config: Additional fields for the model's `config.pbtxt`, as a dict or as pbtxt text. Any field of
            Triton's `ModelConfig` is accepted. A list replaces the generated list, except that `input` and
            `output` entries are merged by name. `{"sequence_batching": {}}` lets a model keep state between
            requests.
        tolerance: How far the outputs may differ from those of the source model, as one `Tolerance` for all
            outputs or as a dict of them by output name. The default depends on the type of each output and
            on `precision`. In a `Pipeline`, set `rtol` and `atol` for a single step on its `Step`.
        ranges: The minimum and maximum value of each input, such as `{"pixels": (0, 1)}`. The probes stay
            within these ranges. By default, they also include values far from those in the examples.
        accelerator: `"tensorrt"` makes ONNX Runtime compile the model with TensorRT when the server loads
            it. Unlike `format="tensorrt"`, this needs no GPU during the build, but only the ONNX graph is
            checked. It requires the ONNX format, and Triton 24.04 or later.
        bounds: For TensorRT, the sizes that each dynamic axis supports, as `(min, max)` or as
            `(min, opt, max)`, where `opt` is the size to optimize for. Identify an axis by its label, as in
            `{"seq": (1, 512)}`, or by its input and index, as in `{"ids": {1: (1, 128, 512)}}`. By default,
            the batch axis goes up to `max_batch_size`, and other axes up to their largest size in the
            examples.
        machine: For a Hugging Face model, the machine that will serve it, as a number of CPU cores or as an
            instance type such as `"ml.c6i.2xlarge"`. It determines the number of instances and threads. The
            default is the machine that runs the build.
        engine: The engine for a text generation model: `"ctranslate2"`, `"transformers"` or `"vllm"`. By
            default, vLLM is used for tensor parallelism, and for decoder-only models with over 6 GB of
            weights on a GPU. Other models use CTranslate2 if it supports the architecture and passes the
            checks, and transformers otherwise.
        tensor_parallel: The number of GPUs that one copy of a text generation model is split across. The
            default is 1. A larger number requires vLLM, and must divide the number of attention heads.
        engine_args: Arguments for vLLM's engine, such as `{"max_model_len": 4096}`. They select vLLM, and are
            written to its `model.json`. The build cannot check their names, so a wrong one fails when the
            server loads the model.
        warmup: Whether Triton runs an example through the model before it reports the model as ready. By
            default, warmup is on for networks and off for Python code.
        load_check: Whether to load the model in Triton and compare its outputs for the examples. This uses
            the embedded runtime, except for a TensorRT plan. If the check is off, or Triton cannot be
            started, the report shows it as not checked.
        overwrite: Whether to discard edits that were made to `config.pbtxt` since the last build. By
            default the edits are kept, and the build fails if it needs to change an edited field.

    Returns:
        The repository, with the new model as its default model. Its `report` method returns the results of
        the checks.

    Raises:
        ParityError: The outputs of the built model differ from those of the source model by more than the
            tolerance.
        BuildError: The build failed for any other reason, such as an invalid argument or an operator that
            cannot be exported.

    Examples:
        Build a PyTorch module from one example:

        >>> repo = tb.build(torch.nn.Linear(4, 2), "my_models", name="linear", examples=np.ones((1, 4), "float32"))
        >>> print(repo.signature().inputs[0])
        input: FP32[batch, 4]
        >>> [(check.name, check.status) for check in repo.report().checks]
        [('parity', 'passed'), ('triton', 'passed')]

        Add a model that accepts sequences of any length to the same repository:

        >>> repo = tb.build(
        ...     torch.nn.Embedding(100, 8),
        ...     "my_models",
        ...     name="embed",
        ...     examples=torch.tensor([[5, 9, 2]]),
        ...     dynamic={"input": {1: "seq"}},
        ...     max_batch_size=16,
        ... )
        >>> repo.models
        ['embed', 'linear']
    """
    repository = Path(path).resolve()
    with _as_build_errors(), contextlib.ExitStack() as stack:
        destination = Destination(repository, name, version, overwrite)
        stage = stack.enter_context(staging_area(repository))
        release = None if target is None else resolve_target(target)
        to_float32 = precision == "fp32" and precision is not _OWN_TYPES
        job = Job(
            name,
            Checking(examples, dynamic or {}, ranges or {}, tolerance),
            Conversion(
                format,
                accelerator,
                Precision.starting_at(precision),
                bounds or {},
                to_float32,
                precision == AUTO,
            ),
            Serving(release, device, instances, max_batch_size, config, warmup),
            Packaging(env, files),
            HubSettings(task, machine, engine, tensor_parallel, engine_args or None),
            Workspace(repository, stage, stage / "work", stack),
        )
        artifacts = build_source(source, job)
        with locked_repository(repository):
            staged = stage_models(artifacts, destination, stage)
            check_in_triton(staged, repository, release, load_check)
            folders = [model.folder for model in staged]
            stale = destination.stale_parts(folders)
            publish(folders, stale, repository, stage)
    for part in stale:
        logger.warning(
            "Removing the supporting model '%s', because the rebuilt model no longer uses it.", part
        )
    return _announce(Path(path), staged)


@contextlib.contextmanager
def _as_build_errors() -> Iterator[None]:
    try:
        yield
    except BuildError:
        raise
    except TritonBuildError as error:
        raise BuildError(str(error)) from error
    except OSError as error:
        raise BuildError(
            f"The build could not read or write a file: {error}. The repository was not changed. Check the path, "
            "its permissions and the free disk space."
        ) from error


def _announce(path: Path, staged: list[StagedModel]) -> Repository:
    """Log the warnings and the report of a finished build, and return the repository."""
    name, version = staged[-1].artifact.name, staged[-1].version
    speeds = {(model.artifact.name, model.version): model.artifact.report.speed for model in staged}
    built = built_repository(path, name, speeds)
    for model in staged:
        for warning in model.artifact.report.warnings:
            logger.warning("Model '%s': %s.", model.artifact.name, warning)
    logger.info("Built '%s' in %s\n%s", name, built.path, built.report(name, version), extra={"result": True})
    return built
