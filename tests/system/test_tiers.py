"""Tests how the test tiers (--fast, the default, and --all) select and order tests, using a small sample suite."""

import os
import re
import subprocess
import sys
from socket import AF_INET, AF_INET6, AF_UNIX
from types import SimpleNamespace

import pytest
from fast_guard import forbidden_target
from support import ROOT

SUITE = {
    "pytest.ini": "[pytest]\nmarkers =\n fast\n slow\n xdist_group",
    "torch.py": "",
    "test_mixed.py": """
import pytest
@pytest.mark.fast
def test_fast(): pass
def test_usual(): pass
""",
    "test_with_torch.py": """
import pytest, torch
@pytest.mark.slow
def test_slow(): pass
""",
}
OFFENDERS = """
import contextlib, os, socket, subprocess, sys, pytest
pytestmark = pytest.mark.fast

@pytest.fixture
def image(): pass
def test_image(image): pass
def test_pip(): subprocess.run([sys.executable, "-m", "pip", "--version"])
def test_docker_in_silence():
    with contextlib.suppress(BaseException), socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ["DOCKER_HOST"].removeprefix("unix://"))
def test_own_server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        socket.create_connection(server.getsockname()).close()
"""


@pytest.fixture
def outcomes(tmp_path):
    """Return a function that runs the sample suite and returns each test's outcome, in the order that they ran."""
    for name, text in SUITE.items():
        (tmp_path / name).write_text(text)

    def run(*arguments):
        command = [sys.executable, "-m", "pytest", "-p", "tiers", "-v", "-rE", *arguments]
        env = {**os.environ, "PYTHONPATH": str(ROOT / "tests"), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
        printed = subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True).stdout
        uncollected = [(name, "ERROR") for name in re.findall(r"^ERROR (\w+\.py)(?!:)", printed, re.M)]
        return uncollected + re.findall(r"^\w+\.py::test_(\w+) ([A-Z]+)", printed, re.M)

    return run


@pytest.mark.parametrize(
    ("arguments", "names"),
    [
        (["--fast"], ["fast"]),
        ([], ["fast", "usual"]),
        (["."], ["fast", "usual"]),
        (["--all"], ["slow", "fast", "usual"]),
        (["-m", "slow"], ["slow"]),
        (["test_with_torch.py"], ["slow"]),
        (["test_with_torch.py::test_slow"], ["slow"]),
    ],
)
def test_the_arguments_select_and_order_the_tests(outcomes, arguments, names):
    assert outcomes(*arguments) == [(name, "PASSED") for name in names]


def test_a_fast_test_fails_if_it_uses_docker_or_pip(outcomes, tmp_path):
    (tmp_path / "test_offenders.py").write_text(OFFENDERS)
    assert dict(outcomes("--fast", "test_offenders.py")) == {
        "image": "ERROR",
        "pip": "FAILED",
        "docker_in_silence": "FAILED",
        "own_server": "PASSED",
    }


def test_a_file_with_fast_tests_fails_if_it_imports_a_framework(outcomes, tmp_path):
    (tmp_path / "test_heavy.py").write_text(f"import torch\n{SUITE['test_mixed.py']}")
    assert outcomes("--fast") == [("test_heavy.py", "ERROR")]


@pytest.mark.fast
@pytest.mark.parametrize(
    ("event", "arguments", "target"),
    [
        ("socket.getaddrinfo", ("host.invalid", 443), "host.invalid"),
        ("socket.getaddrinfo", (b"localhost", 80), None),
        ("socket.getaddrinfo", (None, 0), None),
        ("socket.connect", (SimpleNamespace(family=AF_INET), ("192.0.2.1", 80)), "192.0.2.1"),
        ("socket.connect", (SimpleNamespace(family=AF_INET6), ("::1", 80, 0, 0)), None),
        ("socket.connect", (SimpleNamespace(family=AF_UNIX), "own.sock"), None),
        ("subprocess.Popen", (None, [ROOT / "micromamba", "create"]), "micromamba"),
        ("subprocess.Popen", (None, ["python", "-m", "tritonbuild"]), None),
    ],
)
def test_the_guard_forbids_remote_hosts_and_download_tools(event, arguments, target):
    """The arguments only describe audit events. The test does not resolve a name, connect or start a program."""
    assert forbidden_target(event, arguments, "engine.sock") == target
