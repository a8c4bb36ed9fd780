"""The advice for installing a missing extra. tritonbuild is not on PyPI, so it must refer to a clone."""

import importlib.metadata
import json
import re
import shlex

import pytest

import tritonbuild as tb
from tritonbuild.host.imports import require

pytestmark = pytest.mark.fast


@pytest.fixture
def clone(tmp_path):
    (folder := tmp_path / "my clone").mkdir()
    (folder / "pyproject.toml").touch()
    return folder


@pytest.fixture
def advised_command(tmp_path, monkeypatch):
    """A function that returns the advised command, given the direct_url.json that pip wrote, if any."""

    def advised_command(origin):
        if origin is not None:
            (tmp_path / "direct_url.json").write_text(json.dumps(origin))
        installed = [importlib.metadata.PathDistribution(tmp_path)]
        monkeypatch.setattr(importlib.metadata, "distributions", lambda name: installed)
        with pytest.raises(tb.TritonBuildError, match="absent_framework") as raised:
            require("absent_framework", "torch")
        return shlex.split(re.search("`(pip .*)`", str(raised.value))[1])

    return advised_command


@pytest.mark.parametrize(("dir_info", "flags"), [({}, []), ({"editable": True}, ["-e"])])
def test_an_extra_is_installed_from_the_same_clone(advised_command, clone, dir_info, flags):
    command = advised_command({"url": clone.as_uri(), "dir_info": dir_info})
    assert command == ["pip", "install", *flags, f"{clone}[torch]"]


def test_without_a_known_clone_the_command_is_relative(advised_command, clone):
    (clone / "pyproject.toml").unlink()
    wheel = {"url": (clone / "tritonbuild.whl").as_uri(), "archive_info": {}}
    for origin in (None, wheel, {"url": clone.as_uri(), "dir_info": {}}):
        assert advised_command(origin) == ["pip", "install", ".[torch]"]
