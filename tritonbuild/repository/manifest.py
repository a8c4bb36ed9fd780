"""Reads and writes tritonbuild.json, the manifest that marks a model as built by tritonbuild.

See docs/reference/format.md for its format.
"""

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
_OPTIONAL = ("project", "tuned")
_DRAFT_FILE = ".tritonbuild.json.new"
# Stored manifests contain this note, and `rehashed` looks for its exact text to avoid adding it twice.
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
    """The manifest's record of one model version.

    Attributes:
        files: The SHA-256 of each file, keyed by its path in the version's folder.
        requires: What a server must support to load this version, such as the ONNX opset.
    """

    report: Report
    tools: dict[str, str]
    target: str | None
    requires: dict[str, Any]
    files: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    """The record of what a build wrote into a model's folder.

    Attributes:
        generated_config: The config that the last build generated. Any difference in config.pbtxt is a manual edit.
        files: The SHA-256 of each file outside the version folders, keyed by its path.
        owner: If this model was built as part of another model, such as a step of a pipeline, the other model's name.
        project: For a model that was built from a project file, the digests of what it was built from.
        tuned: For such a model or its parts, the saved results of `tune` that were applied to it.
    """

    signature: Signature
    generated_config: str
    versions: dict[int, VersionRecord]
    files: dict[str, str] = field(default_factory=dict)
    owner: str | None = None
    project: dict[str, dict[str, str]] = field(default_factory=dict)
    tuned: dict[str, Any] = field(default_factory=dict)


def read_manifest(folder: Path) -> Manifest | None:
    """Return the manifest in a model's folder, or None if tritonbuild did not build the model."""
    path = folder / MANIFEST_FILE
    if not path.is_file():
        return None
    try:
        data = json.loads(path.read_bytes())
        if data["format"] > FORMAT:
            raise TritonBuildError(
                f"The manifest {path} uses format {data['format']}, but this version of tritonbuild reads only "
                f"formats up to {FORMAT}. Upgrade tritonbuild."
            )
        versions = {
            int(number): VersionRecord(
                report_from_json(v["report"]), v["tools"], v["target"], v["requires"], v["files"]
            )
            for number, v in data["versions"].items()
        }
        signature = signature_from_json(data["signature"])
        optional = {key: data[key] for key in _OPTIONAL if key in data}
        manifest = Manifest(
            signature, data["generated_config"], versions, data["files"], data["owner"], **optional
        )
        if not versions or not conforms(manifest, Manifest):
            raise TypeError("it lists no versions, or one of its values has the wrong type")
        for key, value in (pair for record in versions.values() for pair in record.requires.items()):
            if not conforms(value, _REQUIRES.get(key, Any)):
                raise TypeError(f"the requirement '{key}' has the wrong type")
        return manifest
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TritonBuildError(
            f"The manifest {path} is damaged ({type(error).__name__}: {error}). Restore the file, or remove the "
            f"folder {folder} and build the model again."
        ) from error


def write_manifest(folder: Path, manifest: Manifest, key: bytes | None = None) -> None:
    """Replace the manifest atomically. It is signed if `key` is given."""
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
        **{name: value for name in _OPTIONAL if (value := getattr(manifest, name))},
    }
    if key is not None:
        data["hmac"] = loader.signature(data, key)
    draft = folder / _DRAFT_FILE
    draft.write_bytes(json.dumps(data, indent=2).encode() + b"\n")
    draft.replace(folder / MANIFEST_FILE)


def rehashed(folder: Path, manifest: Manifest) -> Manifest:
    """Return the manifest with the hashes of the current files. A changed version gets a note in its report."""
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
    """Hash the files in a model's folder, except for its version folders and its manifest."""
    entries = [e for e in sorted(folder.iterdir()) if e.name != MANIFEST_FILE and not is_version(e)]
    return {
        path.relative_to(folder).as_posix(): sha256_file(path) for e in entries for path in loader.walk(e)
    }
