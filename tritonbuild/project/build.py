"""Brings a project's repository up to date, changing either all the models that need it or none."""

import logging
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from tritonbuild.builder.publish.staging import MODELS_FOLDER, locked_repository, publish, staging_area
from tritonbuild.errors import BuildError
from tritonbuild.host.files import link_or_copy, remove_tree
from tritonbuild.project import status
from tritonbuild.project.file import Model, Project
from tritonbuild.project.order import build_order
from tritonbuild.project.paths import wrong_paths
from tritonbuild.project.toml_text import dotted
from tritonbuild.project.worker import Task, run_task
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.reader import Repository, dependencies, readable_config
from tritonbuild.tuning.saved import read_saved

logger = logging.getLogger(__name__)

_UNPINNED = re.compile(r"hf:(?!.*@[0-9a-f]{40}$)|models:/(?!m-|.*/\d+$)")


@dataclass(frozen=True)
class Entry:
    """The state of one model. A model that is "not in the file" was built from it earlier."""

    name: str
    status: Literal["up to date", "out of date", "built", "not in the file", "deleted"]
    reasons: Sequence[str] = ()


def survey(project: Project, names: Sequence[str] = ()) -> list[Entry]:
    """Return the state of the named models, or of the whole repository, without changing anything."""
    models, tuned = build_order(project, names), read_saved(project.file)
    project.refuse(dict.fromkeys(mistake for model in models for mistake in wrong_paths(project, model)))
    stale: dict[str, list[str]] = {}
    for model in models:
        reasons = status.why_out_of_date(model, project.root, project.repository, tuned)
        called = [name for name in status.recorded_calls(project.repository, model.name) if stale.get(name)]
        stale[model.name] = reasons or [f"it calls '{name}', which is out of date" for name in called]
    chosen = [name for name in project.models if name in stale]
    entries = [Entry(name, "out of date" if stale[name] else "up to date", stale[name]) for name in chosen]
    return entries + [Entry(name, "not in the file") for name in ([] if names else _removed(project))]


def build_project(
    project: Project,
    names: Sequence[str] = (),
    *,
    prune: bool = False,
    force: bool = False,
    overwrite: bool = False,
    **overrides: Any,
) -> list[Entry]:
    """Build the models that are out of date.

    `overwrite` applies only to the named models. `overrides` are arguments of `build` for this run only.
    """
    entries = survey(project, names)
    pending = ("out of date", "not in the file") if prune else ("out of date",)
    if not force and not any(entry.status in pending for entry in entries):
        return entries
    repository, models = project.repository, build_order(project, names)
    forced = set(names or project.models) if force else set()
    project.refuse(mistake for model in models for mistake in _hidden(project, model, prune))
    with staging_area(repository) as stage, locked_repository(repository):
        draft = _Draft(project, stage / "draft", overrides)
        removed = [] if names else _removed(project)
        pruned = [own for name in removed if prune for own in status.own_folders(repository, name)]
        stale = {entry.name for entry in entries if entry.status == "out of date"}
        # A step may have become a model of its own, with the same folder. Its pipeline then gives that up.
        moved = {own: name for name in stale for own in status.own_folders(repository, name) if own != name}
        moved = {own: name for own, name in moved.items() if own in stale}
        forced.update(moved.values())
        for name in (*pruned, *moved):
            (draft.path / name).unlink()
        built: dict[str, list[str]] = {}
        for model in models:
            reasons = status.why_out_of_date(model, project.root, draft.path, draft.tuned)
            if reasons or model.name in forced:
                built[model.name] = reasons or ["a rebuild was asked for"]
                draft.build(model, overwrite and model.name in names)
        # A pipeline in Python code may have begun to call a model that was rebuilt after it.
        for model in models:
            if reasons := status.changed_calls(draft.path, model.name):
                built.setdefault(model.name, reasons)
                draft.build(model)
        draft.publish(list(built), pruned, stage)
    # Surveying again caches the digests of the new files, so that the next build need not read them.
    entries = [
        Entry(e.name, "built", built[e.name]) if e.name in built else e for e in survey(project, names)
    ]
    return entries + [Entry(name, "deleted") for name in removed if prune]


def _hidden(project: Project, model: Model, prune: bool) -> Iterator[str]:
    for version, is_built in status.later_versions(model, project.repository).items():
        if not (prune and is_built):
            fix = (
                "Delete it with `tritonbuild build --prune`" if is_built else "Move it out of the repository"
            )
            yield (
                f"Triton would serve {project.repository / model.name / str(version)} in place of the version that "
                f"`{dotted(('models', model.name))}` describes. {fix}, or set the key `version` to a higher number."
            )


def _removed(project: Project) -> list[str]:
    folders = sorted(project.repository.glob("[!.]*/"))
    manifests = {own.name: read_manifest(own) for own in folders if own.name not in project.models}
    return [name for name, manifest in manifests.items() if manifest and manifest.project]


class _Draft:
    """The repository as it will be after the build. It starts with a link to each of the existing models."""

    def __init__(self, project: Project, path: Path, overrides: Mapping[str, Any]) -> None:
        self._project, self._overrides = project, overrides
        self.path, self.tuned = path, read_saved(project.file)
        path.mkdir()
        for name in Repository(project.repository).models:
            (path / name).symlink_to(project.repository / name)

    def build(self, model: Model, overwrite: bool = False) -> None:
        from tritonbuild.builder.publish.destination import Destination

        project = self._project
        logger.info("Building model '%s'", model.name)
        if _UNPINNED.match(source := model.own.get("source", "")):
            logger.warning(
                "Model '%s' is not rebuilt when %s changes. Pin it to a commit or a version number, and change that "
                "to get a newer one.",
                model.name,
                source,
            )
        files = status.declared_digests(model, project.root)
        try:
            if (self.path / model.name).is_symlink():
                Destination(project.repository, model.name, None, False)
            # A build does not replace a link. These are the folders that it may need.
            for link in filter(Path.is_symlink, (self.path / model.name, *self.path.glob(f"{model.name}_*"))):
                original = link.readlink()
                link.unlink()
                shutil.copytree(original, link, symlinks=True, copy_function=link_or_copy)
            for version in status.later_versions(model, self.path):
                for folder in status.own_folders(self.path, model.name):
                    remove_tree(self.path / folder / str(version))
            overrides = {**self._overrides, "overwrite": overwrite}
            files |= run_task(Task(project, model, self.path, overrides, self.tuned))
        except BuildError as error:
            raise BuildError(
                f"Model '{model.name}' of {project.file} could not be built, so the repository was not changed.\n"
                f"{error}"
            ) from error
        status.record_inputs(self.path, model, files)

    def publish(self, built: Sequence[str], pruned: Sequence[str], stage: Path) -> None:
        repository = self._project.repository
        # Parts come before the model that calls them, as in any build.
        new = [own for name in built for own in reversed(status.own_folders(self.path, name))]
        old = [own for name in built for own in status.own_folders(repository, name)]
        unused = [name for name in dict.fromkeys([*old, *pruned]) if not (self.path / name).exists()]
        self._check_unused(unused)
        (stage / MODELS_FOLDER).mkdir()
        staged = [(self.path / name).rename(stage / MODELS_FOLDER / name) for name in new]
        publish(staged, unused, repository, stage)

    def _check_unused(self, names: Sequence[str]) -> None:
        draft = Repository(self.path)
        for caller in draft.models:
            for name in set(dependencies(readable_config(draft, caller))) & set(names):
                raise BuildError(
                    f"Model '{name}' cannot be deleted, because '{caller}' calls it. Add it to {self._project.file} "
                    f"again, or remove '{caller}' too. The repository was not changed."
                )
