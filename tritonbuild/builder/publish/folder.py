"""Putting together a model's next folder: the new version, and all that stays of the present one."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from tritonbuild import __version__
from tritonbuild._backends.python.model import walk
from tritonbuild.builder.artifact import Artifact
from tritonbuild.builder.publish.destination import Destination, present_manifest, versions_in
from tritonbuild.builder.publish.edits import DISCARD, Merged, keep_edits
from tritonbuild.builder.publish.model_config import WARMUP_FOLDER, check_config, generate_config
from tritonbuild.builder.publish.staging import MODELS_FOLDER
from tritonbuild.builder.publish.versions import beside, check_shared
from tritonbuild.errors import BuildError, SignatureError
from tritonbuild.host.files import link_or_copy
from tritonbuild.repository import config as configs
from tritonbuild.repository import signing
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.environments import ENV_FILE, ENV_KEY
from tritonbuild.repository.examples import MOST_REPLAYED, Example, write_examples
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
        """Add a check to the new version's report, with its `outputs` if the report has none yet."""
        own = self.manifest.versions[self.version]
        report = replace(
            own.report, checks=(*own.report.checks, check), outputs=own.report.outputs or tuple(outputs)
        )
        self.manifest.versions[self.version] = replace(own, report=report)
        self.write_manifest()

    def write_manifest(self) -> None:
        write_manifest(self.folder, self.manifest, signing.signing_key() if self.artifact.signed else None)


def stage_models(artifacts: Sequence[Artifact], into: Destination, stage: Path) -> list[StagedModel]:
    """The last artifact is the model that was asked for, and the others are its parts."""
    *parts, whole = artifacts
    version = into.version or max(versions_in(into.repository / into.name), default=1)
    # An ensemble calls the latest version of each step, and any other model the version that it has itself.
    of_parts = 1 if configs.backend_of(whole.config) == "ensemble" else version
    staged = [_stage_model(part, into, stage, of_parts, into.name) for part in parts]
    return [*staged, _stage_model(whole, into, stage, version, None)]


def _stage_model(
    artifact: Artifact, into: Destination, stage: Path, version: int, owner: str | None
) -> StagedModel:
    """Make a folder that is the model as it should be after this build. The repository is only read."""
    destination, folder = into.repository / artifact.name, stage / MODELS_FOLDER / artifact.name
    target = artifact.serving.target
    present = present_manifest(destination, owner)
    others = [number for number in versions_in(destination) if number != version]
    folder.mkdir(parents=True)
    if present is not None:
        if version in versions_in(destination) and version not in present.versions:
            raise BuildError(
                f"Version {version} of {destination} was not built by tritonbuild, so it is left alone. "
                "Choose another version, or move it away."
            )
        if others:
            artifact = beside(present.signature, artifact)
            check_shared(present, artifact, destination, others)
        _carry_over(destination, folder, version, present)
    carried = [path.relative_to(folder).as_posix() for path in walk(folder)]

    generated = generate_config(artifact, folder, len(others) + 1)
    check_config(generated, artifact, "`config`")
    merged = _with_edits(generated, artifact, destination, None if into.overwrite else present)
    (folder / CONFIG_FILE).write_bytes(merged.text)
    if artifact.signed and present is not None and signing.is_signed(destination):
        _check_signed(destination, [*carried, *([CONFIG_FILE] if merged.note else [])])
    for name, file in artifact.shared_files.items():
        # Not a link: an edit in the repository must not reach the cache.
        shutil.copyfile(file, folder / name)

    version_folder = artifact.folder.rename(folder / str(version))
    write_examples(version_folder, _examples(artifact, owner), artifact.proof.judge.scales)
    record = VersionRecord(
        replace(artifact.report, notes=(*artifact.report.notes, *filter(None, [merged.note]))),
        {"tritonbuild": __version__, **artifact.tools},
        (target.image or target.release) if target else None,
        artifact.requires,
        hash_version(version_folder),
    )
    kept = {number: present.versions[number] for number in others if present and number in present.versions}
    records, files = {**kept, version: record}, hash_shared_files(folder)
    manifest = Manifest(artifact.signature, configs.render(generated), records, files, owner)
    staged = StagedModel(folder, version, manifest, replace(artifact, folder=version_folder))
    staged.write_manifest()
    return staged


def _examples(artifact: Artifact, owner: str | None) -> Iterator[Example]:
    """Outputs that differ from call to call are left out. A deployment replays no part of another model."""
    judge = artifact.proof.judge
    for number, case in enumerate(artifact.proof.examples if artifact.proof.replay else ()):
        outputs = {name: array for name, array in case.outputs.items() if name not in judge.unstable}
        yield Example(case.inputs, outputs, judge.slack(case) if number < MOST_REPLAYED and not owner else {})


def _with_edits(
    generated: configs.ModelConfig, artifact: Artifact, destination: Path, present: Manifest | None
) -> Merged:
    merged = keep_edits(destination / CONFIG_FILE, present.generated_config if present else None, generated)
    if merged.note:
        try:
            check_config(merged.config, artifact, f"The edited {destination / CONFIG_FILE}")
        except BuildError as error:
            raise BuildError(f"{error} Undo that, {DISCARD}.") from None
        logger.warning("Model '%s': %s", destination.name, merged.note)
    return merged


def _carry_over(destination: Path, folder: Path, version: int, present: Manifest) -> None:
    """Keep the other versions and the user's own files, such as labels. Drop what a build writes anew."""
    generated = configs.parse(present.generated_config)
    ours = {CONFIG_FILE, MANIFEST_FILE, str(version)}
    if ENV_KEY in generated.parameters:
        ours.add(ENV_FILE)
    for warmup in generated.model_warmup:
        if warmup.name == "example":
            ours |= {f"{WARMUP_FOLDER}/{entry.input_data_file}" for entry in warmup.inputs.values()}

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


def _check_signed(destination: Path, carried: Sequence[str]) -> None:
    """A rebuild must not sign, unseen, what someone else has put into the model."""
    if not carried:
        return
    fix = "If that is as you want it, run `tritonbuild sign` and build again. Otherwise remove it"
    try:
        changed = [str(c) for c in signing.changes(destination, signing.trust()) if c.path in carried]
    except SignatureError as error:
        raise BuildError(f"This build would keep and sign {carried[0]}. {error} {fix}.") from error
    if changed:
        raise BuildError(
            f"This build would keep and sign what is in {destination}, where {', '.join(changed)} since it was "
            f"last signed. {fix}; overwrite=True (--overwrite) discards edits to the config."
        )
