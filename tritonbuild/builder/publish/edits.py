"""Carrying a user's edits of config.pbtxt over a rebuild."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig

DISCARD = "or build with overwrite=True (--overwrite) to discard the edits"


@dataclass(frozen=True)
class Merged:
    """The config to publish, and what to tell the user about it. No note means that there were no edits."""

    config: ModelConfig
    text: bytes
    note: str | None = None


def keep_edits(path: Path, previous: str | None, generated: ModelConfig) -> Merged:
    """Merge three ways: what the last build generated, what `path` holds now, and what this one generated."""
    text = configs.render(generated)
    found = path.read_bytes() if previous is not None and path.is_file() else None
    if previous is None or found is None or found.replace(b"\r\n", b"\n") == previous.encode():
        return Merged(generated, text.encode())
    try:
        edited = configs.read(path)
    except TritonBuildError as error:
        raise BuildError(f"{error} Mend it, {DISCARD}.") from error
    before, after = configs.to_dict(configs.parse(previous)), configs.to_dict(edited)
    conflicts: list[str] = []
    fields = _merge(before, after, configs.to_dict(generated), "", conflicts)
    if conflicts:
        raise BuildError(
            f"{path} has been edited, and this build changes the same fields: {', '.join(conflicts)}. "
            f"Undo those edits or make the arguments agree with them, {DISCARD}."
        )
    merged = configs.from_dict(fields, str(path))
    changed = ", ".join(key for key in {**before, **after} if before.get(key) != after.get(key))
    note = f"kept the edits to config.pbtxt: {changed or 'comments and layout'}"
    if merged == edited:
        return Merged(merged, found, note)
    return Merged(merged, with_comments(found, merged), note)


def with_comments(earlier: bytes, config: ModelConfig) -> bytes:
    """A config's text, below the comments of its earlier file. The parser keeps none of them."""
    lines = earlier.decode("utf-8-sig", errors="replace").splitlines()
    comments = [comment for line in lines if (comment := _comment(line))]
    return "".join([*(f"{comment}\n" for comment in comments), configs.render(config)]).encode()


def _merge(base: Any, edited: Any, generated: Any, path: str, conflicts: list[str]) -> Any:
    if edited in (base, generated):
        return generated
    if generated == base:
        return edited
    if isinstance(edited, dict) and isinstance(generated, dict):
        base = base or {}
        merged = {
            key: _merge(base.get(key), edited.get(key), generated.get(key), f"{path}{key}.", conflicts)
            for key in {**generated, **edited}
        }
        return {key: value for key, value in merged.items() if value is not None}
    conflicts.append(path.rstrip("."))
    return generated


def _comment(line: str) -> str:
    match = re.fullmatch(r"""(?:[^#"']|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])*')*(#.*)""", line)
    return match[1] if match else ""
