"""Whole model folders with other settings. The one that wins is the very one that is published."""

import itertools
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tritonbuild.builder.api import build
from tritonbuild.builder.graph.onnx_graph import MODEL_FILE, WEIGHTS_FILE
from tritonbuild.builder.publish.edits import with_comments
from tritonbuild.builder.publish.staging import MODELS_FOLDER, locked_repository, publish
from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.host.files import link_or_copy, sha256_file
from tritonbuild.parity.judge import Outcome
from tritonbuild.parity.policy import Tolerances
from tritonbuild.parity.precision import Precision
from tritonbuild.repository import signing
from tritonbuild.repository.config import CONFIG_FILE, ModelConfig
from tritonbuild.repository.examples import read_examples
from tritonbuild.repository.manifest import MANIFEST_FILE, hash_version, read_manifest, write_manifest
from tritonbuild.repository.reader import Repository
from tritonbuild.repository.signature import ANY_BATCH_SIZE


class Variants:
    """Makes trial repositories in a staging area. Weights are linked, not copied."""

    def __init__(self, repository: Repository, names: list[str], stage: Path) -> None:
        self._repository, self._names, self._stage = repository, names, stage
        self._numbers = itertools.count()
        self._reduced: dict[tuple[str, Precision], Path] = {}
        self._state = self._fingerprint()

    def reduce(self, name: str, precision: Precision, tolerance: Tolerances) -> None:
        """Build a model's graph again in another precision. Raises `BuildError` where the gate refuses it."""
        manifest, versions = read_manifest(self._repository.path / name), self._repository.versions(name)
        if manifest is None or len(versions) != 1 or not (self._latest(name) / MODEL_FILE).is_file():
            raise BuildError(
                "only an ONNX model that tritonbuild built, with one version, can change its precision"
            )
        record = manifest.versions[versions[0]]
        if any(check.name == "precision" for check in record.report.checks):
            raise BuildError("its precision is reduced already")
        rows = manifest.signature.max_batch_size
        built = build(
            self._latest(name) / MODEL_FILE,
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
        """A repository of the models, with these configs and precisions."""
        folder = self._stage / f"trial-{next(self._numbers)}"
        folder.mkdir()
        for name in self._names:
            if name in changes:
                self._copy(name, folder / name, *changes[name])
            else:
                (folder / name).symlink_to(self._repository.path / name)
        return Repository(folder)

    def record_accuracy(self, trial: Repository, name: str, outcome: Outcome) -> None:
        """In the report of an ensemble one of whose steps has changed its precision."""
        folder = trial.path / name
        if folder.is_symlink():
            folder.unlink()
            self._copy(name, folder, self._repository.config(name), None)
        manifest = read_manifest(folder)
        assert manifest is not None
        record = manifest.versions[latest := max(manifest.versions)]
        check = outcome.check(
            "precision", "tuning reduced a step's precision; the examples are within its limits"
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
                    "The repository changed while it was being tuned, so nothing was written."
                )
            staged = [(trial.path / name).rename(self._stage / MODELS_FOLDER / name) for name in changed]
            publish(staged, [], self._repository.path, self._stage)

    def _latest(self, name: str) -> Path:
        return self._repository.path / name / str(self._repository.versions(name)[-1])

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
        # Only the config's hash is taken anew. Hashing all again would sign whatever had been changed meanwhile.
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
