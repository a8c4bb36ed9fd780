"""Reading a model repository, ours or anyone's."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tritonbuild._backends.common.parameters import CALLS_KEY
from tritonbuild.errors import TritonBuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig
from tritonbuild.repository.manifest import is_version, read_manifest
from tritonbuild.repository.report import Report
from tritonbuild.repository.signature import Signature


class Repository:
    """A Triton model repository on disk. Every method reads the files as they are now.

    Where a method's `name` is left out it means the model that `build` has just written, else the only
    model that is not a step of another, else the one called "model".
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._built: str | None = None
        self._speeds: Mapping[tuple[str, int], str | None] = {}
        if not self.path.is_dir():
            raise TritonBuildError(f"There is no model repository at {self.path}: it is not a folder.")
        if (self.path / CONFIG_FILE).is_file():
            raise TritonBuildError(
                f"{self.path} holds a {CONFIG_FILE}, so it is one model's folder. "
                f"A repository is the folder above: {self.path.parent}."
            )

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Repository({str(self.path)!r})"

    @property
    def models(self) -> list[str]:
        """The names of the models, sorted. Hidden folders are left out."""
        return sorted(e.name for e in self.path.iterdir() if e.is_dir() and not e.name.startswith("."))

    def versions(self, name: str | None = None) -> list[int]:
        """The numbers of a model's version folders, in rising order."""
        return sorted(int(entry.name) for entry in folder_of(self, name).iterdir() if is_version(entry))

    def config(self, name: str | None = None) -> ModelConfig:
        """A model's `ModelConfig` message. It is empty where the model has no config.pbtxt."""
        path = folder_of(self, name) / CONFIG_FILE
        return configs.read(path) if path.is_file() else configs.parse("")

    def signature(self, name: str | None = None) -> Signature:
        """The inputs and outputs that a model's config declares."""
        return configs.signature_of(self.config(name))

    def report(self, name: str | None = None, version: int | None = None) -> Report | None:
        """What the build proved about a version, by default the latest. None for a foreign model."""
        folder = folder_of(self, name)
        manifest = read_manifest(folder)
        if manifest is None:
            return None
        version = max(manifest.versions) if version is None else version
        if version not in manifest.versions:
            raise TritonBuildError(
                f"Model '{folder.name}' has no built version {version}. It has {sorted(manifest.versions)}."
            )
        return replace(manifest.versions[version].report, speed=self._speeds.get((folder.name, version)))


def as_repository(value: Repository | str | os.PathLike[str]) -> Repository:
    return value if isinstance(value, Repository) else Repository(value)


def built_repository(path: Path, name: str, speeds: Mapping[tuple[str, int], str | None]) -> Repository:
    """A repository whose default model is the one just built. `speeds` are by model and version."""
    repository = Repository(path)
    repository._built, repository._speeds = name, speeds
    return repository


def folder_of(repository: Repository, name: str | None) -> Path:
    return repository.path / choose_model(repository, name)


def choose_model(repository: Repository, name: str | None, among: list[str] | None = None) -> str:
    """The model that a caller means, out of `among` or all."""
    if name is not None and among is None and name == Path(name).name and (repository.path / name).is_dir():
        return name  # Without listing the folder, which a pass over many models would do for each.
    models = repository.models if among is None else among
    if name is not None:
        if name not in models:
            raise TritonBuildError(f"{repository.path} has no model '{name}'. It has: {_listed(models)}.")
        return name
    if repository._built in models:
        return repository._built
    if len(found := outermost(repository, models)) == 1:
        return found[0]
    if "model" in models:
        return "model"
    raise TritonBuildError(f"Name the model that you mean. {repository.path} has: {_listed(models)}.")


def outermost(repository: Repository, among: list[str] | None = None) -> list[str]:
    """The models that no other calls."""
    models = repository.models if among is None else among
    called = {name for model in models for name in dependencies(readable_config(repository, model))}
    return [model for model in models if model not in called]


def dependencies(config: ModelConfig) -> list[str]:
    """The models that a model calls."""
    steps = [step.model_name for step in config.ensemble_scheduling.step]
    called = [configs.parameter(config, key) for key in (configs.STREAM_KEY, CALLS_KEY)]
    return list(dict.fromkeys([*steps, *filter(None, called)]))


def with_dependencies(repository: Repository, names: list[str]) -> list[str]:
    """`names` and all the models of the repository that they call, however indirectly."""
    found = [choose_model(repository, name) for name in dict.fromkeys(names)]
    for name in found:
        steps = dependencies(readable_config(repository, name))
        found += [step for step in steps if step not in found and (repository.path / step).is_dir()]
    return found


def readable_config(repository: Repository, name: str) -> ModelConfig:
    """Empty where it cannot be read. `check` says why, and a later Triton may know fields that we do not."""
    try:
        return repository.config(name)
    except TritonBuildError:
        return configs.parse("")


def _listed(models: list[str]) -> str:
    return ", ".join(models) or "no models"
