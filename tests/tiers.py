"""A pytest plugin: which tests a run takes, and in what order its workers get them."""

import zlib
from collections import Counter
from pathlib import Path

import pytest
from fast_guard import FastGuard


def pytest_addoption(parser):
    group = parser.getgroup("tiers")
    group.addoption("--fast", action="store_true", help="Run only the tests that are marked fast.")
    group.addoption("--all", action="store_true", help="Also run the tests that are marked slow.")


def pytest_configure(config):
    config.addinivalue_line("markers", "independent: shares nothing with its file, so any worker may run it")
    if config.option.fast and config.option.all:
        raise pytest.UsageError("Pass either --fast or --all.")
    if config.option.fast:
        config.pluginmanager.register(FastGuard(config))


def pytest_ignore_collect(collection_path, config):
    """Importing a file can take seconds, so one whose text marks no fast test is not imported."""
    if config.option.fast and collection_path.match("test_*.py"):
        return b"mark.fast" not in collection_path.read_bytes() or None
    return None


@pytest.hookimpl(tryfirst=True)  # pytest-xdist reads the groups in a hook of its own.
def pytest_collection_modifyitems(config, items):
    named = {Path(config.invocation_params.dir, arg.partition("::")[0]).resolve() for arg in config.args}
    chosen, others = [], []
    for item in items:
        (chosen if _is_chosen(item, config.option, named) else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = _scheduled(chosen)


def _is_chosen(item, option, named):
    """A slow test also runs where the command line names it, its file or its marker."""
    if option.fast:
        return item.get_closest_marker("fast")
    if item.get_closest_marker("slow"):
        return option.all or item.path.resolve() in named or "slow" in option.markexpr
    return True


def _scheduled(items):
    """In groups that each stay in one worker. The longest go first, so that no worker is left with one at the end.

    A file is a group, since its tests share servers. The files that use Docker are one, since they count containers.
    """
    with_docker = {item.path for item in items if "image" in item.fixturenames}
    groups = {item: "docker" if item.path in with_docker else _own_group(item) for item in items}
    seconds = Counter()
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
        seconds[group] += _usual_seconds(item)
    return sorted(items, key=lambda item: (-seconds[groups[item]], groups[item]))


def _own_group(item):
    """pytest-xdist may add the name to a test's id, where it must hold no bracket."""
    if item.get_closest_marker("independent"):
        return f"{item.path.stem}-{zlib.crc32(item.name.encode())}"
    return item.path.stem


def _usual_seconds(item):
    if item.get_closest_marker("slow"):
        return 30
    if item.get_closest_marker("fast"):
        return 0.1
    return 5 if "image" in item.fixturenames else 2
