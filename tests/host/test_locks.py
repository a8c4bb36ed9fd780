"""Locking a folder."""

import contextlib
import errno
import fcntl
import os
import subprocess
import threading

import pytest

from tritonbuild.host.files import locked_folder

pytestmark = pytest.mark.fast


@contextlib.contextmanager
def plain_flock(folder):
    """Lock the folder in the way that earlier tritonbuild releases do."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def contend(lock, folder):
    """Request the lock from another thread, and return an event that is set once that thread has acquired it."""
    taken = threading.Event()

    def take():
        with lock(folder):
            taken.set()

    threading.Thread(target=take, daemon=True).start()
    return taken


@pytest.mark.parametrize(
    ("first", "second"),
    [(locked_folder, locked_folder), (locked_folder, plain_flock), (plain_flock, locked_folder)],
)
def test_one_holder_at_a_time_and_no_file(tmp_path, first, second):
    with first(tmp_path):
        taken = contend(second, tmp_path)
        assert not taken.wait(0.1)
        assert list(tmp_path.iterdir()) == []
    assert taken.wait(60)


def test_a_subprocess_holds_the_lock_until_it_is_killed(tmp_path):
    with locked_folder(tmp_path) as descriptor:
        tool = subprocess.Popen(["sleep", "60"], pass_fds=[descriptor])
    with tool:
        taken = contend(locked_folder, tmp_path)
        early = taken.wait(0.1)
        tool.kill()
    assert not early and taken.wait(60)


def test_a_file_system_that_cannot_lock_a_folder(tmp_path, monkeypatch):
    def as_on_nfs(descriptor):
        raise OSError(errno.EBADF, os.strerror(errno.EBADF))

    monkeypatch.setattr("tritonbuild.host.files.lock_descriptor", as_on_nfs)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (folder := tmp_path / "models").mkdir()
    with locked_folder(folder):
        taken = contend(locked_folder, folder)
        assert not taken.wait(0.1)
    assert taken.wait(60) and list(folder.iterdir()) == []
