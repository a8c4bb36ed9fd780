"""File operations that stream, and that leave either the old state or the new one."""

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

MAX_TYPED_BYTES = 256 << 20


def read_typed_text(path: Path) -> str:
    try:
        with path.open("rb") as stream:
            return decode_typed_text(stream.read(MAX_TYPED_BYTES + 1), str(path))
    except OSError as error:
        raise TritonBuildError(f"Cannot read {path}: {error.strerror}.") from error


def decode_typed_text(data: bytes, origin: str) -> str:
    """Decode what a person wrote, with or without a byte-order mark and with any line ending."""
    if len(data) > MAX_TYPED_BYTES:
        raise TritonBuildError(
            f"{origin} is over {MAX_TYPED_BYTES >> 20} MB. Put large tensors in a .npy file."
        )
    try:
        text, _ = webencodings.decode(data, "utf-8", errors="strict")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TritonBuildError(f"{origin}, line {line}: the text is not UTF-8. Save it as UTF-8.") from error
    return text.replace("\r\n", "\n").replace("\r", "\n")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, which then takes the file's place in one step. After a failure it is removed."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.new")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def link_or_copy(source: str | Path, destination: str | Path) -> None:
    """Give a file a second name. Only for files that are never rewritten in place."""
    try:
        os.link(source, destination)
    except OSError:
        shutil.copy2(source, destination)


def remove_tree(path: Path) -> None:
    """Remove a folder of ours, read-only parts included. A missing folder is fine."""
    shutil.rmtree(path, ignore_errors=True)
    if path.is_dir() and not path.is_symlink():
        for folder, _, _ in os.walk(path):
            with contextlib.suppress(OSError):
                Path(folder).chmod(stat.S_IRWXU)
        shutil.rmtree(path, ignore_errors=True)


def sync_tree(path: Path) -> None:
    """Flush a folder's files to disk, so that a rename after it cannot expose empty ones after a crash."""
    for file in path.rglob("*"):
        if file.is_file():
            with file.open("rb") as stream, contextlib.suppress(OSError):
                os.fsync(stream.fileno())


def exchange(first: Path, second: Path) -> bool:
    """Swap two paths in one step. Returns False where the system or the file system cannot."""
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
    """Hold an exclusive lock on a folder without putting a file in it. A killed holder releases it.

    Gives the file descriptor that holds it, where there is one.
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
    """A place that depends on the home folder, or None for a user who has none."""
    with contextlib.suppress(RuntimeError, KeyError):
        if (path := locate()).is_absolute():
            return path
    return None


def is_writable(path: Path) -> bool:
    """Whether a folder can be written, or made if it is missing."""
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
