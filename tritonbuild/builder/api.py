"""`build`."""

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
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.reader import Repository, built_repository
from tritonbuild.repository.targets import resolve_target

logger = logging.getLogger(__name__)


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
    precision: str = "fp32",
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
    warmup: bool | None = None,
    load_check: bool = True,
    overwrite: bool = False,
) -> Repository:
    """Add a model to a Triton repository, after proving that it loads and gives the source's answers.

    A build that fails or is killed leaves the repository as it was.

    Args:
        source: A `torch.nn.Module` or `ExportedProgram`; a Keras model, `tf.Module` or `tf.function`; the path
            of a .onnx, .pt2, .keras or .h5 file or of a SavedModel; a Hugging Face folder or
            "hf:org/name[@revision]"; an `InferenceSpec` or a function; a `Pipeline`; or "file.py:object".
        path: The repository. Its other models, and this model's other versions, are left alone.
        version: By default the latest version is replaced, or 1 is written.
        examples: A list of calls, or one call: an array or tensor, a tuple by position or a dict by name.
            Axis 0 is the batch, and an axis that differs between examples is dynamic.
        dynamic: Further dynamic axes, as in `{"ids": {1: "seq"}}`. A shared label means equal sizes.
        task: For a Hugging Face model, such as "embedding". By default it is told from the model's config.
        format: "onnx", the default for networks; "tensorrt"; or "python", which runs the model as it is.
        precision: "fp32" leaves the model's types as they are. "fp16" and "int8" reduce them inside the graph.
            "int8" is "int8-static" where the model must run on a GPU, and else "int8-dynamic".
        device: "auto", "cpu", "gpu" or a list of GPU ids.
        instances: How many copies of the model to run, or a list of `InstanceGroup`.
        max_batch_size: The most rows that Triton may merge from different callers. The build fails if a probe
            sees rows interact. 0 never merges. By default, exported graphs do and Python code does not.
        target: The Triton release ("25.09") or image that must load it. By default, 23.12 and all later.
        env: For Python code, the environment to pack: requirements as a list or a file, environment.yml, a
            conda prefix, a packed .tar.gz, or "auto" to pin what the code imports. With a `target` the
            default is "auto", and False packs none.
        files: The files and folders that Python code finds in `model_dir`: a list, or a dict by place.
        config: Any other `ModelConfig` fields, as a dict or as pbtxt text.
        tolerance: A `Tolerance`, or a dict of them by output. By default it suits each output's type.
        ranges: The lowest and highest value that an input can hold, as in `{"pixels": (0, 1)}`, to keep
            the probes within them.
        accelerator: "tensorrt" has ONNX Runtime compile the model with TensorRT as the server loads it.
        bounds: For TensorRT, the sizes of dynamic axes as (min, max) or (min, opt, max): by label, as in
            `{"seq": (1, 512)}`, or by input and axis, as in `{"ids": {1: (1, 128, 512)}}`.
        machine: For a Hugging Face model, the one that will serve it, which decides instances and threads: a
            number of cores, or an instance type such as "ml.c6i.2xlarge". By default, this one.
        engine: For a generating model: "ctranslate2", "transformers" or "vllm". By default it suits the model.
        tensor_parallel: For a generating model, how many GPUs share one copy of it.
        warmup: Whether Triton runs an example before it reports the model ready. By default, for networks.
        load_check: Whether to load the model in the embedded Triton and replay the examples there.
        overwrite: Discard edits made to config.pbtxt since the last build. By default they are kept.

    Raises:
        ParityError: The built model answers differently from the source.
        BuildError: Anything else stops the build.
    """
    repository = Path(path).resolve()
    with _as_build_errors(), contextlib.ExitStack() as stack:
        destination = Destination(repository, name, version, overwrite)
        stage = stack.enter_context(staging_area(repository))
        release = None if target is None else resolve_target(target)
        job = Job(
            name,
            Checking(examples, dynamic or {}, ranges or {}, tolerance),
            Conversion(format, accelerator, Precision(precision), bounds or {}),
            Serving(release, device, instances, max_batch_size, config, warmup),
            Packaging(env, files),
            HubSettings(task, machine, engine, tensor_parallel),
            Workspace(repository, stage, stage / "work", stack),
        )
        artifacts = build_source(source, job)
        with locked_repository(repository):
            staged = stage_models(artifacts, destination, stage)
            check_in_triton(staged, repository, release, load_check)
            folders = [model.folder for model in staged]
            stale = destination.stale_parts(folders)
            publish(folders, stale, repository, stage)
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
            f"The build could not read or write its files, and changed nothing: {error}"
        ) from error


def _announce(path: Path, staged: list[StagedModel]) -> Repository:
    name, version = staged[-1].artifact.name, staged[-1].version
    speeds = {(model.artifact.name, model.version): model.artifact.report.speed for model in staged}
    built = built_repository(path, name, speeds)
    for model in staged:
        for warning in model.artifact.report.warnings:
            logger.warning("Model '%s': %s.", model.artifact.name, warning)
    logger.info("Built '%s' in %s\n%s", name, built.path, built.report(name, version), extra={"result": True})
    return built
