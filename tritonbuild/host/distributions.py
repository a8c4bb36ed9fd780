"""The distributions installed in this environment, and what they require."""

import importlib.metadata
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

# From these releases on, they are compiled for NumPy 2 and crash under NumPy 1, though they declare otherwise.
_FIRST_FOR_NUMPY_2 = {"tensorflow": "2.22", "tensorflow-cpu": "2.22"}


def owners(modules: Iterable[str]) -> dict[str, set[str]]:
    """For each top-level module that was installed, the distributions that it came from."""
    wanted = set(modules)
    found = importlib.metadata.packages_distributions() if wanted else {}
    return {
        module: {str(canonicalize_name(name)) for name in found[module]} for module in wanted & set(found)
    }


def requirements(distribution: str) -> dict[str, Requirement]:
    """What a distribution requires here, without extras, by name."""
    try:
        listed = map(Requirement, importlib.metadata.requires(distribution) or ())
    except importlib.metadata.PackageNotFoundError:
        return {}
    return {
        str(canonicalize_name(r.name)): r
        for r in listed
        if r.marker is None or r.marker.evaluate({"extra": ""})
    }


def with_requirements(distributions: Iterable[str]) -> set[str]:
    found = list(distributions)
    for distribution in found:
        found += [name for name in requirements(distribution) if name not in found]
    return set(found)


def crashes_under_numpy1(distribution: str) -> str | None:
    """A requirement for an earlier release, where the installed one would crash. No resolver can tell."""
    first = _FIRST_FOR_NUMPY_2.get(distribution)
    crashes = first is not None and Version(public_version(distribution)) >= Version(first)
    return f"{distribution}<{first}" if crashes else None


def public_version(distribution: str) -> str:
    """Without a local part, as in 2.13.0+cpu, which a package index does not have."""
    return importlib.metadata.version(distribution).split("+")[0]
