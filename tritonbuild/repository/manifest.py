"""tritonbuild.json: the record that marks a model folder as ours. docs/format.md describes it."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tritonbuild._backends.python import model as loader
from tritonbuild._backends.python.model import MANIFEST_FILE as MANIFEST_FILE
from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import sha256_file
from tritonbuild.repository.conform import conforms
from tritonbuild.repository.report import Report, report_from_json, report_to_json
from tritonbuild.repository.signature import Signature, signature_from_json, signature_to_json

FORMAT = 1
_DRAFT_FILE = ".tritonbuild.json.new"
_EDITED = "its files were edited after the build, so these checks do not cover them"
_REQUIRES = {
    "onnx_ir": int,
    "onnx_opset": int,
    "cuda": int,
    "release": str,
    "python": str | None,
    "pythons": list[str],
    "packages": list[str],
    "env": dict[str, Any] | None,
    "tensorrt": dict[str, Any],
}


@dataclass(frozen=True)
class VersionRecord:
    """One version's folder.

    Attributes:
        files: SHA-256 by path within the version's folder.
        requires: What a server must offer to load it, such as the ONNX opset.
    """

    report: Report
    tools: dict[str, str]
    target: str | None
    requires: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    """One model's folder.

    Attributes:
        generated_config: The config as the last build made it. What differs in config.pbtxt is an edit.
        files: SHA-256 by path, for the files outside the versions' folders.
        owner: The model whose build wrote this one as a part of itself, such as a pipeline's step.
    """

    signature: Signature
    generated_config: str
    versions: dict[int, VersionRecord]
    files: dict[str, str] = field(default_factory=dict)
    owner: str | None = None


def read_manifest(folder: Path) -> Manifest | None:
    """The manifest of a model's folder, or None where the folder is not ours."""
    path = folder / MANIFEST_FILE
    if not path.is_file():
        return None
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise TritonBuildError(
                f"{path} has format {data['format']}, and this tritonbuild reads up to {FORMAT}. "
                "Upgrade tritonbuild."
            )
        versions = {
            int(number): VersionRecord(
                report_from_json(v["report"]), v["tools"], v["target"], v["requires"], v["files"]
            )
            for number, v in data["versions"].items()
        }
        signature = signature_from_json(data["signature"])
        manifest = Manifest(signature, data["generated_config"], versions, data["files"], data["owner"])
        if not versions or not conforms(manifest, Manifest):
            raise TypeError("it has no version, or a value of the wrong type")
        for key, value in (pair for record in versions.values() for pair in record.requires.items()):
            if not conforms(value, _REQUIRES.get(key, Any)):
                raise TypeError(f"{key} has the wrong type")
        return manifest
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TritonBuildError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it, or remove the folder "
            f"{folder} and build again."
        ) from error


def write_manifest(folder: Path, manifest: Manifest, key: bytes | None = None) -> None:
    """Replace the manifest in one step, signed if there is a `key`."""
    data: dict[str, Any] = {
        "format": FORMAT,
        "owner": manifest.owner,
        "signature": signature_to_json(manifest.signature),
        "generated_config": manifest.generated_config,
        "files": manifest.files,
        "versions": {
            str(number): {
                "files": record.files,
                "target": record.target,
                "requires": record.requires,
                "tools": record.tools,
                "report": report_to_json(record.report),
            }
            for number, record in sorted(manifest.versions.items())
        },
    }
    if key is not None:
        data["hmac"] = loader.signature(data, key)
    draft = folder / _DRAFT_FILE
    draft.write_bytes(json.dumps(data, indent=2).encode() + b"\n")
    draft.replace(folder / MANIFEST_FILE)


def rehashed(folder: Path, manifest: Manifest) -> Manifest:
    """The manifest for the files as they are now. The report of a version that has changed says so."""
    (folder / _DRAFT_FILE).unlink(missing_ok=True)
    versions = {}
    for entry in filter(is_version, folder.iterdir()):
        record = manifest.versions.get(int(entry.name), manifest.versions[max(manifest.versions)])
        files, notes = hash_version(entry), record.report.notes
        if files != record.files and _EDITED not in notes:
            notes += (_EDITED,)
        versions[int(entry.name)] = replace(record, files=files, report=replace(record.report, notes=notes))
    return replace(manifest, versions=versions, files=hash_shared_files(folder))


def is_version(path: Path) -> bool:
    return path.name.isascii() and path.name.isdigit() and path.is_dir()


def hash_version(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in loader.walk(folder)}


def hash_shared_files(folder: Path) -> dict[str, str]:
    """Hash what a model's folder holds besides its versions and its manifest."""
    entries = [e for e in sorted(folder.iterdir()) if e.name != MANIFEST_FILE and not is_version(e)]
    return {
        path.relative_to(folder).as_posix(): sha256_file(path) for e in entries for path in loader.walk(e)
    }
