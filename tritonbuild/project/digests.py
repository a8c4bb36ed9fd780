"""Hashes the inputs of a build. Only contents count, so a fresh checkout does not cause a rebuild."""

import contextlib
import hashlib
import json
import os
import time
from pathlib import Path
from typing import Any

from tritonbuild.errors import TritonBuildError
from tritonbuild.host.cache import cache_root
from tritonbuild.host.files import replacing, sha256_file

MISSING = "missing"
_IGNORED = {"__pycache__", ".git", ".cache", ".DS_Store", ".ipynb_checkpoints"}
_WORTH_CACHING = 256 << 10
# A file that is newer than this could be written again without a change to its timestamps.
_SETTLED_SECONDS = 2


def value_digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()


def path_digest(root: Path, name: str) -> str:
    """Hash a file, or a folder with all its files.

    For a name that ends in a slash, or that is a pattern with an asterisk, hash only the names that it lists.
    """
    path = root / name
    if path.is_file():
        return file_digest(path)
    if "*" in path.name:
        return value_digest(sorted(file.name for file in path.parent.glob(path.name) if file.is_file()))
    if not path.is_dir():
        return MISSING
    if name.endswith("/"):
        return value_digest(sorted({entry.name for entry in path.iterdir()} - _IGNORED))
    digests = {}
    for folder, folders, files in os.walk(path, followlinks=True):
        folders[:] = set(folders) - _IGNORED
        for file in (Path(folder, own) for own in set(files) - _IGNORED):
            digests[file.relative_to(path).as_posix()] = file_digest(file) if file.is_file() else MISSING
    return value_digest(sorted(digests.items()))


def file_digest(path: Path) -> str:
    """Return a file's SHA-256. That of a large file is cached for as long as the file is untouched."""
    status = path.stat()
    if status.st_size < _WORTH_CACHING:
        return sha256_file(path)
    stamp = f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    with contextlib.suppress(OSError, TritonBuildError):
        if (known := _note(status).read_text()).startswith(stamp):
            return known.removeprefix(stamp)
    is_settled = time.time() - status.st_mtime > _SETTLED_SECONDS
    digest = sha256_file(path)
    if is_settled:
        with contextlib.suppress(OSError, TritonBuildError):
            _note(status).parent.mkdir(parents=True, exist_ok=True)
            with replacing(_note(status)) as draft:
                draft.write_text(stamp + digest)
    return digest


def _note(status: os.stat_result) -> Path:
    return cache_root() / "digests" / f"{status.st_dev}-{status.st_ino}"
