"""Reads a project file into the models and deployments that it describes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.imports import split_reference
from tritonbuild.project.mistakes import find_mistakes, nearest
from tritonbuild.project.schema import OPTIONS
from tritonbuild.project.secrets import find_secrets
from tritonbuild.repository.project_file import (
    PROJECT_FILE,
    find_project_file,
    parse_project_file,
    repository_of,
)

_MAX_MISTAKES = 10


@dataclass(frozen=True)
class Model:
    """A table under `models`.

    Attributes:
        own: The keys of the table.
        defaults: The keys from the top of the file that the table does not set.
    """

    name: str
    own: Mapping[str, Any]
    defaults: Mapping[str, Any]

    @property
    def options(self) -> dict[str, Any]:
        return {**self.defaults, **self.own}

    @property
    def is_code(self) -> bool:
        return split_reference(self.own.get("source", "")) is not None

    @property
    def steps(self) -> list[Mapping[str, Any]]:
        return [{"source": step} if isinstance(step, str) else step for step in self.own.get("steps", ())]


@dataclass(frozen=True)
class Project:
    """A valid project file. `target` is the default for its models."""

    file: Path
    repository: Path
    models: Mapping[str, Model]
    deployments: Mapping[str, Mapping[str, Any]]
    target: str | None

    @property
    def root(self) -> Path:
        return self.file.parent

    def require_models(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.models:
                raise TritonBuildError(
                    f"{self.file} has no model named '{name}'. The nearest is '{nearest(name, self.models)}'."
                )

    def deployed_name(self, deployment: str) -> str:
        """Return the name that a deployment has on its platform."""
        table = self.deployments[deployment]
        return str(table.get("endpoint_name") or table.get("deployment_name") or deployment)

    def kubeconfig(self, deployment: str) -> str | None:
        path = self.deployments[deployment].get("kubeconfig")
        return path and str(self.root / Path(path).expanduser())

    def refuse(self, mistakes: Iterable[str]) -> None:
        _refuse(self.file, mistakes)


def open_project(alternative: str) -> Project:
    """Read the project file of the current folder. `alternative` is what the user can do without one."""
    if (path := find_project_file(Path.cwd())) is None:
        raise TritonBuildError(
            f"There is no {PROJECT_FILE} in {Path.cwd()} or in any folder above it. Create one with "
            f"`tritonbuild init`, or {alternative}."
        )
    return read_project(path)


def project_with_deployment(name: str) -> Project | None:
    """Return the project of the current folder, if it has a deployment with this name."""
    project = _project_for(name)
    return project if project and name in project.deployments else None


def refuse_near_miss(name: str) -> None:
    """Reject a name that is not a path, if it may have been meant as one of the project's deployments."""
    if not Path(name).exists() and (project := _project_for(name)) and project.deployments:
        raise TritonBuildError(
            f"'{name}' is neither a folder nor a deployment in {project.file}. The nearest deployment is "
            f"'{nearest(name, project.deployments)}'."
        )


def _project_for(name: str) -> Project | None:
    path = find_project_file(Path.cwd()) if re.fullmatch(r"\w[\w.-]*", name) else None
    if path is None:
        return None
    try:
        return read_project(path)
    except TritonBuildError:
        # A mistake in the project file must not block a command that does not need it.
        if Path(name).exists():
            return None
        raise


def read_project(path: Path) -> Project:
    table = parse_project_file(path)
    _refuse(path, find_secrets(table))  # This comes first, because other messages may repeat a value.
    _refuse(path, find_mistakes(table))
    defaults = {key: value for key, value in table.items() if key in OPTIONS}
    models = {
        name: Model(name, own, {key: value for key, value in defaults.items() if key not in own})
        for name, own in table["models"].items()
    }
    project = Project(
        path, repository_of(path, table), models, table.get("deployments", {}), table.get("target")
    )
    project.refuse(_misplaced(project))
    return project


def _misplaced(project: Project) -> Iterator[str]:
    if project.root.is_relative_to(project.repository):
        yield (
            "The key `repository` names a folder that contains the project, and Triton would try to load every "
            'folder in it. Use a folder of its own, such as "models".'
        )


def _refuse(path: Path, found: Iterable[str]) -> None:
    mistakes = list(found)
    if len(mistakes) == 1:
        raise TritonBuildError(f"{path}: {mistakes[0]}")
    if mistakes:
        lines = "".join(f"\n- {mistake}" for mistake in mistakes[:_MAX_MISTAKES])
        first = f". These are the first {_MAX_MISTAKES}" if len(mistakes) > _MAX_MISTAKES else ""
        raise TritonBuildError(f"{path} has {len(mistakes)} mistakes{first}:{lines}")
