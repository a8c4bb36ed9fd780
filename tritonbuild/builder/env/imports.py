"""Which installed distributions a spec needs, from what it imports."""

import importlib.metadata
from collections.abc import Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tritonbuild.builder.spec.modules import is_local

_PROVIDED = {"tritonbuild", "numpy", "pip", "setuptools"}  # By the model's folder or by every environment.


def pin_imports(named: Iterable[str], loaded: Iterable[str]) -> list[str]:
    """Pins for the modules that the spec's code names, and for those it loaded that nothing else pulls in.

    What those need in turn is left to the resolver, since the server's Python and NumPy may not be ours.
    """
    owners = importlib.metadata.packages_distributions()

    def distributions(modules: Iterable[str]) -> set[str]:
        names = (name for module in modules if not is_local(module) for name in owners.get(module, ()))
        return {str(canonicalize_name(name)) for name in names} - _PROVIDED

    direct, used = distributions(set(named) - {"cloudpickle"}), distributions(set(loaded) - {"cloudpickle"})
    implied = {name for distribution in direct | used for name in _needs(distribution)}
    # A local version, as in 2.13.0+cpu, is not on the package index.
    return [
        f"{name}=={importlib.metadata.version(name).split('+')[0]}"
        for name in sorted(direct | (used - implied))
    ]


def _needs(distribution: str) -> set[str]:
    requirements = map(Requirement, importlib.metadata.requires(distribution) or ())
    return {
        canonicalize_name(r.name)
        for r in requirements
        if r.marker is None or r.marker.evaluate({"extra": ""})
    }
