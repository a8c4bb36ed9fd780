"""Extracting a tar archive safely, without writing outside the destination folder."""

import shutil
import tarfile as tarfile
from collections.abc import Callable, Iterator
from pathlib import Path

# Extraction filters were added in Python 3.10.12 and 3.11.4, but Debian 12 has Python 3.11.2.
if not hasattr(tarfile, "data_filter"):
    from backports import tarfile  # type: ignore[no-redef]

MAX_MEMBERS, MAX_DEPTH, MAX_BYTES = 500_000, 64, 1 << 40


def extract(
    archive: Path, folder: Path, *, outward_links: bool, wanted: Callable[[str], bool] = lambda name: True
) -> None:
    """Extract the members that `wanted` accepts into `folder`.

    With `outward_links`, symbolic links may point outside the folder, as some in a conda environment do. Even
    then, nothing is written outside the folder through such a link.

    Raises `tarfile.TarError` or `EOFError` if the archive is invalid or exceeds the limits.
    """

    def confined(member: tarfile.TarInfo, path: str) -> tarfile.TarInfo:
        check = tarfile.tar_filter if outward_links and member.issym() else tarfile.data_filter
        # Make everything world-readable, because a container may run as a different user.
        mode = 0o755 if member.isdir() or member.mode & 0o100 else 0o644
        return check(member, path).replace(mode=mode)

    folder.mkdir(parents=True, exist_ok=True)
    with tarfile.open(archive, "r|*") as tar:
        tar.extractall(folder, _limited(tar, folder, wanted), filter=confined)


def _limited(tar: tarfile.TarFile, folder: Path, wanted: Callable[[str], bool]) -> Iterator[tarfile.TarInfo]:
    """Yield the wanted members. Sizes come from the headers, so a member that is too large is never written."""
    room = min(MAX_BYTES, shutil.disk_usage(folder).free)
    for count, member in enumerate(tar, 1):
        if count > MAX_MEMBERS or member.name.count("/") > MAX_DEPTH:
            raise tarfile.TarError(
                f"the archive exceeds the limit of {MAX_MEMBERS:,} entries or {MAX_DEPTH} levels of nested folders"
            )
        if wanted(member.name.removeprefix("./")):
            if (room := room - member.size) < 0:
                raise tarfile.TarError(
                    f"extracting {member.name!r} would exceed the free disk space in {folder} or the limit of 1 TB"
                )
            yield member
