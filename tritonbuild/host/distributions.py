"""Looking up the installed Python distributions and their requirements."""

import importlib.metadata
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

# Starting with these versions, the packages are compiled for NumPy 2 and crash under NumPy 1, although their
# metadata allows NumPy 1.
_FIRST_FOR_NUMPY_2 = {"tensorflow": "2.22", "tensorflow-cpu": "2.22", "pyarrow": "26"}


def owners(modules: Iterable[str]) -> dict[str, set[str]]:
    """Map each of these top-level modules to the distributions that installed it, if there are any."""
    wanted = set(modules)
    found = importlib.metadata.packages_distributions() if wanted else {}
    return {
        module: {str(canonicalize_name(name)) for name in found[module]} for module in wanted & set(found)
    }


def requirements(distribution: str) -> dict[str, Requirement]:
    """Return a distribution's requirements for this platform, keyed by name and excluding extras."""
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
    """Return a requirement for an earlier release if the installed one crashes under NumPy 1, or else None.

    A dependency resolver cannot detect this, because the package metadata allows NumPy 1.
    """
    first = _FIRST_FOR_NUMPY_2.get(distribution)
    crashes = first is not None and Version(public_version(distribution)) >= Version(first)
    return f"{distribution}<{first}" if crashes else None


def public_version(distribution: str) -> str:
    """Return the installed version without a local suffix such as "+cpu", which package indexes do not have."""
    return importlib.metadata.version(distribution).split("+")[0]
