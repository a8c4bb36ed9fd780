"""Unpacking a tar archive without writing outside its folder."""

import os
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def extract(archive: Path, folder: Path, *, outward_links: bool) -> None:
    """Raises `tarfile.TarError` or `EOFError` for a bad archive.

    With `outward_links`, a symbolic link may point anywhere, as some in a conda environment do. Nothing is
    ever written through one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    # tarfile's own filters came only in 3.10.12 and 3.11.4, so `_confined` does their work.
    options: dict[str, Any] = {"filter": "tar"} if hasattr(tarfile, "tar_filter") else {}
    with tarfile.open(archive, "r|*") as tar:
        tar.extractall(folder, _confined(tar, folder.resolve(), outward_links), **options)


def _confined(tar: tarfile.TarFile, root: Path, outward_links: bool) -> Iterator[tarfile.TarInfo]:
    for member in tar:
        paths = [root / member.name]
        if member.islnk():
            paths.append(root / member.linkname)
        elif member.issym() and not outward_links:
            paths.append(paths[0].parent / member.linkname)
        if member.isdev() or not all(Path(os.path.realpath(path)).is_relative_to(root) for path in paths):
            raise tarfile.TarError(f"{member.name!r} is a device or leads out of the folder")
        member.mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        member.uid, member.gid, member.uname, member.gname = (
            -1,
            -1,
            "",
            "",
        )  # Root would take the archive's owner.
        yield member
