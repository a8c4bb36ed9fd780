"""A pytest plugin that selects the tests for a run, and orders them for the parallel workers."""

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
    config.addinivalue_line(
        "markers", "independent: shares no state with other tests in its file, so any worker can run it"
    )
    if config.option.fast and config.option.all:
        raise pytest.UsageError("Pass either --fast or --all.")
    if config.option.fast:
        config.pluginmanager.register(FastGuard(config))


def pytest_ignore_collect(collection_path, config):
    """With --fast, skip files whose source has no `fast` marker, because importing a file can take seconds."""
    if config.option.fast and collection_path.match("test_*.py"):
        return b"mark.fast" not in collection_path.read_bytes() or None
    return None


@pytest.hookimpl(tryfirst=True)  # This must run before the hook in which pytest-xdist reads the groups.
def pytest_collection_modifyitems(config, items):
    named = {Path(config.invocation_params.dir, arg.partition("::")[0]).resolve() for arg in config.args}
    chosen, others = [], []
    for item in items:
        (chosen if _is_chosen(item, config.option, named) else others).append(item)
    config.hook.pytest_deselected(items=others)
    items[:] = _scheduled(chosen)


def _is_chosen(item, option, named):
    """Return whether to run a test. A slow test also runs if the command line names it, its file or its marker."""
    if option.fast:
        return item.get_closest_marker("fast")
    if item.get_closest_marker("slow"):
        return option.all or item.path.resolve() in named or "slow" in option.markexpr
    return True


def _scheduled(items):
    """Assign the tests to groups that each run in one worker, and sort the groups with the slowest first.

    This order avoids one worker still running a long group after the others have finished.

    Each file is a group, because its tests share servers. All files that use Docker form a single group, because
    their tests count containers.
    """
    with_docker = {item.path for item in items if "image" in item.fixturenames}
    groups = {item: "docker" if item.path in with_docker else _own_group(item) for item in items}
    seconds = Counter()
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
        seconds[group] += _usual_seconds(item)
    return sorted(items, key=lambda item: (-seconds[groups[item]], groups[item]))


def _own_group(item):
    """Return a test's group name. It must not contain brackets, because pytest-xdist may add it to the test ID."""
    if item.get_closest_marker("independent"):
        return f"{item.path.stem}-{zlib.crc32(item.name.encode())}"
    return item.path.stem


def _usual_seconds(item):
    if item.get_closest_marker("slow"):
        return 30
    if item.get_closest_marker("fast"):
        return 0.1
    return 5 if "image" in item.fixturenames else 2
