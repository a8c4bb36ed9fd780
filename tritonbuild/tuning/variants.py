"""Creates a complete repository for each trial, so that the files that are published are the ones measured."""

import itertools
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from tritonbuild.builder.api import build
from tritonbuild.builder.graph.grouping import ungroup
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, WEIGHTS_FILE, save
from tritonbuild.builder.publish.edits import with_comments
from tritonbuild.builder.publish.staging import MODELS_FOLDER, locked_repository, publish
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.files import link_or_copy, sha256_file
from tritonbuild.parity.comparator import Outcome
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import signing
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.manifest import MANIFEST_FILE, hash_version, read_manifest, write_manifest
from tritonbuild.repository.reader import Repository, latest_folder
from tritonbuild.repository.signature import ANY_BATCH_SIZE


class Variants:
    """Creates trial repositories in a staging area. Weights are linked instead of copied."""

    def __init__(self, repository: Repository, names: list[str], stage: Path) -> None:
        self._repository, self._names, self._stage = repository, names, stage
        self._numbers = itertools.count()
        self._reduced: dict[tuple[str, Precision], Path] = {}
        self._state = self._fingerprint()

    def reduce(self, name: str, precision: Precision, tolerance: Tolerances) -> None:
        """Rebuild a model's graph in a reduced precision. Raises `BuildError` if it fails the accuracy check."""
        manifest, versions = read_manifest(self._repository.path / name), self._repository.versions(name)
        if manifest is None or len(versions) != 1 or not (self._latest(name) / MODEL_FILE).is_file():
            raise BuildError(
                "The precision can only be tuned for an ONNX model that tritonbuild built and that has one version."
            )
        record = manifest.versions[versions[0]]
        if any(check.name == "precision" for check in record.report.checks):
            raise BuildError(
                "The model already has a reduced precision. To try others, rebuild it in FP32 first."
            )
        rows = manifest.signature.max_batch_size
        graph = self._latest(name) / MODEL_FILE
        if ungroup(model := ir.load(graph)):
            (folder := self._stage / f"plain-{next(self._numbers)}").mkdir()
            graph = save(model, folder)
        built = build(
            graph,
            self._stage / f"{precision.value}-{name}",
            name=name,
            examples=[example.inputs for example in read_examples(self._latest(name))] or None,
            precision=precision.value,
            max_batch_size=None if rows == ANY_BATCH_SIZE else rows,
            target=record.target,
            tolerance=tolerance,
            load_check=False,
        )
        self._reduced[name, precision] = built.path / name

    def make(self, changes: Mapping[str, tuple[ModelConfig, Precision | None]]) -> Repository:
        """Create a trial repository in which the models in `changes` have the given config and precision."""
        folder = self._stage / f"trial-{next(self._numbers)}"
        folder.mkdir()
        for name in self._names:
            if name in changes:
                self._copy(name, folder / name, *changes[name])
            else:
                (folder / name).symlink_to(self._repository.path / name)
        return Repository(folder)

    def record_accuracy(self, trial: Repository, name: str, outcome: Outcome) -> None:
        """Record the measured accuracy in the report of an ensemble, after the precision of a step has changed."""
        folder = trial.path / name
        if folder.is_symlink():
            folder.unlink()
            self._copy(name, folder, self._repository.config(name), None)
        manifest = read_manifest(folder)
        assert manifest is not None
        record = manifest.versions[latest := max(manifest.versions)]
        check = outcome.check(
            "precision",
            "tuning reduced the precision of a step, and the outputs are within the accuracy limits",
        )
        report = replace(record.report, checks=(*record.report.checks, check), outputs=outcome.outputs)
        write_manifest(
            folder, replace(manifest, versions={**manifest.versions, latest: replace(record, report=report)})
        )

    def publish(self, trial: Repository) -> None:
        (self._stage / MODELS_FOLDER).mkdir()
        changed = [name for name in reversed(self._names) if not (trial.path / name).is_symlink()]
        with locked_repository(self._repository.path):
            if self._fingerprint() != self._state:
                raise TritonBuildError(
                    f"The repository {self._repository.path} changed while it was being tuned, so the new settings "
                    "were not written. Tune it again."
                )
            staged = [(trial.path / name).rename(self._stage / MODELS_FOLDER / name) for name in changed]
            publish(staged, [], self._repository.path, self._stage)

    def _latest(self, name: str) -> Path:
        return latest_folder(self._repository, name)

    def _copy(self, name: str, folder: Path, config: ModelConfig, precision: Precision | None) -> None:
        source = self._repository.path / name
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(source, folder, symlinks=True, ignore=ignore, copy_function=link_or_copy)
        if config != self._repository.config(name):
            found = (source / CONFIG_FILE).read_bytes() if (source / CONFIG_FILE).is_file() else b""
            (folder / CONFIG_FILE).unlink(missing_ok=True)
            (folder / CONFIG_FILE).write_bytes(with_comments(found, config))
        if (manifest := read_manifest(source)) is None:
            return
        if precision is not None:
            reduced, version = self._reduced[name, precision], folder / self._latest(name).name
            for file in (MODEL_FILE, WEIGHTS_FILE):
                (version / file).unlink(missing_ok=True)
                if (reduced / "1" / file).exists():
                    link_or_copy(reduced / "1" / file, version / file)
            record, new = manifest.versions[int(version.name)], Repository(reduced.parent).report(name)
            assert new is not None
            checks = (*record.report.checks, *(check for check in new.checks if check.name == "precision"))
            report = replace(record.report, artifact=new.artifact, checks=checks, outputs=new.outputs)
            manifest.versions[int(version.name)] = replace(record, report=report, files=hash_version(version))
        # Update only the config's hash. Hashing every file again would sign any changes made since the last signing.
        digest = sha256_file(folder / CONFIG_FILE)
        key = signing.signing_key() if signing.is_signed(source) else None
        write_manifest(folder, replace(manifest, files={**manifest.files, CONFIG_FILE: digest}), key)

    def _fingerprint(self) -> list[object]:
        found: list[object] = []
        for name in self._names:
            folder = self._repository.path / name
            files = [folder / file for file in (CONFIG_FILE, MANIFEST_FILE)]
            found += [folder.stat().st_ino, self._repository.versions(name)]
            found += [file.read_bytes() for file in files if file.is_file()]
        return found
