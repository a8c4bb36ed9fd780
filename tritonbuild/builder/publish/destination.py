"""The location that a build writes to, and the models that already exist there."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.job import check_name
from tritonbuild.builder.settings import check_whole
from tritonbuild.errors import BuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.manifest import MANIFEST_FILE, Manifest, is_version, read_manifest
from tritonbuild.repository.reader import Repository, dependencies, with_dependencies


@dataclass(frozen=True)
class Destination:
    """The repository, model name and version that a build writes to.

    The constructor rejects a location that the build must not write to, so that it fails before any slow work.
    """

    repository: Path
    name: str
    version: int | None
    overwrite: bool

    def __post_init__(self) -> None:
        if (self.repository / configs.CONFIG_FILE).exists():
            raise BuildError(
                f"{self.repository} is the folder of a single model (it contains {configs.CONFIG_FILE}), not a model "
                f"repository. Build into its parent folder, {self.repository.parent}."
            )
        if self.version is not None:
            check_whole("The argument `version`", self.version, 1)
        existing_manifest(self.repository / check_name(self.name), None)

    def stale_parts(self, staged: Sequence[Path]) -> list[str]:
        """Return the supporting models from an earlier build that are unused once `staged` is published."""
        earlier = existing_manifest(self.repository / self.name, None)
        if earlier is None:
            return []
        repository, written = Repository(self.repository), {folder.name for folder in staged}
        called = set(dependencies(configs.parse(earlier.generated_config))) & set(repository.models)
        manifests = {
            n: read_manifest(repository.path / n) for n in with_dependencies(repository, sorted(called))
        }
        stale = {name for name, manifest in manifests.items() if manifest and manifest.owner == self.name}
        stale -= {*written, *dependencies(Repository(staged[-1].parent).config(self.name))}
        others = set(repository.models) - stale - written
        return sorted(stale - set(with_dependencies(repository, sorted(others)))) if stale else []


def existing_manifest(destination: Path, owner: str | None) -> Manifest | None:
    """Return the manifest of the model that the build would replace, or None if there is no such model.

    Raises `BuildError` if the build is not allowed to replace the folder. If `destination` is for a supporting
    model, such as a pipeline step, `owner` is the name of the main model that is being built.
    """
    if destination.is_symlink():
        raise BuildError(
            f"{destination} is a symbolic link to {destination.readlink()}, so the build will not replace it. Build "
            "into the repository that the link points into, or choose another model name with `tb.build(name=...)`."
        )
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return None
    manifest = read_manifest(destination)
    fix = "Choose another model name with `tb.build(name=...)`, or move that folder out of the repository."
    if manifest is None:
        raise BuildError(
            f"{destination} already exists and was not built by tritonbuild (it has no {MANIFEST_FILE}), so the "
            f"build will not replace it. {fix}"
        )
    if manifest.owner != owner:
        kind = f"a part of model '{manifest.owner}'" if manifest.owner else "a separate model"
        purpose = f"a part of model '{owner}'" if owner else "the new model"
        raise BuildError(
            f"The build needs the folder {destination} for {purpose}, but it already contains {kind}. {fix}"
        )
    return manifest


def versions_in(folder: Path) -> list[int]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(int(entry.name) for entry in entries if is_version(entry))
