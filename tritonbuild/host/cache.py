"""The user's cache of downloads and built environments."""

import os
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.files import remove_tree

_COMPLETE = ".complete"


def cache_root() -> Path:
    return Path(os.environ.get("TRITONBUILD_CACHE") or user_cache_path("tritonbuild")).absolute()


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
                remove_tree(folder)
                folder.mkdir()
                try:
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
