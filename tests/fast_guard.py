"""Enforces the rules of `--fast`: no network, no Docker, no downloads, and no framework imports during collection."""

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
    """A pytest plugin that fails any fast test that breaks those rules.

    Every cache starts empty, so a test cannot pass by using files that an earlier run downloaded.
    """

    def __init__(self, config):
        folder = tempfile.mkdtemp(prefix="fast-tests-")
        config.add_cleanup(lambda: shutil.rmtree(folder))
        self._engine = f"{folder}/no-docker.sock"
        self._attempts = []
        # The audit hook sees only this process. These environment variables also apply to its subprocesses.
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
            pytest.fail(f"A fast test must not use {target}. Remove the test's `fast` marker.")

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector):
        before = FRAMEWORKS & sys.modules.keys()
        report = yield
        if imported := (FRAMEWORKS & sys.modules.keys()) - before:
            report.outcome = "failed"
            report.longrepr = (
                f"This file imports {', '.join(sorted(imported))}, which is too slow for --fast. "
                "Move its fast tests to a file that does not import a framework."
            )
        return report

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item):
        if "image" in item.fixturenames:
            pytest.fail("A fast test must not use the fixture `image`. Remove the test's `fast` marker.")

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        """Fail the test after a forbidden attempt, even if the exception was caught or raised in another thread."""
        report = yield
        attempts, self._attempts = self._attempts, []
        if attempts and not report.failed:
            report.outcome = "failed"
            report.longrepr = f"A fast test must not use {attempts[0]}. Remove the test's `fast` marker."
        return report


def forbidden_target(event, arguments, engine):
    """Return the host, socket or program in a Python audit event if fast tests must not use it, or else None."""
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
