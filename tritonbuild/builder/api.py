"""`build`."""

import contextlib
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.engines.tensorrt.builders import choose_builder
from tritonbuild.builder.publish.folder import StagedModel, present_manifest, stage_model, versions_in
from tritonbuild.builder.publish.load_check import check_in_triton
from tritonbuild.builder.publish.staging import MODELS_FOLDER, locked_repository, publish, staging_area
from tritonbuild.builder.settings import Bounds, Device, InstanceGroup, Options, checked, refuse_engine
from tritonbuild.builder.single import build_single
from tritonbuild.builder.sources.huggingface.adapter import build_hugging_face
from tritonbuild.builder.sources.huggingface.hub import is_hugging_face
from tritonbuild.builder.sources.pipeline.build import build_pipeline
from tritonbuild.builder.sources.pipeline.steps import Pipeline
from tritonbuild.builder.sources.table import load_reference
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.parity.policy import Tolerances
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.reader import Repository, built_repository, dependencies, with_dependencies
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
    if (repository / CONFIG_FILE).exists():
        raise BuildError(f"{repository} is one model's folder. Build into the repository above it.")
    try:
        with staging_area(repository) as stage:
            options = Options(
                repository=repository,
                stage=stage,
                name=name,
                version=version,
                examples=examples,
                dynamic=dynamic or {},
                task=task,
                machine=machine,
                engine=engine,
                tensor_parallel=tensor_parallel,
                format=format,
                precision=precision,
                accelerator=accelerator,
                bounds=bounds or {},
                device=device,
                instances=instances,
                max_batch_size=max_batch_size,
                target=None if target is None else resolve_target(target),
                env=env,
                files=files,
                config=config,
                tolerance=tolerance,
                ranges=ranges or {},
                warmup=warmup,
                load_check=load_check,
                overwrite=overwrite,
            )
            staged = _build(source, checked(options))
    except BuildError:
        raise
    except TritonBuildError as error:
        raise BuildError(str(error)) from error
    except OSError as error:
        raise BuildError(
            f"The build could not read or write its files, and changed nothing: {error}"
        ) from error
    speeds = {(model.folder.name, model.version): model.artifact.report.speed for model in staged}
    built = built_repository(Path(path), name, speeds)
    for model in staged:
        for warning in model.artifact.report.warnings:
            logger.warning("Model '%s': %s.", model.folder.name, warning)
    logger.info("Built '%s' in %s\n%s", name, built.path, built.report(name, version), extra={"result": True})
    return built


def _build(source: Any, options: Options) -> list[StagedModel]:
    repository, name = options.repository, options.name
    present_manifest(repository / name, None)  # Refuse a foreign folder before the slow part.
    if options.format == "tensorrt":
        choose_builder(options)  # Without a GPU, fail before the source is even loaded.
    source, examples = load_reference(source, options.examples)
    options = replace(options, examples=examples)
    with contextlib.ExitStack() as stack:
        artifacts = _maker(source, options)(source, options, options.stage / "work", stack)
        stack.enter_context(locked_repository(repository))
        version = options.version or max(versions_in(repository / name), default=1)
        staged = []
        for artifact in artifacts:
            own = artifact.options
            folder = options.stage / MODELS_FOLDER / own.name
            staged.append(
                stage_model(
                    artifact, folder, 1 if own.is_step else version, None if own.name == name else name
                )
            )
        check_in_triton(staged, options)
        publish([model.folder for model in staged], _stale_parts(options, staged), repository, options.stage)
    return staged


def _maker(source: Any, options: Options) -> Callable[..., list[Artifact]]:
    if is_hugging_face(source):
        return build_hugging_face
    if options.task is not None or options.machine is not None:
        raise BuildError(
            "`task` and `machine` are for Hugging Face models. For others, set `instances` or use `tune`."
        )
    refuse_engine(options)
    return build_pipeline if isinstance(source, Pipeline) else build_single


def _stale_parts(options: Options, staged: list[StagedModel]) -> list[str]:
    """The parts that an earlier build of this model wrote, and that nothing calls any more."""
    earlier = present_manifest(options.repository / options.name, None)
    if earlier is None:
        return []
    repository = Repository(options.repository)
    called = set(dependencies(configs.parse(earlier.generated_config))) & set(repository.models)
    stale = set(with_dependencies(repository, sorted(called)))
    stale = {
        part
        for part in stale
        if getattr(read_manifest(repository.path / part), "owner", None) == options.name
    }
    stale -= {model.folder.name for model in staged}
    stale -= set(dependencies(Repository(staged[-1].folder.parent).config(options.name)))
    others = set(repository.models) - {options.name, *stale, *(model.folder.name for model in staged)}
    return sorted(stale - set(with_dependencies(repository, sorted(others)))) if stale else []
