"""The files of a Python model's version: the user's files and modules."""

import filecmp
import os
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from tritonbuild.errors import BuildError

_LEFT_OUT = ("__pycache__", ".git", ".ipynb_checkpoints")


def copy_user_files(files: Any, destination: Path, ours: set[Path]) -> None:
    """Copy `files` with their structure. Links are followed, and the folders in `ours` are left out."""
    destination.mkdir(parents=True)
    for within, source in _placed(files).items():
        if not source.exists():
            raise BuildError(f"files names {source}, which does not exist.")
        _copy(source, destination / within, ours, ())


def copy_modules(modules: Mapping[str, Path], destination: Path) -> None:
    for within, source in modules.items():
        _copy(source, destination / within, set(), ())


def _placed(files: Any) -> dict[PurePosixPath, Path]:
    """Each source by its place in `model_dir`.

    A path under the current folder keeps its place there. The others keep theirs below the folder that
    they have in common.
    """
    if isinstance(files, Mapping):
        placed = {PurePosixPath(within): Path(source) for within, source in files.items()}
        for within in placed:
            if within.is_absolute() or ".." in within.parts:
                raise BuildError(
                    f"files would put '{within}' outside the model's folder. Use a plain relative path."
                )
        return placed
    entries = [files] if isinstance(files, str | os.PathLike) else files or []
    if not isinstance(entries, list | tuple) or not all(isinstance(e, str | os.PathLike) for e in entries):
        raise BuildError(f"files must be a list of paths, or a dict of them by their place. Got {files!r}.")
    paths = [Path(os.path.normpath(entry)) for entry in entries]
    placed = {PurePosixPath(*p.parts): p for p in paths if not p.is_absolute() and ".." not in p.parts}
    outside = [Path(os.path.abspath(p)) for p in paths if p not in placed.values()]  # noqa: PTH100 - keeps links.
    for path in outside:
        within = PurePosixPath(*path.relative_to(os.path.commonpath([p.parent for p in outside])).parts)
        if placed.setdefault(within, path).resolve() != path.resolve():
            raise BuildError(f"files has two entries for '{within}'. Give each its place with a dict.")
    return placed


def _copy(source: Path, target: Path, skipped: set[Path], above: tuple[Path, ...]) -> None:
    if source.is_dir():
        real = source.resolve()
        if real in above:
            raise BuildError(f"{source} links back to a folder that holds it.")
        if real not in skipped:
            for entry in sorted(source.iterdir()):
                if entry.name not in _LEFT_OUT:
                    _copy(entry, target / entry.name, skipped, (*above, real))
    elif not source.is_file():
        raise BuildError(f"{source} is neither a file nor a folder, or is a link to nothing.")
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        if os.access(source, os.X_OK):
            target.chmod(0o755)
    elif not filecmp.cmp(source, target, shallow=False):
        raise BuildError(f"Two different files would ship as '{target.name}'. One of them is {source}.")
