"""Unpacking a tar archive without writing outside its folder."""

import shutil
import tarfile as tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

# Filters came in Python 3.10.12 and 3.11.4, and Debian 12 has 3.11.2.
if not hasattr(tarfile, "data_filter"):
    from backports import tarfile  # type: ignore[no-redef]

MAX_MEMBERS, MAX_DEPTH, MAX_BYTES = 500_000, 64, 1 << 40


def extract(
    archive: Path, folder: Path, *, outward_links: bool, wanted: Callable[[str], bool] = lambda name: True
) -> None:
    """Raises `tarfile.TarError` or `EOFError` for a bad archive, or one past the limits.

    With `outward_links`, a symbolic link may point anywhere, as some in a conda environment do. Nothing is
    ever written outside through one.
    """

    def confined(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
        check = tarfile.tar_filter if outward_links and member.issym() else tarfile.data_filter
        mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644  # A container's user must read it.
        return check(member, path).replace(mode=mode)

    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "r|*") as tar:
        tar.extractall(folder, _limited(tar, folder, wanted), filter=confined)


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
