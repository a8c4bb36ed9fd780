"""The user's cache of downloads and built environments."""

import contextlib
import os
import stat
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import in_home, is_writable, locked_folder, remove_tree
from tritonbuild.host.tools import shared_with_tools

_COMPLETE = ".complete"


def cache_root() -> Path:
    """Return the cache folder.

    A user without a writable home folder, which is common in containers, gets a private folder in the system's
    temporary directory.
    """
    if chosen := os.environ.get("TRITONBUILD_CACHE"):
        return Path(chosen).absolute()
    usual = in_home(lambda: user_cache_path("tritonbuild"))
    if usual is not None and (usual.is_dir() or is_writable(usual) or sys.platform == "win32"):
        return usual
    fallback = Path(tempfile.gettempdir(), f"tritonbuild-cache-{os.getuid()}")
    with contextlib.suppress(OSError):
        fallback.mkdir(mode=0o700, exist_ok=True)
        # Programs are run from the cache, so never use a folder that another user created or can write to.
        if (status := fallback.lstat()).st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return fallback
    raise TritonBuildError(
        f"Cannot find a folder for the cache. There is no writable home folder, and the fallback {fallback} either "
        "cannot be created or is not private to this user. Set the environment variable TRITONBUILD_CACHE to a "
        "writable folder."
    )


def is_cached(key: str) -> bool:
    return (cache_root() / key / _COMPLETE).exists()


def cached(key: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder for `key`. If it is missing or incomplete, call `fill` on it first.

    The folder is filled at its final location, because conda environments cannot be moved. A marker file is
    written last, so that a folder left behind by a killed process is detected as incomplete.
    """
    folder = cache_root() / key
    if is_cached(key):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not is_cached(key):
                folder.mkdir(exist_ok=True)
                with locked_folder(folder):  # A subprocess of a killed run may still be writing here.
                    remove_tree(folder)
                folder.mkdir()
                try:
                    with locked_folder(folder) as lock, shared_with_tools(lock):
                        fill(folder)
                    (folder / _COMPLETE).touch()
                except BaseException:
                    remove_tree(folder)
                    raise
    except OSError as error:
        raise TritonBuildError(
            f"Cannot write to the cache at {folder}: {error}. "
            "Set the environment variable TRITONBUILD_CACHE to a writable folder with enough free space."
        ) from error
    return folder
