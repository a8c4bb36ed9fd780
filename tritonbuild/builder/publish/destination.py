"""Where a build goes, and what is there already."""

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
    """Making one refuses a place that a build must not write to, before any slow work starts."""

    repository: Path
    name: str
    version: int | None
    overwrite: bool

    def __post_init__(self) -> None:
        if (self.repository / configs.CONFIG_FILE).exists():
            raise BuildError(f"{self.repository} is one model's folder. Build into the repository above it.")
        if self.version is not None:
            check_whole("version", self.version, 1)
        present_manifest(self.repository / check_name(self.name), None)

    def stale_parts(self, staged: Sequence[Path]) -> list[str]:
        """The parts that an earlier build of this model wrote, and that nothing calls once `staged` are in."""
        earlier = present_manifest(self.repository / self.name, None)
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


def present_manifest(destination: Path, owner: str | None) -> Manifest | None:
    """The manifest of the model that a build would replace. Refuses a folder that is not its to replace.

    `owner` is the model being built, where `destination` is to hold one of its parts.
    """
    if destination.is_symlink():
        raise BuildError(f"{destination} is a link. Build into the repository that it points into.")
    if not destination.exists() or (destination.is_dir() and not any(destination.iterdir())):
        return None
    manifest = read_manifest(destination)
    if manifest is None:
        raise BuildError(
            f"{destination} exists and was not built by tritonbuild (it has no {MANIFEST_FILE}), so it is left "
            "alone. Choose another name, or move it away."
        )
    if manifest.owner != owner:
        whose = f"a part of model '{manifest.owner}'" if manifest.owner else "a model of its own"
        raise BuildError(
            f"{destination} is {whose}, so it is left alone. Choose another name, or move it away."
        )
    return manifest


def versions_in(folder: Path) -> list[int]:
    entries = folder.iterdir() if folder.is_dir() else ()
    return sorted(int(entry.name) for entry in entries if is_version(entry))
