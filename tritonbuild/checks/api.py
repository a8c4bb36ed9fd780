"""`check`."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tritonbuild.checks.findings import Fault, Finding
from tritonbuild.checks.model import Model, is_file, is_folder, read_model
from tritonbuild.checks.rules import advice, ensembles, layout, scheduling, tensors
from tritonbuild.checks.rules import target as release
from tritonbuild.checks.rules.onnx_model import onnx_model
from tritonbuild.checks.rules.python_model import python_model
from tritonbuild.checks.rules.sagemaker import sagemaker
from tritonbuild.checks.rules.warmup import warmup
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.cores import usable_cores
from tritonbuild.repository import archive
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.targets import Target, release_in, resolve_target

_CONFIG_RULES = (
    layout.identity,
    tensors.tensors,
    tensors.batch_tensors,
    scheduling.dynamic_batching,
    scheduling.sequence_batching,
    scheduling.response_cache,
    warmup,
    ensembles.structure,
    layout.files,
    onnx_model,
)


def check(repo_or_path: Repository | str | os.PathLike[str], target: str | None = None) -> list[Finding]:
    """Find all that would keep a repository from loading or from answering rightly. Nothing in it is run.

    Args:
        repo_or_path: Any Triton repository, or a model.tar.gz for SageMaker.
        target: The release ("25.09") or image that must load it. Without one, only what no release accepts counts.

    Returns:
        The findings, by model and by line. An empty list for a sound repository.

    Raises:
        TritonBuildError: There is no such repository, or the archive cannot be read.
    """
    path = Path(repo_or_path)
    facts = None if target is None else resolve_target(target)
    if target is not None and release_in(target) is None:  # Another release's facts could give false errors.
        facts = None
    if not is_file(path):
        if not is_folder(path):
            raise TritonBuildError(f"There is no model repository or archive at {path}.")
        return _check_root(path, facts, "sagemaker" in (target or ""), False)
    with tempfile.TemporaryDirectory() as scratch:
        archive.unpack(path, Path(scratch))
        return _check_root(Path(scratch), facts, True, True)


def check_models(
    root: Path, names: Sequence[str], target: Target | None, gpus: int | None = None, hashes: bool = True
) -> tuple[list[Finding], dict[str, Model]]:
    """The findings for these models, and the models as they were read.

    `gpus` is how many the server has, where that is known. `hashes` compares files with their manifests.
    """
    findings, models = [], {}
    for name in names:
        try:
            models[name] = read_model(root / name)
        except OSError as error:
            findings.append(_unreadable(name, error))
    if target is not None and (target.image or "").endswith("-cpu"):
        gpus = 0
    cores = usable_cores()
    for name, model in models.items():
        try:
            faults = dict.fromkeys(_faults(model, models, target, gpus, cores, hashes))
        except OSError as error:
            findings.append(_unreadable(name, error))
            continue
        findings += sorted(
            map(model.finding, faults), key=lambda found: (found.file, found.line or 0, found.message)
        )
    return findings, models


def require_sound(
    repository: Repository,
    names: Sequence[str],
    error: type[TritonBuildError],
    later_fields: bool = False,
    target: Target | None = None,
) -> None:
    """Raise `error` with every error in these models that no image would mend, and any field that `target` lacks.

    With `later_fields`, a model with a config field that we do not know is let through, for a Triton that may.
    """
    findings, models = check_models(repository.path, names, None, hashes=False)
    findings += [m.finding(fault) for m in models.values() if target for fault in release.fields(m, target)]
    excused = {name for name, model in models.items() if later_fields and model.parsed.unknown_fields}
    if errors := [found for found in findings if found.severity == "error" and found.model not in excused]:
        raise error("\n".join(["Triton would refuse this:", *map(str, errors)]))


def _check_root(root: Path, target: Target | None, for_sagemaker: bool, is_archive: bool) -> list[Finding]:
    if is_file(root / CONFIG_FILE):
        message = f"{CONFIG_FILE} is at the top, so this is one model's folder and no repository."
        fix = "Pack the model's folder itself, as in model/config.pbtxt. Only a multi-model endpoint takes this form."
        return [
            Finding("error", None, CONFIG_FILE, message, fix if is_archive else "Check the folder above it.")
        ]
    try:
        names = sorted(entry.name for entry in root.iterdir() if is_folder(entry))
    except OSError as error:
        raise TritonBuildError(f"Cannot read {root}: {error.strerror}.") from error
    if not names:
        return [
            Finding(
                "error" if is_archive else "warning",
                None,
                ".",
                "There is no model.",
                "Put each model in a folder of its own.",
            )
        ]
    findings, models = check_models(root, names, target)
    return [*findings, *(sagemaker(models) if for_sagemaker else ())]


def _faults(
    model: Model,
    models: Mapping[str, Model],
    target: Target | None,
    gpus: int | None,
    cores: int,
    hashes: bool,
) -> Iterator[Fault]:
    yield from model.parsed.faults
    identified = (
        model.config.backend or model.config.platform or model.present_versions or model.parsed.positions
    )
    if identified:
        yield from layout.versions(model)
    if hashes:
        yield from advice.manifest(model)
    if model.parsed.config is None:
        return
    # A field that could not be read would be reported again as missing.
    spoilt = {fault.position[0] for fault in model.parsed.faults if fault.position}
    for fault in _config_faults(model, models, target, gpus, cores):
        is_echo = spoilt and " has no " in fault.message and _is_within(model, fault, spoilt)
        if not is_echo and fault.where not in model.parsed.unread:
            yield fault


def _config_faults(
    model: Model, models: Mapping[str, Model], target: Target | None, gpus: int | None, cores: int
) -> Iterator[Fault]:
    for rule in _CONFIG_RULES:
        yield from rule(model)
    yield from scheduling.instance_groups(model, gpus)
    yield from ensembles.members(model, models)
    yield from python_model(model, target.python if target else None)
    yield from advice.speed(model, cores)
    yield from release.backend(model, target)
    if target is not None:
        yield from release.fields(model, target)
        yield from release.needs(model, target)
        yield from release.cuda(model, target) if gpus != 0 else ()


def _is_within(model: Model, fault: Fault, lines: set[int]) -> bool:
    where = fault.where
    return isinstance(where, tuple) and any(
        path[: len(where)] == where and line in lines for path, (line, _) in model.parsed.positions.items()
    )


def _unreadable(name: str, error: OSError) -> Finding:
    return Finding(
        "error",
        name,
        name,
        f"A file cannot be read: {error}.",
        "Make it readable, also for the server's user.",
    )
