"""Finds and parses tritonbuild.toml. `tritonbuild.project` validates and builds it."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import read_text_file

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

PROJECT_FILE = "tritonbuild.toml"
DEFAULT_REPOSITORY = "models"
_MAX_BYTES = 1 << 20


def find_project_file(start: Path) -> Path | None:
    """Return the project file in the folder `start`, or in the nearest folder above it."""
    folders = (start.resolve(), *start.resolve().parents)
    return next((folder / PROJECT_FILE for folder in folders if (folder / PROJECT_FILE).is_file()), None)


def parse_project_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _MAX_BYTES:
        raise TritonBuildError(
            f"{path} is larger than the limit of {_MAX_BYTES >> 20} MB. Move long examples to files of their own."
        )
    try:
        return tomllib.loads(read_text_file(path))
    except (ValueError, RecursionError) as error:
        raise TritonBuildError(
            f"Cannot parse {path} as TOML: {error}. Put text in straight double quotes, write paths with forward "
            "slashes, write true and false in lowercase, and set each key only once."
        ) from error


def repository_of(path: Path, table: Mapping[str, Any]) -> Path:
    return (path.parent / str(table.get("repository", DEFAULT_REPOSITORY))).resolve()
