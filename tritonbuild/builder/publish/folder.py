"""Assembling a model's new folder from the new version and the files that are kept from the existing folder."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritonbuild import __version__
from tritonbuild._backends.python.model import walk
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.publish.destination import Destination, existing_manifest, versions_in
from tritonbuild.builder.publish.edits import DISCARD_ADVICE, Merged, keep_edits
from tritonbuild.builder.publish.model_config import WARMUP_FOLDER, check_config, generate_config
from tritonbuild.builder.publish.staging import MODELS_FOLDER
from tritonbuild.builder.publish.versions import check_shared, match_existing_signature
from tritonbuild.errors import BuildError, SignatureError
from tritonbuild.host.files import link_or_copy
from tritonbuild.repository import config as configs
from tritonbuild.repository import signing
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.environments import ENV_FILE, ENV_KEY
from tritonbuild.repository.examples import MAX_REPLAYED, Example, write_examples
from tritonbuild.repository.manifest import (
    MANIFEST_FILE,
    Manifest,
    VersionRecord,
    hash_shared_files,
    hash_version,
    is_version,
    write_manifest,
)
from tritonbuild.repository.report import Check, OutputParity

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class StagedModel:
    folder: Path
    version: int
    manifest: Manifest
    artifact: Artifact

    def record(self, check: Check, outputs: Sequence[OutputParity] = ()) -> None:
        """Add a check to the new version's report. `outputs` is stored only if the report has no outputs yet."""
        own = self.manifest.versions[self.version]
        report = replace(
            own.report, checks=(*own.report.checks, check), outputs=own.report.outputs or tuple(outputs)
        )
        self.manifest.versions[self.version] = replace(own, report=report)
        self.write_manifest()

    def write_manifest(self) -> None:
        write_manifest(self.folder, self.manifest, signing.signing_key() if self.artifact.signed else None)


def stage_models(artifacts: Sequence[Artifact], into: Destination, stage: Path) -> list[StagedModel]:
    """Assemble the folder of each artifact in the staging area.

    The last artifact is the model that the user asked for. The others are its supporting models (its parts).
    """
    *parts, main = artifacts
    version = into.version or max(versions_in(into.repository / into.name), default=1)
    # An ensemble calls the latest version of each step. Any other model calls the version of its parts that has the
    # same number as its own.
    part_version = 1 if configs.backend_of(main.config) == "ensemble" else version
    staged = [_stage_model(part, into, stage, part_version, into.name) for part in parts]
    return [*staged, _stage_model(main, into, stage, version, None)]


def _stage_model(
    artifact: Artifact, into: Destination, stage: Path, version: int, owner: str | None
) -> StagedModel:
    """Create the complete folder that the model will have after this build, without changing the repository."""
    destination, folder = into.repository / artifact.name, stage / MODELS_FOLDER / artifact.name
    target = artifact.serving.target
    existing = existing_manifest(destination, owner)
    others = [number for number in versions_in(destination) if number != version]
    folder.mkdir(parents=True)
    if existing is not None:
        if version in versions_in(destination) and version not in existing.versions:
            raise BuildError(
                f"Version {version} of {destination} was not built by tritonbuild, so the build will not replace it. "
                f"Choose another version with `tb.build(version=...)`, or move {destination / str(version)} out of "
                "the repository."
            )
        if others:
            artifact = match_existing_signature(existing.signature, artifact)
            check_shared(existing, artifact, destination, others)
        _carry_over(destination, folder, version, existing)
    carried = [path.relative_to(folder).as_posix() for path in walk(folder)]

    generated = generate_config(artifact, folder, len(others) + 1)
    check_config(generated, artifact, "The argument `config`", "Correct or remove those fields.")
    merged = _with_edits(generated, artifact, destination, None if into.overwrite else existing)
    (folder / CONFIG_FILE).write_bytes(merged.text)
    if artifact.signed and existing is not None and signing.is_signed(destination):
        _check_signed(destination, [*carried, *([CONFIG_FILE] if merged.note else [])])
    for name, file in artifact.shared_files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        # Copy instead of linking, so that editing the file in the repository cannot change the cached file.
        shutil.copyfile(file, folder / name)

    version_folder = artifact.folder.rename(folder / str(version))
    write_examples(version_folder, _examples(artifact, owner), artifact.expectation.comparator.scales)
    record = VersionRecord(
        replace(artifact.report, notes=(*artifact.report.notes, *filter(None, [merged.note]))),
        {"tritonbuild": __version__, **artifact.tools},
        (target.image or target.release) if target else None,
        artifact.requires,
        hash_version(version_folder),
    )
    kept = {
        number: existing.versions[number] for number in others if existing and number in existing.versions
    }
    records, files = {**kept, version: record}, hash_shared_files(folder)
    manifest = Manifest(artifact.signature, configs.render(generated), records, files, owner)
    staged = StagedModel(folder, version, manifest, replace(artifact, folder=version_folder))
    staged.write_manifest()
    return staged


def _examples(artifact: Artifact, owner: str | None) -> Iterator[Example]:
    """Yield the examples to store, without the outputs that are not deterministic.

    Rounding allowances are stored only for examples that a deployment replays, and it never replays those of a
    supporting model.
    """
    comparator = artifact.expectation.comparator
    for number, case in enumerate(artifact.expectation.examples if artifact.expectation.replay else ()):
        outputs = {name: array for name, array in case.outputs.items() if name not in comparator.unstable}
        yield Example(
            case.inputs, outputs, comparator.allowance(case) if number < MAX_REPLAYED and not owner else {}
        )


def _with_edits(
    generated: configs.ModelConfig, artifact: Artifact, destination: Path, existing: Manifest | None
) -> Merged:
    merged = keep_edits(destination / CONFIG_FILE, existing.generated_config if existing else None, generated)
    if merged.note:
        origin = f"The edited file {destination / CONFIG_FILE}"
        check_config(merged.config, artifact, origin, f"Correct or undo those edits. {DISCARD_ADVICE}")
        logger.warning("Model '%s': %s.", destination.name, merged.note)
    return merged


def _carry_over(destination: Path, folder: Path, version: int, existing: Manifest) -> None:
    """Copy the other versions and the user's own files, such as labels. Skip the files that a build regenerates."""
    generated = configs.parse(existing.generated_config)
    regenerated = {CONFIG_FILE, MANIFEST_FILE, str(version)}
    if ENV_KEY in generated.parameters:
        regenerated.add(ENV_FILE)
    for warmup in generated.model_warmup:
        if warmup.name == "example":
            regenerated |= {f"{WARMUP_FOLDER}/{entry.input_data_file}" for entry in warmup.inputs.values()}

    def dropped(parent: str, names: list[str]) -> list[str]:
        within = Path(parent).relative_to(destination)
        return [name for name in names if name == "__pycache__" or (within / name).as_posix() in regenerated]

    def copy(source: str, target: str) -> None:
        in_version = is_version(destination / Path(source).relative_to(destination).parts[0])
        (link_or_copy if in_version else shutil.copy2)(source, target)

    shutil.copytree(
        destination, folder, symlinks=True, ignore=dropped, copy_function=copy, dirs_exist_ok=True
    )
    if (folder / WARMUP_FOLDER).is_dir() and not any((folder / WARMUP_FOLDER).iterdir()):
        (folder / WARMUP_FOLDER).rmdir()


def _check_signed(destination: Path, carried: Sequence[str]) -> None:
    """Raise an error if the rebuild would sign files that were added or changed since the last signing.

    Someone else may have put them there, so the user has to review them first.
    """
    if not carried:
        return
    fix = "If you trust these files, sign the model with `tb.sign()` and build again. Otherwise, remove them."
    try:
        changed = [c for c in signing.changes(destination, signing.trust()) if c.path in carried]
    except SignatureError as error:
        raise BuildError(
            f"This build would keep and sign existing files in {destination}, such as {carried[0]}, but it cannot "
            f"verify them. {error} {fix}"
        ) from error
    if changed:
        if any(change.path == CONFIG_FILE for change in changed):
            fix += f" {DISCARD_ADVICE}"
        raise BuildError(
            f"This build would keep and sign files in {destination} that were modified after the model was last "
            f"signed: {', '.join(map(str, changed))}. {fix}"
        )
