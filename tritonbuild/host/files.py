"""File utilities: reading text, streaming and atomic operations, locks and sizes."""

import contextlib
import ctypes
import errno
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path

import webencodings
from filelock import FileLock, lock_descriptor

from tritonbuild._backends.python.model import sha256_file as sha256_file
from tritonbuild.errors import TritonBuildError

MAX_TEXT_BYTES = 256 << 20


def read_text_file(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return decode_text(stream.read(MAX_TEXT_BYTES + 1), str(path))
    except OSError as error:
        raise TritonBuildError(
            f"Cannot read {path}: {error.strerror}. Check that the path refers to a readable file."
        ) from error


def decode_text(data: bytes, origin: str) -> str:
    """Decode text as an editor may have saved it, with or without a byte order mark and with any line ending."""
    if len(data) > MAX_TEXT_BYTES:
        raise TritonBuildError(
            f"Cannot read {origin}, because it is larger than the limit of {MAX_TEXT_BYTES >> 20} MB for text. If it "
            "contains tensors, save them in a .npy file instead."
        )
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TritonBuildError(
            f"Cannot read {origin}, because line {line} is not valid UTF-8. Save the text with UTF-8 encoding."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to, which then atomically replaces `path`. It is removed on failure."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.new")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Hard-link a file, or copy it if that fails. Use this only for files that are never modified in place."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def remove_tree(path: Path) -> None:
    """Remove a folder that tritonbuild created, including read-only contents. Do nothing if it does not exist."""
    shutil.rmtree(path, ignore_errors=True)
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path):
            with contextlib.suppress(OSError):
                Path(folder).chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def sync_tree(path: Path) -> None:
    """Flush a folder's files to disk, so that a crash after a later rename cannot leave empty files behind."""
    for file in path.rglob("*"):
        if file.is_file():
            with file.open("rb") as stream, contextlib.suppress(OSError):
                os.fsync(stream.fileno())


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths atomically. Return False if the operating system or file system does not support that."""
    if sys.platform == "win32":
        return False
    libc = ctypes.CDLL(None, use_errno=True)
    one, two = os.fsencode(first.absolute()), os.fsencode(second.absolute())
    swap, current_folder = 2, -100  # RENAME_EXCHANGE on Linux and RENAME_SWAP on macOS; AT_FDCWD
    if hasattr(libc, "renameat2"):
        result = libc.renameat2(current_folder, one, current_folder, two, swap)
    elif hasattr(libc, "renamex_np"):
        result = libc.renamex_np(one, two, swap)
    else:
        return False
    if result == 0:
        return True
    code = ctypes.get_errno()
    if code in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EXDEV):
        return False
    raise OSError(code, os.strerror(code), str(second))


@contextlib.contextmanager
def locked_folder(path: Path) -> Iterator[int | None]:
    """Hold an exclusive lock on a folder without creating a file in it.

    The lock is released even if the process is killed. Yields the file descriptor that holds the lock, or None
    on systems that need a separate lock file.
    """
    descriptor: int | None
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            lock_descriptor(descriptor)
        except OSError:  # Windows and NFS cannot lock a folder.
            descriptor = None
            key = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
            stack.enter_context(FileLock(Path(tempfile.gettempdir(), f"tritonbuild-{key}.lock")))
        yield descriptor


def in_home(locate: Callable[[], Path]) -> Path | None:
    """Return the path from `locate`, which depends on the home folder, or None if the user has no home folder."""
    with contextlib.suppress(RuntimeError, KeyError):
        if (path := locate()).is_absolute():
            return path
    return None


def is_writable(path: Path) -> bool:
    """Return whether a folder is writable, or can be created if it does not exist."""
    existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))  # noqa: PTH110
    return existing.is_dir() and os.access(existing, os.W_OK | os.X_OK)


def folder_size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def human_size(size: float) -> str:
    for unit in ("B", "KB", "MB"):
        if size < 1000:
            return f"{size:.0f} {unit}"
        size /= 1000
    return f"{size:.1f} GB"
