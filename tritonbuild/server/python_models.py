"""Prepares Python models for the embedded runtime: unpacks their environments and checks their Python version."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tritonbuild.errors import RuntimeUnavailable, ServeError, TritonBuildError
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.environments import (
    ENV_KEY,
    env_path,
    host_platform,
    inspect_env,
    stub_mismatches,
    unpacked,
)
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.signing import is_signed
from tritonbuild.repository.targets import EMBEDDED, resolve_target


def prepare_python_model(model: Path, config: ModelConfig, python: str, scratch: Path) -> ModelConfig | None:
    """Reject a model that would crash or return corrupt tensors in the embedded runtime.

    `python` is the version of the embedded runtime's own Python.

    Returns:
        For a model with a packed environment, a copy of its config that points to `scratch`, which is filled
        with links to the unpacked environment. None for any other model.
    """
    path = env_path(model, config)
    if path is None:
        _check_pickles(model, python, "the embedded runtime")
        return None
    try:
        if not path.exists():
            raise ServeError(
                f"The config parameter {ENV_KEY} points to {path}, which does not exist. "
                "Put the environment there, or correct the parameter."
            )
        prefix = path if path.is_dir() else unpacked(path, _verified_digest(model, path))
        facts = inspect_env(prefix)
    except TritonBuildError as error:
        raise ServeError(f"Model '{model.name}' cannot be served. {error}") from error
    found = [str(mismatch) for mismatch in stub_mismatches(facts, resolve_target(EMBEDDED))]
    if facts.platform != host_platform():
        found.append(
            f"it was built for {facts.platform}, but this machine is {host_platform()}; "
            f"serve the model on a {facts.platform} machine"
        )
    if not (prefix / "lib" / f"libpython{facts.python}.so.1.0").exists():
        found.append("it has no shared libpython; add the conda-forge package 'libpython'")
    if found:
        raise RuntimeUnavailable(
            f"The embedded runtime cannot use the packed environment of model '{model.name}': "
            f"{'. Also, '.join(found)}."
        )
    _check_pickles(model, facts.python, "its packed environment")
    # Link each entry instead of the folder. Triton would resolve a link to the folder and pass the real path,
    # which may contain spaces, to a shell without quoting it.
    scratch.mkdir(parents=True)
    for entry in prefix.iterdir():
        (scratch / entry.name).symlink_to(entry)
    changed = type(config)()
    changed.CopyFrom(config)
    changed.parameters[ENV_KEY].string_value = str(scratch)
    return changed


def needed_packages(models: Iterable[Path]) -> set[str]:
    """Return the distributions that specs without a packed environment expect the server to have."""
    return {name for model in models for needs in _requirements(model) for name in needs.get("packages", ())}


def _verified_digest(model: Path, archive: Path) -> str | None:
    """Return the archive's digest from the manifest if the model is signed, since `serve` has just verified it."""
    manifest = read_manifest(model) if is_signed(model) and archive.parent == model else None
    return manifest.files.get(archive.name) if manifest else None


def _requirements(model: Path) -> list[dict[str, Any]]:
    manifest = read_manifest(model)
    return [record.requires for record in manifest.versions.values()] if manifest else []


def _check_pickles(model: Path, python: str, owner: str) -> None:
    for needs in _requirements(model):
        if (needed := needs.get("python")) not in (None, python):
            raise RuntimeUnavailable(
                f"The code of model '{model.name}' was pickled by value and runs only under Python {needed}, but "
                f"{owner} has Python {python}. Build the model again under Python {python}, or move the class to a "
                "file and build it from 'file.py:Class', which works under any Python version."
            )
