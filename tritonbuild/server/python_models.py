"""Getting Python models ready for the embedded server: their environments, and the Python they need."""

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
    stub_misfits,
    unpacked,
)
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.signing import is_signed
from tritonbuild.repository.targets import EMBEDDED, resolve_target


def prepare_python_model(model: Path, config: ModelConfig, python: str, scratch: Path) -> ModelConfig | None:
    """Refuse a model that the embedded stubs would corrupt or crash on. `python` is the server's own version.

    Returns:
        For a model with an environment, its config pointed at an unpacked copy linked from `scratch`.
    """
    path = env_path(model, config)
    if path is None:
        _check_pickles(model, python, "the embedded server")
        return None
    try:
        if not path.exists():
            raise ServeError(f"its {ENV_KEY} names {path}, which does not exist.")
        prefix = path if path.is_dir() else unpacked(path, _verified_digest(model, path))
        facts = inspect_env(prefix)
    except TritonBuildError as error:
        raise ServeError(f"Model '{model.name}' cannot be served: {error}") from error
    found = [str(misfit) for misfit in stub_misfits(facts, resolve_target(EMBEDDED))]
    if facts.platform != host_platform():
        found.append(f"it is for {facts.platform}, and this machine is {host_platform()}")
    if not (prefix / "lib" / f"libpython{facts.python}.so.1.0").exists():
        found.append("it has no shared libpython; add conda-forge's 'libpython'")
    if found:
        raise RuntimeUnavailable(
            f"The embedded server cannot use the environment of model '{model.name}': {'. Also, '.join(found)}."
        )
    _check_pickles(model, facts.python, "its environment")
    # Triton resolves a link to the folder itself, and then passes the path to a shell unquoted.
    scratch.mkdir(parents=True)
    for entry in prefix.iterdir():
        (scratch / entry.name).symlink_to(entry)
    changed = type(config)()
    changed.CopyFrom(config)
    changed.parameters[ENV_KEY].string_value = str(scratch)
    return changed


def needed_packages(models: Iterable[Path]) -> set[str]:
    """The distributions that specs without an environment expect the server to have."""
    return {name for model in models for needs in _requirements(model) for name in needs.get("packages", ())}


def _verified_digest(model: Path, archive: Path) -> str | None:
    """`serve` has just hashed every file of a signed model."""
    manifest = read_manifest(model) if is_signed(model) and archive.parent == model else None
    return manifest.files.get(archive.name) if manifest else None


def _requirements(model: Path) -> list[dict[str, Any]]:
    manifest = read_manifest(model)
    return [record.requires for record in manifest.versions.values()] if manifest else []


def _check_pickles(model: Path, python: str, owner: str) -> None:
    for needs in _requirements(model):
        if (needed := needs.get("python")) not in (None, python):
            raise RuntimeUnavailable(
                f"The code of model '{model.name}' was pickled by value under Python {needed}, and {owner} has "
                f"Python {python}. Put the class in a file and build it as 'file.py:Class', or build and serve "
                "under one Python from 3.10 to 3.12."
            )
