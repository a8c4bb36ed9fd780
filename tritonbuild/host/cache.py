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
    """A user without a writable home, as in many containers, gets a private folder among the temporary ones."""
    if chosen := os.environ.get("TRITONBUILD_CACHE"):
        return Path(chosen).absolute()
    usual = in_home(lambda: user_cache_path("tritonbuild"))
    if usual is not None and (usual.is_dir() or is_writable(usual) or sys.platform == "win32"):
        return usual
    spare = Path(tempfile.gettempdir(), f"tritonbuild-cache-{os.getuid()}")
    with contextlib.suppress(OSError):
        spare.mkdir(mode=0o700, exist_ok=True)
        # Programs are run from the cache, so one that someone else made first must not be used.
        if (status := spare.lstat()).st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            return spare
    raise TritonBuildError(f"There is no home folder, and {spare} is not yours alone. Set TRITONBUILD_CACHE.")


def is_cached(key: str) -> bool:
    return (cache_root() / key / _COMPLETE).exists()


def cached(key: str, fill: Callable[[Path], None]) -> Path:
    """Return the cache folder for `key`, calling `fill` on it first unless it is complete.

    The folder is filled where it will stay, because conda environments cannot be moved. A marker,
    written last, tells a complete folder from one whose filling was killed.
    """
    folder = cache_root() / key
    if is_cached(key):
        return folder
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(f"{folder}.lock"):
            if not is_cached(key):
                folder.mkdir(exist_ok=True)
                with locked_folder(folder):  # A tool that outlived a killed run may still be writing here.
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
            "Set TRITONBUILD_CACHE to a writable folder with free space."
        ) from error
    return folder
