"""Notices the files that a build reads although the project file does not list them, such as modules and weights."""

import contextlib
import importlib.util
import os
import sys
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import tritonbuild
from tritonbuild.host.cache import cache_root
from tritonbuild.project.digests import path_digest
from tritonbuild.project.mentions import mentioned_paths
from tritonbuild.repository.project_file import PROJECT_FILE

_EVENTS = {"open", "os.link", "os.listdir", "os.scandir", "glob.glob", "pathlib.Path.glob"}


class Reads:
    """Records what Python opens from now on. An audit hook cannot be removed, so use this in a process of its own.

    Args:
        root: The folder of the project file.
        declared: The paths that the project file lists, which are hashed already.
        outputs: The folders that the build writes to.
    """

    def __init__(self, root: Path, declared: Iterable[Path], outputs: Iterable[Path]) -> None:
        self._root, self._start = root, time.time_ns()
        self._declared = [Path(os.path.normpath(path)) for path in declared]
        checkout = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
        # A module or an ONNX file from elsewhere may have helpers or weights next to it.
        beside = [path.parent for path in self._declared if path.suffix in (".py", ".onnx")]
        self._homes = [home for home in (root, checkout, *beside) if home != home.parent]
        tools = [sys.prefix, sys.base_prefix, *tritonbuild.__path__, cache_root(), os.environ.get("HF_HOME")]
        folders = [Path(folder).resolve() for folder in (*tools, *outputs) if folder]
        self._foreign = [folder for folder in folders if not root.is_relative_to(folder)]
        self._read: set[str] = set()
        self._written: set[str] = set()
        self._listed: set[str] = set()
        self._patterns: set[str] = set()
        self._is_on = True
        sys.addaudithook(self._notice)

    def finish(self) -> dict[str, str]:
        """Stop recording, and return the digest of each of the user's files, by its path from the project's folder."""
        self._is_on = False
        read = {_source_of(path) for path in self._read - self._written}
        files = {path for path in read if self._is_own(path) and path.is_file()}
        modules = [path for path in (*files, *self._declared) if path.suffix == ".py" and path.is_file()]
        named = mentioned_paths(modules, self._root, self._is_own)
        found = {self._name(path): path for path in files | named if str(path) not in self._written}
        for folder in map(Path, self._listed - set(sys.path)):
            if self._is_own(folder) and folder.is_dir():
                found[f"{self._name(folder)}/"] = folder
        digests = {name: self._digest(name, path) for name, path in found.items()}
        # The project's own folder has too much else in it to count its whole listing, but a pattern is specific.
        for path in map(Path, self._patterns):
            if "*" in path.name and "**" not in path.name and self._is_own(path):
                digests[self._name(path)] = path_digest(self._root, self._name(path))
        return digests

    def _digest(self, name: str, path: Path) -> str:
        """It is not known which contents the build saw of a file that changed meanwhile, so no digest may match."""
        has_changed = self._start <= path.stat().st_mtime_ns <= time.time_ns()
        return "" if has_changed else path_digest(self._root, name)

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in _EVENTS or not self._is_on or not isinstance(arguments[0], str | bytes | os.PathLike):
            return
        path = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100 - links are not followed.
        if event == "open" and arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_CREAT):
            self._written.add(path)
        elif event in ("open", "os.link"):
            self._read.add(path)
        elif event.endswith(".glob"):
            self._patterns.add(path if event == "glob.glob" else f"{path}/{arguments[1]}")
        elif "importlib" not in sys._getframe(1).f_code.co_filename:
            self._listed.add(path)

    def _is_own(self, path: Path) -> bool:
        if path.name == PROJECT_FILE or any(map(path.is_relative_to, (*self._foreign, *self._declared))):
            return False
        if any(folder.is_relative_to(path) for folder in (self._root, *self._foreign)):
            return False
        within = [path.relative_to(home).parts for home in self._homes if path.is_relative_to(home)]
        return any(not any(map(_is_of_a_tool, parts)) for parts in within)

    def _name(self, path: Path) -> str:
        return Path(os.path.relpath(path, self._root)).as_posix()


def _source_of(path: str) -> Path:
    with contextlib.suppress(ValueError):
        return Path(importlib.util.source_from_cache(path))
    return Path(path)


def _is_of_a_tool(name: str) -> bool:
    return name.startswith(".") or name.endswith(("-packages", ".egg-info", ".dist-info", "__pycache__"))
