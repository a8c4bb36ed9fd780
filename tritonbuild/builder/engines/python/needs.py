"""Finds the installed distributions (pip packages) that a spec needs."""

from collections.abc import Callable, Iterable

from tritonbuild.builder.bundle.modules import is_local
from tritonbuild.builder.engines.python.trial import Passed
from tritonbuild.host.distributions import owners, with_requirements
from tritonbuild.repository.signature import Signature

# These are provided by the model's folder or by every environment.
_PROVIDED = {"tritonbuild", "cloudpickle", "numpy", "pip", "setuptools", "triton_python_backend_utils"}
_KIND_MODULES = {"frame": "pandas", "image": "PIL"}


def named_distributions(passed: Passed, signature: Signature) -> set[str]:
    """Return the distributions that the spec imports, that its pickles refer to, or that its tensor types need."""
    kinds = {spec.kind for spec in (*signature.inputs, *signature.outputs)}
    for_tensors = {module for kind, module in _KIND_MODULES.items() if kind in kinds}
    modules = passed.modules.installed | passed.unpickled | for_tensors
    return {name for names in _installed(modules).values() for name in names}


def needed_distributions(
    named: set[str], loaded: Iterable[str], works_without: Callable[[set[str]], bool]
) -> set[str]:
    """Return `named`, plus the distributions that the spec needs although no package declares them as required.

    Libraries import optional packages if they are installed. For example, scikit-learn imports pandas but works
    without it, while transformers imports torch and needs it. The only way to distinguish these cases is to run
    the spec with the module hidden.
    """
    modules = _installed(loaded)

    def suffices(distributions: set[str]) -> bool:
        present = with_requirements(distributions)
        hidden = {module for module, names in modules.items() if not names & present}
        return not hidden or works_without(hidden)

    if suffices(named):
        return named
    needed = named | {name for names in modules.values() for name in names}
    for name in sorted(needed - named):
        if suffices(needed - {name}):
            needed.remove(name)
    return needed


def _installed(modules: Iterable[str]) -> dict[str, set[str]]:
    found = owners(module for module in set(modules) - _PROVIDED if not is_local(module))
    return {module: names for module, names in found.items() if not names & _PROVIDED}
