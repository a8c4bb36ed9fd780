"""Unpacking archives."""

import os
import tarfile
from tarfile import CHRTYPE, DIRTYPE, FIFOTYPE, LNKTYPE, REGTYPE, SYMTYPE

import pytest

import tritonbuild as tb
from tritonbuild.host.tars import extract
from tritonbuild.repository.archive import read_head

pytestmark = pytest.mark.fast


def archive(folder, *members):
    with tarfile.open(folder / "a.tar.gz", "w:gz") as tar:
        for name, kind, target, mode in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode, member.uid = kind, target, mode, 4321
            tar.addfile(member)
    return folder / "a.tar.gz"


@pytest.mark.parametrize("outward_links", [False, True])
@pytest.mark.parametrize(
    "members",
    [
        [("../bad", REGTYPE, "")],
        [("../bad", SYMTYPE, "x")],
        [("bad", SYMTYPE, ".."), ("bad/file", REGTYPE, "")],
        [("bad", SYMTYPE, "../file"), ("bad", REGTYPE, "")],
        [("bad", LNKTYPE, "../a.tar.gz")],
        [("bad", SYMTYPE, "../a.tar.gz"), ("bad2", LNKTYPE, "bad")],
        [("bad", CHRTYPE, "")],
        [("bad", FIFOTYPE, "")],
    ],
)
def test_nothing_is_written_outside(tmp_path, members, outward_links):
    packed = archive(tmp_path, *[(*member, 0o644) for member in members])
    with pytest.raises(tarfile.FilterError) as raised:
        extract(packed, tmp_path / "out", outward_links=outward_links)
    assert "bad" in raised.value.tarinfo.name
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a.tar.gz", "out"]


def test_only_an_environment_may_link_outward(tmp_path):
    packed = archive(tmp_path, ("link", SYMTYPE, str(tmp_path / "elsewhere"), 0o777))
    with pytest.raises(tarfile.AbsoluteLinkError):
        extract(packed, tmp_path / "model", outward_links=False)
    extract(packed, tmp_path / "env", outward_links=True)
    assert (tmp_path / "env/link").readlink() == tmp_path / "elsewhere"


def test_files_are_owned_by_the_current_user_and_readable_by_all(tmp_path):
    members = [("bin", DIRTYPE, "", 0o500), ("bin/tool", REGTYPE, "", 0o4700), ("data", REGTYPE, "", 0o600)]
    links = [("soft", SYMTYPE, "bin/tool", 0o777), ("hard", LNKTYPE, "data", 0o600)]
    extract(archive(tmp_path, *members, *links), tmp_path / "out", outward_links=False)
    found = {path.name: path.stat() for path in (tmp_path / "out").rglob("*")}
    modes = {name: status.st_mode & 0o7777 for name, status in found.items()}
    assert modes == {"bin": 0o755, "tool": 0o755, "data": 0o644, "soft": 0o755, "hard": 0o644}
    assert {status.st_uid for status in found.values()} == {os.getuid()}


def test_the_head_of_an_archive_stays_inside_too(tmp_path):
    with (
        archive(tmp_path, ("../config.pbtxt", REGTYPE, "", 0o644)).open("rb") as stream,
        pytest.raises(tb.DeployError, match=r"\.\./config.pbtxt"),
    ):
        read_head(stream, tmp_path / "head")
    assert not (tmp_path / "config.pbtxt").exists()
