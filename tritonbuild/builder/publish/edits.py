"""Preserving the user's manual edits to config.pbtxt when a model is rebuilt."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tritonbuild.errors import BuildError, TritonBuildError
from tritonbuild.repository import config as configs
from tritonbuild.repository.config import ModelConfig
from tritonbuild.repository.queues import bound_queue, queue_policy

DISCARD_ADVICE = "To discard all edits to config.pbtxt instead, use `tb.build(overwrite=True)`."


@dataclass(frozen=True)
class Merged:
    """The config to publish, its text, and a note for the user. The note is None if there were no edits."""

    config: ModelConfig
    text: bytes
    note: str | None = None


def keep_edits(path: Path, previous: str | None, generated: ModelConfig) -> Merged:
    """Do a three-way merge of the last build's config (`previous`), the file at `path`, and the new config."""
    text = configs.render(generated)
    found = path.read_bytes() if previous is not None and path.is_file() else None
    if previous is None or found is None or found.replace(b"\r\n", b"\n") == previous.encode():
        return Merged(generated, text.encode())
    try:
        edited = configs.read(path)
    except TritonBuildError as error:
        raise BuildError(f"{error}\nFix the file and build again. {DISCARD_ADVICE}") from error
    base, own = configs.parse(previous), configs.read(path)
    if queue_policy(base) is None and queue_policy(generated) is not None:
        # The last build did not bound the queue. Adding the bound must not conflict with edits to the batcher.
        bound_queue(base)
        bound_queue(own)
    before, after = configs.to_dict(base), configs.to_dict(own)
    conflicts: list[str] = []
    fields = _merge(before, after, configs.to_dict(generated), "", conflicts)
    if conflicts:
        raise BuildError(
            f"{path} was edited after the last build, and this build sets different values for the same fields: "
            f"{', '.join(conflicts)}. Undo those edits, or change the build settings to match them. {DISCARD_ADVICE}"
        )
    merged = configs.from_dict(fields, str(path))
    changed = ", ".join(key for key in {**before, **after} if before.get(key) != after.get(key))
    note = f"the manual edits to config.pbtxt were kept ({changed or 'comments and layout'})"
    if merged == edited:
        return Merged(merged, found, note)
    return Merged(merged, with_comments(found, merged), note)


def with_comments(earlier: bytes, config: ModelConfig) -> bytes:
    """Render `config`, with the comments from the `earlier` file at the top.

    The parser discards comments, so they cannot be kept in their original positions.
    """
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
