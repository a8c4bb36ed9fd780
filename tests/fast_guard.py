"""Holds a run with `--fast` to its promise: no network, no Docker, no download, and no framework to collect."""

import ipaddress
import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest

FRAMEWORKS = {"keras", "tensorflow", "torch", "transformers"}
FETCHING_PROGRAMS = {"conda", "curl", "debootstrap", "docker", "mamba", "micromamba", "pip", "uv", "wget"}


class FastGuard:
    """A pytest plugin. Every cache starts empty, so a test cannot pass on what an earlier run has downloaded."""

    def __init__(self, config):
        folder = tempfile.mkdtemp(prefix="fast-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))
        self._engine = f"{folder}/no-docker.sock"
        self._attempts = []
        # The audit hook sees only this process. These settings also reach the programs that it starts.
        os.environ.update(
            DOCKER_HOST=f"unix://{self._engine}",
            HF_HOME=f"{folder}/huggingface",
            HF_HUB_CACHE=f"{folder}/huggingface/hub",
            HF_HUB_OFFLINE="1",
            PIP_NO_INDEX="1",
            TRITONBUILD_CACHE=f"{folder}/tritonbuild",
        )
        sys.addaudithook(self._audit)

    def _audit(self, event, arguments):
        if target := forbidden_target(event, arguments, self._engine):
            self._attempts.append(target)
            pytest.fail(f"A fast test must not use {target}. Take its `fast` mark away.")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        before = FRAMEWORKS & sys.modules.keys()
        report = yield
        if imported := (FRAMEWORKS & sys.modules.keys()) - before:
            report.outcome = "failed"
            report.longrepr = (
                f"It imports {', '.join(sorted(imported))}. Move its fast tests to a file that does not."
            )
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        if "image" in item.fixturenames:
            pytest.fail("A fast test must not use the fixture `image`. Take its `fast` mark away.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        """An attempt fails the test even where it was caught, or made in another thread."""
        report = yield
        attempts, self._attempts = self._attempts, []
        if attempts and not report.failed:
            report.outcome = "failed"
            report.longrepr = f"A fast test must not use {attempts[0]}. Take its `fast` mark away."
        return report


def forbidden_target(event, arguments, engine):
    """The host, socket or program that one of Python's audit events names, if a fast test must not use it."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        return _unless_local(arguments[0])
    if event in ("socket.connect", "socket.sendto"):
        connection, address = arguments
        if connection.family in (socket.AF_INET, socket.AF_INET6):
            return _unless_local(address[0])
        return "Docker" if address == engine else None
    if event == "subprocess.Popen":
        program, *rest = map(os.fsdecode, arguments[1])
        name = rest[1] if len(rest) > 1 and rest[0] == "-m" else Path(program).name
        return name if name in FETCHING_PROGRAMS else None
    return None


def _unless_local(host):
    name = os.fsdecode(host or "localhost")
    try:
        is_local = ipaddress.ip_address(name).is_loopback
    except ValueError:
        is_local = name == "localhost"
    return None if is_local else name
