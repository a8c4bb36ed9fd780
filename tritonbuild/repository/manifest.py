"""tritonbuild.json: the record that marks a model folder as ours. docs/format.md describes it."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import sha256_file
from tritonbuild.repository.report import Report, report_from_json, report_to_json
from tritonbuild.repository.signature import Signature, signature_from_json, signature_to_json

MANIFEST_FILE = "tritonbuild.json"
FORMAT = 1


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
    """

    signature: Signature
    generated_config: str
    versions: dict[int, VersionRecord]
    files: dict[str, str] = field(default_factory=dict)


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
        return Manifest(signature, data["generated_config"], versions, data["files"])
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        raise TritonBuildError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it, or remove the folder "
            f"{folder} and build again."
        ) from error


def write_manifest(folder: Path, manifest: Manifest) -> None:
    data = {
        "format": FORMAT,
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
    (folder / MANIFEST_FILE).write_bytes(json.dumps(data, indent=2).encode() + b"\n")


def is_version(path: Path) -> bool:
    return path.name.isascii() and path.name.isdigit() and path.is_dir()


def hash_version(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): sha256_file(path) for path in _files(folder)}


def hash_shared_files(folder: Path) -> dict[str, str]:
    """Hash what a model's folder holds besides its versions and its manifest."""
    entries = [e for e in sorted(folder.iterdir()) if e.name != MANIFEST_FILE and not is_version(e)]
    return {path.relative_to(folder).as_posix(): sha256_file(path) for e in entries for path in _files(e)}


def _files(path: Path) -> Iterator[Path]:
    if path.is_file():
        yield path
    elif path.is_dir() and path.name != "__pycache__":  # Triton writes those while it serves.
        for entry in sorted(path.iterdir()):
            yield from _files(entry)
