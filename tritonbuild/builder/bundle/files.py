"""Copying the user's files and modules into the version folder of a Python model."""

import filecmp
import os
import shutil
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from tritonbuild.errors import BuildError

_IGNORED = ("__pycache__", ".git", ".ipynb_checkpoints")


def copy_user_files(files: Any, destination: Path, excluded: set[Path]) -> None:
    """Copy `files` and keep their folder structure. Follow symbolic links, and skip the folders in `excluded`."""
    destination.mkdir(parents=True)
    for within, source in _by_destination(files).items():
        if not source.exists():
            raise BuildError(
                f"The argument `files` includes {source}, which does not exist. Correct the path or remove it."
            )
        _copy(source, destination / within, excluded, ())


def copy_modules(modules: Mapping[str, Path], destination: Path) -> None:
    for within, source in modules.items():
        _copy(source, destination / within, set(), ())


def _by_destination(files: Any) -> dict[PurePosixPath, Path]:
    """Map each destination, relative to `model_dir`, to the file or folder to copy there.

    A relative path inside the current folder stays the same. For all other paths, the common parent folder is
    removed: `/data/a/x.npy` and `/data/b/y.npy` become `a/x.npy` and `b/y.npy`.
    """
    if isinstance(files, Mapping):
        placed = {PurePosixPath(within): Path(source) for within, source in files.items()}
        for within in placed:
            if within.is_absolute() or ".." in within.parts:
                raise BuildError(
                    f"The argument `files` has the destination '{within}', which is outside the model's folder. "
                    "Use a relative path that does not contain '..'."
                )
        return placed
    entries = [files] if isinstance(files, str | os.PathLike) else files or []
    if not isinstance(entries, list | tuple) or not all(isinstance(e, str | os.PathLike) for e in entries):
        raise BuildError(
            "The argument `files` must be a list of paths, or a dict that maps destinations to paths, but it is "
            f"{files!r}."
        )
    paths = [Path(os.path.normpath(entry)) for entry in entries]
    placed = {PurePosixPath(*p.parts): p for p in paths if not p.is_absolute() and ".." not in p.parts}
    outside = [Path(os.path.abspath(p)) for p in paths if p not in placed.values()]  # noqa: PTH100 - keeps symlinks.
    for path in outside:
        within = PurePosixPath(*path.relative_to(os.path.commonpath([p.parent for p in outside])).parts)
        if placed.setdefault(within, path).resolve() != path.resolve():
            raise BuildError(
                f"The argument `files` includes both {placed[within]} and {path}, which would both be copied to "
                f"'{within}'. Rename one of them. In Python, you can also pass a dict that maps destinations to paths."
            )
    return placed


def _copy(source: Path, target: Path, skipped: set[Path], ancestors: tuple[Path, ...]) -> None:
    if source.is_dir():
        real = source.resolve()
        if real in ancestors:
            raise BuildError(
                f"Cannot copy {source} into the model, because it is a symbolic link to {real}, a folder that "
                "contains it. Remove the link."
            )
        if real not in skipped:
            for entry in sorted(source.iterdir()):
                if entry.name not in _IGNORED:
                    _copy(entry, target / entry.name, skipped, (*ancestors, real))
    elif not source.is_file():
        raise BuildError(
            f"Cannot copy {source} into the model, because it is a broken symbolic link or a special file such as "
            "a socket. Remove it, or replace it with a regular file."
        )
    elif not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target)
        if os.access(source, os.X_OK):
            target.chmod(0o755)
    elif not filecmp.cmp(source, target, shallow=False):
        raise BuildError(
            f"Cannot copy {source} into the model, because the argument `files` already puts a different file named "
            f"'{target.name}' in the same place. Rename one of the two files."
        )
