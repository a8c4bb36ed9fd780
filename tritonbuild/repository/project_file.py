"""Finds and parses tritonbuild.toml. `tritonbuild.project` validates and builds it."""

import re
import sys
import unicodedata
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
    text = read_text_file(path)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise TritonBuildError(
            f"Cannot parse {path} as TOML: {error}.{_character_at(str(error), text)} Put text in straight double "
            "quotes, write paths with forward slashes, write true and false in lowercase, and set each key only once."
        ) from error


def _character_at(error: str, text: str) -> str:
    """Name the character that the parser stopped at, if it may be hard to see. The line itself may hold a secret."""
    if place := re.search(r"line (\d+), column (\d+)", error):
        found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
        if found == "`":
            return " That is a backtick, so remove any Markdown that was pasted with the text."
        if not found.isascii():
            return f" The character there is a {unicodedata.name(found, 'control character').lower()}, so retype it."
    return ""


def repository_of(path: Path, table: Mapping[str, Any]) -> Path:
    return (path.parent / str(table.get("repository", DEFAULT_REPOSITORY))).resolve()
