"""Keeps the results of `tune` next to a project file, so that they survive a rebuild from a fresh checkout.

For each model folder, the file has the settings that the build generated and those that `tune` chose instead.
"""

import json
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import read_text_file, replacing
from tritonbuild.parity.precision import Precision
from tritonbuild.repository.manifest import read_manifest
from tritonbuild.repository.project_file import find_project_file, parse_project_file, repository_of

TUNED_FILE = "tritonbuild.tuned.json"
_FORMAT = 1
NUMBERS = ("instances", "threads", "delay_us", "batch")


def project_of(repository: Path, folder: str) -> Path | None:
    """Return the project file that a model, or the model that it is a part of, was built from."""
    manifest = read_manifest(repository / folder)
    if manifest and manifest.owner:
        manifest = read_manifest(repository / manifest.owner)
    if not manifest or not manifest.project:
        return None
    for path in filter(None, map(find_project_file, (repository, Path.cwd()))):
        if repository_of(path, parse_project_file(path)) == repository.resolve():
            return path
    return None


def read_saved(project_file: Path) -> dict[str, Any]:
    path = project_file.with_name(TUNED_FILE)
    if not path.exists():
        return {}
    try:
        data = json.loads(read_text_file(path))
        if data["format"] > _FORMAT:
            raise TritonBuildError(f"{path} was written by a newer tritonbuild. Upgrade tritonbuild.")
        for entry in data["models"].values():
            numbers = [entry[side][key] for side in ("built", "tuned") for key in NUMBERS]
            if not all(own is None or (type(own) is int and 0 <= own < 2**31) for own in numbers):
                raise ValueError("a setting is not a whole number")
            if entry["tuned"]["precision"] not in (None, *(own.value for own in Precision)):
                raise ValueError("a precision is unknown")
        return dict(data["models"])
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise TritonBuildError(
            f"{path} is damaged ({type(error).__name__}: {error}). Restore it, or delete it to build without the "
            "tuned settings."
        ) from error


def write_saved(project_file: Path, entries: dict[str, Any]) -> Path:
    """Add or replace the entries of some models, and return the path of the file."""
    models = dict(sorted({**read_saved(project_file), **entries}.items()))
    path = project_file.with_name(TUNED_FILE)
    with replacing(path) as draft:
        draft.write_text(json.dumps({"format": _FORMAT, "models": models}, indent=2) + "\n")
    return path
