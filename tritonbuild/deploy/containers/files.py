"""Lists the files of an image, and writes them as a folder or a tar archive.

Owners, modes and times are the same whoever writes them and whenever, so equal files give equal layers.
"""

import io
import os
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import IO

from tritonbuild.errors import DeployError
from tritonbuild.host.tars import tarfile

_TIME = 946_684_800  # The start of the year 2000. Some tools treat a time of 0 as missing.


@dataclass(frozen=True)
class Link:
    target: str


# Maps a relative path to its content: a file to copy, the bytes themselves, a link, or None for a folder.
Files = dict[str, Path | bytes | Link | None]


def tree(
    source: Path, at: str, skip: Callable[[Path], bool] = lambda path: False, keep_links: bool = False
) -> Files:
    """List a folder, to be placed at the path `at`. Links are followed, unless `keep_links` is set."""

    def walk(path: Path, name: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path | Link | None]]:
        if keep_links and above and path.is_symlink():
            yield name, Link(str(path.readlink()))
        elif path.is_file():
            yield name, path
        elif path.is_dir() and (real := path.resolve()) not in above:
            yield name, None
            for entry in path.iterdir():
                if not skip(entry):
                    yield from walk(entry, f"{name}/{entry.name}", (*above, real))
        else:
            raise DeployError(
                f"{path} cannot be added to the image, because it is a broken link, a link to a folder that "
                "contains it, or a special file. Remove it, or replace it with a regular file."
            )

    return dict(walk(source, at.lstrip("/"), ()))


def is_cache(path: Path) -> bool:
    return path.name == "__pycache__"


def write_folder(files: Files, folder: Path) -> None:
    entries = _with_parents(files)
    for name, content in entries:
        if content is None:
            (folder / name).mkdir()
        elif isinstance(content, Link):
            (folder / name).symlink_to(content.target)
        elif isinstance(content, bytes):
            (folder / name).write_bytes(content)
        else:
            shutil.copyfile(content, folder / name)
    for name, content in entries:
        if not isinstance(content, Link):
            (folder / name).chmod(_mode(content))
            os.utime(folder / name, (_TIME, _TIME))


def write_tar(files: Files, stream: IO[bytes]) -> None:
    with tarfile.open(fileobj=stream, mode="w", copybufsize=1 << 20) as tar:  # type: ignore[call-overload]
        for name, content in _with_parents(files):
            member = tarfile.TarInfo(name)
            member.mode, member.mtime = _mode(content), _TIME
            if content is None:
                member.type = tarfile.DIRTYPE
                tar.addfile(member)
            elif isinstance(content, Link):
                member.type, member.linkname = tarfile.SYMTYPE, content.target
                tar.addfile(member)
            else:
                with io.BytesIO(content) if isinstance(content, bytes) else content.open("rb") as data:
                    member.size = data.seek(0, os.SEEK_END)
                    data.seek(0)
                    tar.addfile(member, data)


def _with_parents(files: Files) -> list[tuple[str, Path | bytes | Link | None]]:
    """Add the folders that contain the files, and put each folder before its contents."""
    parents: Files = {str(parent): None for name in files for parent in PurePosixPath(name).parents[:-1]}
    return sorted({**parents, **files}.items(), key=lambda entry: entry[0])


def _mode(content: Path | bytes | Link | None) -> int:
    if isinstance(content, bytes):
        return 0o755 if content.startswith(b"#!") else 0o644
    return 0o644 if isinstance(content, Path) and not content.stat().st_mode & 0o100 else 0o755
