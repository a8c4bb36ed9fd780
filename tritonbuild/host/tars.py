"""Unpacking a tar archive without writing outside its folder."""

import os
import shutil
import tarfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

MAX_MEMBERS, MAX_DEPTH, MAX_BYTES = 500_000, 64, 1 << 40


def extract(
    archive: Path, folder: Path, *, outward_links: bool, wanted: Callable[[str], bool] = lambda name: True
) -> None:
    """Raises `tarfile.TarError` or `EOFError` for a bad archive, or one past the limits.

    With `outward_links`, a symbolic link may point anywhere, as some in a conda environment do. Nothing is
    ever written through one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # tarfile's own filters came only in 3.10.12 and 3.11.4, so `_confined` does their work.
    options: dict[str, Any] = {"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}
    with tarfile.open(archive, "r|*") as tar:
        tar.extractall(
            folder, _confined(_limited(tar, folder, wanted), folder.resolve(), outward_links), **options
        )


def _limited(tar: tarfile.TarFile, folder: Path, wanted: Callable[[str], bool]) -> Iterator[tarfile.TarInfo]:
    """Each member's header gives its size, so too much is refused before any of it is written."""
    room = min(MAX_BYTES, shutil.disk_usage(folder).free)
    for count, member in enumerate(tar, 1):
        if count > MAX_MEMBERS or member.name.count("/") > MAX_DEPTH:
            raise tarfile.TarError(f"it has over {MAX_MEMBERS:,} members, or folders over {MAX_DEPTH} deep")
        if wanted(member.name.removeprefix("./")):
            if (room := room - member.size) < 0:
                raise tarfile.TarError(
                    f"with {member.name!r} it is over 1 TB, or more than the disk has free"
                )
            yield member


def _confined(
    members: Iterable[tarfile.TarInfo], root: Path, outward_links: bool
) -> Iterator[tarfile.TarInfo]:
    for member in members:
        paths = [root / member.name]
        if member.islnk():
            paths.append(root / member.linkname)
        elif member.issym() and not outward_links:
            paths.append(paths[0].parent / member.linkname)
        if member.isdev() or not all(Path(os.path.realpath(path)).is_relative_to(root) for path in paths):
            raise tarfile.TarError(f"{member.name!r} is a device or leads out of the folder")
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        # Root would take the archive's owner.
        member.uid, member.gid, member.uname, member.gname = -1, -1, "", ""
        yield member
