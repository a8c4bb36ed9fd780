"""Putting together a model's next folder: the new version, and all that stays of the present one."""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path

from tritonbuild import __version__
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.edits import DISCARD, keep_edits
from tritonbuild.builder.model_config import WARMUP_FOLDER, check_config, generate_config
from tritonbuild.builder.options import Options
from tritonbuild.errors import BuildError
from tritonbuild.host.files import link_or_copy
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.examples import Example, write_examples
from tritonbuild.repository.manifest import (
    MANIFEST_FILE,
    Manifest,
    VersionRecord,
    hash_shared_files,
    hash_version,
    is_version,
    read_manifest,
    write_manifest,
)
from tritonbuild.repository.report import Check
from tritonbuild.repository.signature import Signature

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagedModel:
    folder: Path
    version: int
    manifest: Manifest
    artifact: Artifact

    def record(self, check: Check) -> None:
        """Add a check to the new version's report."""
        own = self.manifest.versions[self.version]
        report = replace(own.report, checks=(*own.report.checks, check))
        self.manifest.versions[self.version] = replace(own, report=report)
        write_manifest(self.folder, self.manifest)


def present_manifest(destination: Path) -> Manifest | None:
    """The manifest of the model that a build would replace. Refuses a folder that is not ours."""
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
    return manifest


def stage_model(artifact: Artifact, options: Options, destination: Path, folder: Path) -> StagedModel:
    """Make `folder` the model as it should be after this build. `destination` is only read."""
    name = destination.name
    present = present_manifest(destination)
    existing = sorted(int(e.name) for e in destination.iterdir() if is_version(e)) if present else []
    version = options.version or max(existing, default=1)
    others = [number for number in existing if number != version]
    folder.mkdir(parents=True)
    if present is not None:
        if version in existing and version not in present.versions:
            raise BuildError(
                f"Version {version} of {destination} was not built by tritonbuild, so it is left alone. "
                "Choose another version, or move it away."
            )
        if others:
            _check_same_signature(present.signature, artifact.signature, others)
        _carry_over(destination, folder, version, present)

    generated = generate_config(name, artifact, options, folder, len(others) + 1)
    check_config(generated, name, artifact, "`config`")
    previous = None if present is None or options.overwrite else present.generated_config
    merged = keep_edits(destination / CONFIG_FILE, previous, generated)
    if merged.note:
        logger.warning("Model '%s': %s", name, merged.note)
        try:
            check_config(merged.config, name, artifact, f"The edited {destination / CONFIG_FILE}")
        except BuildError as error:
            raise BuildError(f"{error} Undo that, {DISCARD}.") from None
    (folder / CONFIG_FILE).write_bytes(merged.text)

    version_folder = artifact.folder.rename(folder / str(version))
    write_examples(version_folder, (Example(case.inputs, case.outputs) for case in artifact.examples))
    record = VersionRecord(
        replace(artifact.report, notes=(*artifact.report.notes, *filter(None, [merged.note]))),
        {"tritonbuild": __version__, **artifact.tools},
        (options.target.image or options.target.release) if options.target else None,
        artifact.requires,
        hash_version(version_folder),
    )
    kept = {number: present.versions[number] for number in others if present and number in present.versions}
    manifest = Manifest(
        artifact.signature, configs.render(generated), {**kept, version: record}, hash_shared_files(folder)
    )
    write_manifest(folder, manifest)
    return StagedModel(folder, version, manifest, replace(artifact, folder=version_folder))


def _carry_over(destination: Path, folder: Path, version: int, present: Manifest) -> None:
    """Keep the other versions and the user's own files, such as labels. Drop what a build writes anew."""
    warmups = configs.parse(present.generated_config).model_warmup
    ours = {CONFIG_FILE, MANIFEST_FILE, str(version)}
    ours |= {
        f"{WARMUP_FOLDER}/{i.input_data_file}"
        for w in warmups
        if w.name == "example"
        for i in w.inputs.values()
    }

    def dropped(parent: str, names: list[str]) -> list[str]:
        within = Path(parent).relative_to(destination)
        return [name for name in names if name == "__pycache__" or (within / name).as_posix() in ours]

    def copy(source: str, target: str) -> None:
        in_version = is_version(destination / Path(source).relative_to(destination).parts[0])
        (link_or_copy if in_version else shutil.copy2)(source, target)

    shutil.copytree(
        destination, folder, symlinks=True, ignore=dropped, copy_function=copy, dirs_exist_ok=True
    )
    if (folder / WARMUP_FOLDER).is_dir() and not any((folder / WARMUP_FOLDER).iterdir()):
        (folder / WARMUP_FOLDER).rmdir()


def _check_same_signature(old: Signature, new: Signature, others: list[int]) -> None:
    if old != new:
        raise BuildError(
            f"The versions of a model share one config, and version {', '.join(map(str, others))} has\n"
            f"{old}\nwith max_batch_size {old.max_batch_size}, while the new one has\n"
            f"{new}\nwith max_batch_size {new.max_batch_size}. "
            "Build it under another name, or remove the other versions."
        )
