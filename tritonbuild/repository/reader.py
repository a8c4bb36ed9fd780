"""Reads a model repository, whether or not tritonbuild built it."""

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

MODEL_NAME = r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}"
# A folder with one of these files is a source model, not a repository.
SOURCE_MARKERS = {"config.json", "modules.json", "saved_model.pb", "MLmodel"}


class Repository:
    """A Triton model repository on disk.

    `build` returns one, and you can open any existing repository by its path. Nothing is cached, so every method
    reads the current files. A `Repository` can be passed wherever a path is accepted.

    If you do not pass `name` to a method, it uses the default model, which is the first of these that exists:

    1. The model that was just built, if `build` returned this object.
    2. The only model that no other model in the repository calls.
    3. The model named "model".

    Args:
        path: The folder that contains one subfolder for each model.

    Attributes:
        path: The absolute path of the repository.

    Raises:
        TritonBuildError: `path` is not a folder, or is the folder of a single model.

    Examples:
        >>> repo = tb.Repository("models")
        >>> repo.models
        ['model']
        >>> repo.path.name
        'models'
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = Path(path).absolute()
        self._built: str | None = None
        self._speeds: Mapping[tuple[str, int], str | None] = {}
        if self.path.is_file():
            raise TritonBuildError(
                f"{self.path} is a file, but a model repository is a folder. If the file is a model.tar.gz, extract "
                "it into a folder and use that. If it is a model, build it first."
            )
        if not self.path.is_dir():
            raise TritonBuildError(
                f"There is no model repository at {self.path}, because that folder does not exist. "
                "Use the path of the folder that contains the model folders."
            )
        if (self.path / CONFIG_FILE).is_file():
            raise TritonBuildError(
                f"{self.path} contains a {CONFIG_FILE}, so it is the folder of a single model and not a model "
                f"repository. Use its parent folder, {self.path.parent}."
            )

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"Repository({str(self.path)!r})"

    @property
    def models(self) -> list[str]:
        """The names of the models in alphabetical order, not including hidden folders."""
        return sorted(e.name for e in self.path.iterdir() if e.is_dir() and not e.name.startswith("."))

    def versions(self, name: str | None = None) -> list[int]:
        """List the versions of a model.

        Args:
            name: The model's name. If it is omitted, the repository's default model is used.

        Returns:
            The numbers of the model's version folders, in ascending order.

        Raises:
            TritonBuildError: The model does not exist, or `name` is omitted and there is no default model.

        Examples:
            >>> repo.versions("model")
            [1]
        """
        return sorted(int(entry.name) for entry in folder_of(self, name).iterdir() if is_version(entry))

    def config(self, name: str | None = None) -> ModelConfig:
        """Read a model's config.pbtxt.

        Args:
            name: The model's name. If it is omitted, the repository's default model is used.

        Returns:
            Triton's `ModelConfig` protobuf message, which is empty if the model has no config.pbtxt. Changing the
            message does not change the file.

        Raises:
            TritonBuildError: The model does not exist, `name` is omitted and there is no default model, or the config
                cannot be parsed.

        Examples:
            >>> config = repo.config()
            >>> config.backend, config.max_batch_size
            ('onnxruntime', 32)
        """
        path = folder_of(self, name) / CONFIG_FILE
        return configs.read(path) if path.is_file() else configs.parse("")

    def signature(self, name: str | None = None) -> Signature:
        """Read a model's inputs and outputs from its config.

        Args:
            name: The model's name. If it is omitted, the repository's default model is used.

        Returns:
            The inputs, outputs and maximum batch size that the config declares.

        Raises:
            TritonBuildError: The model does not exist, `name` is omitted and there is no default model, or the config
                cannot be parsed.

        Examples:
            >>> print(repo.signature())
            input   input: FP32[batch, 4]
            output  output: FP32[batch, 2]
        """
        return configs.signature_of(self.config(name))

    def report(self, name: str | None = None, version: int | None = None) -> Report | None:
        """Read the report that was stored when a model was built.

        Args:
            name: The model's name. If it is omitted, the repository's default model is used.
            version: The version number. The default is the latest version that tritonbuild built.

        Returns:
            The build's report, or None if tritonbuild did not build the model.

        Raises:
            TritonBuildError: The model or version does not exist, `name` is omitted and there is no default model, or
                the model's manifest is damaged or has a newer format.

        Examples:
            >>> report = repo.report("model", version=1)
            >>> report.checks[0].name, report.checks[0].status
            ('parity', 'passed')
        """
        folder = folder_of(self, name)
        manifest = read_manifest(folder)
        if manifest is None:
            return None
        version = max(manifest.versions) if version is None else version
        if version not in manifest.versions:
            raise TritonBuildError(
                f"Model '{folder.name}' has no build report for version {version}. "
                f"Choose one of the versions that tritonbuild built: {sorted(manifest.versions)}."
            )
        return replace(manifest.versions[version].report, speed=self._speeds.get((folder.name, version)))


def as_repository(value: Repository | str | os.PathLike[str]) -> Repository:
    return value if isinstance(value, Repository) else Repository(value)


def built_repository(path: Path, name: str, speeds: Mapping[tuple[str, int], str | None]) -> Repository:
    """Return a repository whose default model is `name`. `speeds` is keyed by model name and version."""
    repository = Repository(path)
    repository._built, repository._speeds = name, speeds
    return repository


def folder_of(repository: Repository, name: str | None) -> Path:
    return repository.path / choose_model(repository, name)


def latest_folder(repository: Repository, name: str) -> Path:
    """Return the folder of a model's latest version. Raises `IndexError` if it has no version."""
    return repository.path / name / str(repository.versions(name)[-1])


def choose_model(
    repository: Repository, name: str | None, among: list[str] | None = None, argument: str = "name"
) -> str:
    """Return `name` if that model exists, or the default model's name if `name` is None.

    `among` limits the choice to the models that a server has loaded. `argument` is the argument that an error
    tells the user to set.
    """
    if name is not None and among is None and name == Path(name).name and (repository.path / name).is_dir():
        return name  # Avoid listing the repository, which would be slow when repeated for many models.
    models = repository.models if among is None else among
    where = f"the repository {repository.path}" if among is None else f"the server for {repository.path}"
    if name is not None:
        if name not in models:
            raise TritonBuildError(f"There is no model named '{name}' in {where}. {_choices(models, 'Use')}")
        return name
    if repository._built in models:
        return repository._built
    if len(found := outermost(repository, models)) == 1:
        return found[0]
    if "model" in models:
        return "model"
    advice = _choices(models, f"Set the argument `{argument}` to")
    raise TritonBuildError(f"No model name was given, and {where} has no default model. {advice}")


def outermost(repository: Repository, among: list[str] | None = None) -> list[str]:
    """Return the models that no other model calls."""
    models = repository.models if among is None else among
    called = {name for model in models for name in dependencies(readable_config(repository, model))}
    return [model for model in models if model not in called]


def dependencies(config: ModelConfig) -> list[str]:
    """Return the models that a model calls directly."""
    steps = [step.model_name for step in config.ensemble_scheduling.step]
    called = [configs.parameter(config, key) for key in (configs.STREAM_KEY, CALLS_KEY)]
    return list(dict.fromkeys([*steps, *filter(None, called)]))


def with_dependencies(repository: Repository, names: list[str]) -> list[str]:
    """Return `names` and all the models in the repository that they call, directly or indirectly."""
    found = [choose_model(repository, name) for name in dict.fromkeys(names)]
    for name in found:
        steps = dependencies(readable_config(repository, name))
        found += [step for step in steps if step not in found and (repository.path / step).is_dir()]
    return found


def readable_config(repository: Repository, name: str) -> ModelConfig:
    """Return a model's config, or an empty config if it cannot be parsed.

    `check` reports the parse error. The config may still be valid for a newer Triton that has additional fields.
    """
    try:
        return repository.config(name)
    except TritonBuildError:
        return configs.parse("")


def _choices(models: list[str], action: str) -> str:
    return f"{action} one of these models: {', '.join(models)}." if models else "It has no models."
