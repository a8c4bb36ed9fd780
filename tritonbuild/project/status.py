"""Decides whether a model is out of date, by comparing its manifest with the project as it is now."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritonbuild import __version__
from tritonbuild.project.digests import MISSING, file_digest, path_digest, value_digest
from tritonbuild.project.file import Model
from tritonbuild.project.paths import declared_paths
from tritonbuild.repository.manifest import Manifest, read_manifest
from tritonbuild.repository.reader import Repository, dependencies, readable_config, with_dependencies
from tritonbuild.repository.signature import signature_to_json
from tritonbuild.repository.signing import rewrite_manifest


def option_digests(model: Model) -> dict[str, str]:
    return {key: value_digest(value) for key, value in sorted(model.options.items())}


def declared_digests(model: Model, root: Path) -> dict[str, str]:
    names = []
    for _, text in declared_paths(model, root):
        name = Path(text).as_posix()
        # A conda environment is too large to hash. Its packages tell enough.
        if (root / name / "conda-meta").is_dir():
            packages = (root / name).glob("lib/python*/site-packages")
            names += [f"{name}/conda-meta/", *(f"{name}/{own.relative_to(root / name)}/" for own in packages)]
        else:
            names.append(name)
    return {name: path_digest(root, name) for name in names}


def record_inputs(repository: Path, model: Model, files: Mapping[str, str]) -> None:
    """Write what a model was just built from into its manifest."""
    manifest = read_manifest(repository / model.name)
    assert manifest is not None
    found = Repository(repository)
    own = own_folders(repository, model.name)
    called = {name for folder in own for name in dependencies(readable_config(found, folder))} - own.keys()
    calls = {name: _model_digest(repository, name) for name in sorted(called)}
    record = {"options": option_digests(model), "files": dict(sorted(files.items())), "calls": calls}
    rewrite_manifest(repository / model.name, replace(manifest, project=record))


def own_folders(repository: Path, name: str) -> dict[str, Manifest]:
    """Return the manifests of a built model and of its parts, by folder."""
    folders = [repository / name, *sorted(repository.glob(f"{name}_*"))]
    manifests = {folder.name: read_manifest(folder) for folder in folders}
    return {
        folder: manifest
        for folder, manifest in manifests.items()
        if manifest and manifest.owner == (None if folder == name else name)
    }


def recorded_calls(repository: Path, name: str) -> dict[str, str]:
    manifest = read_manifest(repository / name)
    return manifest.project.get("calls", {}) if manifest else {}


def changed_calls(repository: Path, name: str) -> list[str]:
    return [
        f"it calls '{called}', which changed"
        for called, digest in recorded_calls(repository, name).items()
        if _model_digest(repository, called) != digest
    ]


def later_versions(model: Model, repository: Path) -> dict[int, bool]:
    """Return the versions that Triton would serve in place of the project's, and whether tritonbuild built each."""
    manifest = own_folders(repository, model.name).get(model.name)
    if manifest is None:
        return {}
    version = model.options.get("version", max(manifest.versions))
    return {
        own: own in manifest.versions for own in Repository(repository).versions(model.name) if own > version
    }


def why_out_of_date(model: Model, root: Path, repository: Path, tuned: Mapping[str, Any]) -> list[str]:
    """Return the reasons to build a model. There are none if it is up to date."""
    folders = own_folders(repository, model.name)
    if (manifest := folders.get(model.name)) is None:
        return ["it is not in the repository"]
    if not manifest.project:
        return ["it was not built from the project file"]
    before, now = manifest.project.get("options", {}), option_digests(model)
    reasons = [f"the key `{key}` changed" for key in {**now, **before} if before.get(key) != now.get(key)]
    for name, digest in manifest.project.get("files", {}).items():
        if (present := path_digest(root, name)) != digest:
            reasons.append(f"{name} {'was removed' if present == MISSING else 'changed'}")
    version = model.options.get("version", max(manifest.versions))
    if (
        version in manifest.versions
        and (built := manifest.versions[version].tools["tritonbuild"]) != __version__
    ):
        reasons.append(f"it was built by tritonbuild {built}")
    reasons += [f"its version {own} would be served instead" for own in later_versions(model, repository)]
    if any(own.tuned.get("saved") != tuned.get(folder) for folder, own in folders.items()):
        reasons.append("its tuned settings changed")
    return [*reasons, *changed_calls(repository, model.name), *_damage(repository, folders, version)]


def _damage(repository: Path, folders: Mapping[str, Manifest], version: int) -> Iterator[str]:
    """Yield the built files that are missing or changed. The config and other shared files may be edited."""
    for name, manifest in folders.items():
        number = version if version in manifest.versions else max(manifest.versions)
        built = {f"{number}/{file}": digest for file, digest in manifest.versions[number].files.items()}
        for file in (*manifest.files, *built):
            if not (path := repository / name / file).is_file():
                yield f"its file {name}/{file} is missing"
            elif file in built and file_digest(path) != built[file]:
                yield f"its file {name}/{file} was modified"
        for called in dependencies(readable_config(Repository(repository), name)):
            if not (repository / called).is_dir() and called not in manifest.project.get("calls", {}):
                yield f"its part '{called}' is missing"


def _model_digest(repository: Path, name: str) -> str:
    """Hash what a caller of a model depends on, which is its signature and its files, but not its settings."""
    if not (repository / name).is_dir():
        return MISSING
    parts: list[Any] = []
    for own in with_dependencies(Repository(repository), [name]):
        if manifest := read_manifest(repository / own):
            parts += [signature_to_json(manifest.signature), manifest.versions[max(manifest.versions)].files]
        else:
            parts.append(path_digest(repository, own))
    return value_digest(parts)
