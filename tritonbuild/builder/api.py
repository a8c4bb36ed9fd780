"""`build`."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tritonbuild.builder import options as checked
from tritonbuild.builder.folder import present_manifest, stage_model
from tritonbuild.builder.network import build_network
from tritonbuild.builder.options import Device, InstanceGroup, Options
from tritonbuild.builder.proof import load_check as triton
from tritonbuild.builder.proof.compare import Tolerances
from tritonbuild.builder.sources.resolve import load_reference, open_network
from tritonbuild.builder.staging import locked_repository, publish, staging_area
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.repository.config import CONFIG_FILE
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
    format: str | None = None,
    precision: str = "fp32",
    device: Device = "auto",
    instances: int | Sequence[InstanceGroup] | None = None,
    max_batch_size: int | None = None,
    target: str | None = None,
    config: Mapping[str, Any] | str | None = None,
    tolerance: Tolerances = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    warmup: bool | None = None,
    load_check: bool = True,
    overwrite: bool = False,
) -> Repository:
    """Add a model to a Triton repository, after proving that it loads and gives the source's answers.

    A build that fails or is killed leaves the repository as it was.

    Args:
        source: A `torch.nn.Module` or `ExportedProgram`, the path of a .onnx or .pt2 file, or "file.py:object".
        path: The repository. Its other models, and this model's other versions, are left alone.
        version: By default the latest version is replaced, or 1 is written.
        examples: A list of calls, or one call: an array or tensor, a tuple by position or a dict by name.
            Axis 0 is the batch, and an axis that differs between examples is dynamic.
        dynamic: Further dynamic axes, as in `{"ids": {1: "seq"}}`. A shared label means equal sizes.
        format: "onnx".
        precision: "fp32", which leaves the model's types as they are.
        device: "auto", "cpu", "gpu" or a list of GPU ids.
        instances: How many copies of the model to run, or a list of `InstanceGroup`.
        max_batch_size: None batches if rows are proven independent, and 0 never does. With any other
            number the build fails unless they are.
        target: The Triton release ("25.09") or image that must load it. By default, 23.12 and all later.
        config: Any other `ModelConfig` fields, as a dict or as pbtxt text.
        tolerance: A `Tolerance`, or a dict of them by output. By default it suits each output's type.
        ranges: The lowest and highest value that an input can hold, as in `{"pixels": (0, 1)}`, to keep
            the probes within them.
        warmup: Whether Triton runs an example before it reports the model ready. By default it does.
        load_check: Whether to load the model in the embedded Triton and replay the examples there.
        overwrite: Discard edits made to config.pbtxt since the last build. By default they are kept.

    Raises:
        ParityError: The built model answers differently from the source.
        BuildError: Anything else stops the build.
    """
    if format not in (None, "onnx"):
        raise BuildError(f"format must be 'onnx', not {format!r}.")
    if precision != "fp32":
        raise BuildError(f"precision must be 'fp32', not {precision!r}.")
    if version is not None:
        checked.check_whole("version", version, 1)
    repository = Path(path).resolve()
    try:
        options = Options(
            name=checked.check_name(name),
            version=version,
            examples=examples,
            dynamic=dynamic or {},
            groups=checked.instance_groups(instances, device),
            config=checked.extra_config(config),
            max_batch_size=checked.batch_limit(max_batch_size, config),
            target=None if target is None else resolve_target(target),
            tolerance=tolerance,
            ranges=ranges or {},
            warmup=warmup,
            load_check=load_check,
            overwrite=overwrite,
        )
        _build(source, repository, options)
    except BuildError:
        raise
    except TritonBuildError as error:
        raise BuildError(str(error)) from error
    except OSError as error:
        raise BuildError(
            f"The build could not read or write its files, and changed nothing: {error}"
        ) from error
    built = built_repository(Path(path), name)
    logger.info("Built '%s' in %s\n%s", name, built.path, built.report(name, version), extra={"result": True})
    return built


def _build(source: Any, repository: Path, options: Options) -> None:
    destination = repository / options.name
    if (repository / CONFIG_FILE).exists():
        raise BuildError(f"{repository} is one model's folder. Build into the repository above it.")
    with staging_area(repository) as stage:
        present_manifest(destination)  # Refuse a foreign folder before the slow part.
        with open_network(*load_reference(source, options.examples)) as network:
            artifact = build_network(network, options, stage / "work")
            with locked_repository(repository):
                staged = stage_model(artifact, options, destination, stage / "models" / options.name)
                if options.load_check:
                    staged.record(triton.check_in_triton(staged, options.target))
                else:
                    staged.record(triton.skipped("load_check is off"))
                publish(staged.folder, destination, stage)
