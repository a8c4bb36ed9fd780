"""`check`."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tritonbuild.checks.findings import Fault, Finding, Severity
from tritonbuild.checks.model import Context, Model, is_file, is_folder, read_model
from tritonbuild.checks.rules.sagemaker import sagemaker
from tritonbuild.checks.rules.table import RULES, About
from tritonbuild.checks.rules.target import fields
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository import archive
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.targets import Target, release_in, resolve_target

# A field that could not be read would be reported again under these codes.
_ABSENCES = ("missing-field", "warmup-skipped")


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
    context = Context(target, models, gpus, hashes)
    for name, model in models.items():
        try:
            faults = dict.fromkeys(_faults(model, context))
        except OSError as error:
            findings.append(_unreadable(name, error))
            continue
        own = map(model.finding, faults)
        findings += sorted(own, key=lambda found: (found.file, found.line or 0, found.message))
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
    findings += [m.finding(fault) for m in models.values() for fault in fields(m, Context(target))]
    excused = {found.model for found in findings if later_fields and found.code == "unknown-field"}
    if errors := [found for found in findings if found.severity == "error" and found.model not in excused]:
        raise error("\n".join(["Triton would refuse this:", *map(str, errors)]))


def _check_root(root: Path, target: Target | None, for_sagemaker: bool, is_archive: bool) -> list[Finding]:
    if is_file(root / CONFIG_FILE):
        message = f"{CONFIG_FILE} is at the top, so this is one model's folder and no repository."
        fix = "Pack the model's folder itself, as in model/config.pbtxt. Only a multi-model endpoint takes this form."
        fix = fix if is_archive else "Check the folder above it."
        return [Finding("error", None, CONFIG_FILE, message, fix, code="not-a-repository")]
    try:
        names = sorted(entry.name for entry in root.iterdir() if is_folder(entry))
    except OSError as error:
        raise TritonBuildError(f"Cannot read {root}: {error.strerror}.") from error
    if not names:
        severity: Severity = "error" if is_archive else "warning"
        fix = "Put each model in a folder of its own."
        return [Finding(severity, None, ".", "There is no model.", fix, code="empty-repository")]
    findings, models = check_models(root, names, target)
    return [*findings, *(sagemaker(models) if for_sagemaker else ())]


def _faults(model: Model, context: Context) -> Iterator[Fault]:
    yield from model.parsed.faults
    for rule, about in RULES.items():
        if about is About.FILES or model.parsed.config is not None:
            yield from (fault for fault in rule(model, context) if not _is_echo(model, fault))


def _is_echo(model: Model, fault: Fault) -> bool:
    """Whether the fault only follows from a field that the parser has reported."""
    parsed, where = model.parsed, fault.where
    if fault.code in _ABSENCES:
        spoilt = {own.position[0] for own in parsed.faults if own.position}
        lines = (line for path, (line, _) in parsed.positions.items() if path[: len(where)] == where)
        if spoilt and not spoilt.isdisjoint(lines):
            return True
    return where in parsed.unread


def _unreadable(name: str, error: OSError) -> Finding:
    fix = "Make it readable, also for the server's user."
    return Finding("error", name, name, f"A file cannot be read: {error}.", fix, code="unreadable-file")
