"""From `env=` to a packed environment that is known to fit the target."""

import logging
import os
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from packaging.specifiers import Specifier

from tritonbuild.builder.bundle.packing import InstallError, Packed, pack_prefix, pack_recipe
from tritonbuild.builder.bundle.recipe import Recipe, from_environment_file, from_requirements
from tritonbuild.errors import BuildError
from tritonbuild.host.distributions import crashes_under_numpy1, public_version
from tritonbuild.host.files import sha256_file
from tritonbuild.repository.environments import (
    IMAGE_PLATFORM,
    EnvFacts,
    host_platform,
    inspect_env,
    misfits,
    stub_misfits,
    unpacked,
)
from tritonbuild.repository.targets import EMBEDDED, Target, resolve_target
from tritonbuild.server.interpreter import NUMPY, host_interpreter

logger = logging.getLogger(__name__)

_FORMS = (
    "a list of requirements, a requirements file, environment.yml, a conda prefix, a packed .tar.gz or 'auto'"
)


@dataclass(frozen=True)
class Env:
    """A packed environment. `prefix` is where it is unpacked, or None where this machine cannot run it."""

    archive: Path
    facts: EnvFacts
    prefix: Path | None
    notes: tuple[str, ...]


def wants_auto(env: Any, target: Target | None, tied: bool) -> bool:
    """Whether to pin what the spec imports. `tied` says that its pickle needs this very Python."""
    if env is not None:
        return isinstance(env, str) and env == "auto"
    # A server that cannot embed this Python cannot use its packages either.
    return target is not None or (sys.platform == "linux" and host_interpreter() is None and not tied)


def auto_env(distributions: Iterable[str], target: Target | None) -> Env:
    """This machine's versions, or the nearest earlier ones where the server's Python or NumPy rules those out.

    What they require in turn is left to the resolver.
    """
    pins = [crashes_under_numpy1(name) or f"{name}=={public_version(name)}" for name in sorted(distributions)]
    try:
        env = _from_recipe(Recipe(pip=tuple(pins)), target)
        return replace(env, notes=(f"the environment pins {', '.join(pins) or 'only NumPy'}", *env.notes))
    except InstallError as error:
        if not error.no_versions_fit:
            raise
    try:
        env = _from_recipe(Recipe(pip=tuple(pin.replace("==", "<=") for pin in pins)), target)
    except InstallError as error:
        raise BuildError(
            f"{error}\nThese are this machine's versions of what the spec imports: {', '.join(pins)}. Choose a "
            "target whose Python they support, or list other versions in `env`."
        ) from error
    note = (
        f"{', '.join(pins)} do not all exist for Python {env.facts.python} with NumPy {env.facts.numpy}, so the "
        "environment has the nearest earlier versions"
    )
    logger.warning("%s.", note)
    return replace(env, notes=(note, *env.notes))


def explicit_env(env: Any, target: Target | None) -> Env | None:
    if env is None or env is False:
        return None
    if isinstance(env, list | tuple) and all(isinstance(line, str) for line in env):
        return _from_recipe(from_requirements(env, Path.cwd(), "env"), target)
    if not isinstance(env, str | os.PathLike) or not (path := Path(env).absolute()).exists():
        raise BuildError(f"env must be {_FORMS}. {env!r} is none of these, or does not exist.")
    if path.is_dir():
        if not (path / "conda-meta").is_dir():
            raise BuildError(
                f"{path} is not a conda environment, and no other kind can be packed. Use env='auto'."
            )
        _check_host(target)
        _check_fit(inspect_env(path), target)  # Before the slow part.
        return _checked(pack_prefix(path), target)
    if path.name.endswith((".tar.gz", ".tgz")):
        return _checked(Packed(path, sha256_file(path)), target)
    if path.suffix.lower() in (".yml", ".yaml"):
        return _from_recipe(from_environment_file(path), target)
    return _from_recipe(from_requirements([f"-r {path}"], path.parent, "env"), target)


def _from_recipe(recipe: Recipe, target: Target | None) -> Env:
    _check_host(target)
    recipe = _with_essentials(recipe, target)
    named = recipe.pip_entry("numpy")
    in_conda = recipe.conda_entry("numpy")
    if (named and NUMPY not in named.specifier) or in_conda not in (None, "numpy"):
        if target and named and any(map(_needs_numpy2, named.specifier)):
            _check_fit(EnvFacts(target.python, IMAGE_PLATFORM, "2", None), target)  # Before the slow part.
        return _checked(pack_recipe(recipe), target)
    # The embedded server and images before 24.11 need NumPy 1, and later images accept it.
    numpy1 = f"numpy=={NUMPY}" if _python(target) != "3.8" else "numpy<2"
    try:
        env = _checked(pack_recipe(_with_numpy(recipe, numpy1)), target)
    except InstallError as error:
        if target is None or not target.stub_accepts_numpy2 or not error.involves_numpy:
            raise
        logger.warning(
            "The requirements do not allow NumPy %s, so the embedded server cannot load this.", NUMPY
        )
        return _checked(pack_recipe(_with_numpy(recipe, "numpy")), target)
    if np.__version__.startswith("1.") or named:
        return env
    note = f"NumPy is pinned to {env.facts.numpy}, since the embedded server and images before 24.11 need NumPy 1"
    return replace(env, notes=(*env.notes, note))


def _needs_numpy2(bound: Specifier) -> bool:
    return bound.operator not in ("!=", "<", "<=") and bound.version >= "2"


def _with_numpy(recipe: Recipe, entry: str) -> Recipe:
    """Where conda installs packages of its own, it must know too, or pip would replace its NumPy."""
    essentials = {recipe.conda_entry(name) for name in ("python", "pip", "libstdcxx-ng")}
    if not essentials.issuperset(recipe.conda):
        recipe = replace(recipe, conda=(*recipe.conda, entry))
    hashed = any("--hash" in line for line in recipe.pip)
    return recipe if hashed else replace(recipe, pip=(*recipe.pip, entry))


def _with_essentials(recipe: Recipe, target: Target | None) -> Recipe:
    added = [] if recipe.conda_entry("pip") else ["pip"]
    python = recipe.conda_entry("python")
    pinned = re.fullmatch(r"python\s*=?=?\s*(3\.\d+)\b.*", python or "")
    if pinned is None:
        added.append(f"python={_python(target)}")
    elif target is not None:
        _check_fit(EnvFacts(pinned[1], IMAGE_PLATFORM, NUMPY, None), target)
    # An environment's libstdc++ hides the image's, so it must be at least as new as any stub's.
    if not recipe.conda_entry("libstdcxx-ng"):
        added.append("libstdcxx-ng>=13")
    return replace(recipe, conda=(*recipe.conda, *added))


def _python(target: Target | None) -> str:
    return target.python if target else "{}.{}".format(*min(sys.version_info[:2], (3, 12)))


def _check_host(target: Target | None) -> None:
    here = host_platform()
    if here != IMAGE_PLATFORM and (target is not None or not here.startswith("linux")):
        raise BuildError(
            f"Triton's images need an environment for {IMAGE_PLATFORM}, and one can only be made on such a machine; "
            f"this is {here}. Make it in a container, and pass the archive as env='env.tar.gz':\n"
            '  docker run --rm --platform linux/amd64 -v "$PWD:/work" -w /work condaforge/miniforge3 sh -c \'\n'
            f"    conda create -y -p /env python={_python(target)} pip libstdcxx-ng &&\n"
            '    /env/bin/pip install -r requirements.txt "numpy<2" &&\n'
            "    conda install -y conda-pack && conda-pack -p /env -o env.tar.gz'"
        )


def _check_fit(facts: EnvFacts, target: Target | None) -> None:
    # Without a target, NumPy 2 is left to later images, and `serve` refuses it for the embedded server.
    lenient = replace(resolve_target(EMBEDDED), stub_accepts_numpy2=True)
    found = misfits(facts, target) if target else stub_misfits(facts, lenient)
    if found:
        raise BuildError(f"The environment would not work in Triton: {'. Also, '.join(map(str, found))}.")


def _checked(packed: Packed, target: Target | None) -> Env:
    prefix = unpacked(packed.archive, packed.digest)
    if not (prefix / "bin" / "activate").is_file():
        raise BuildError(
            f"{packed.archive} has no bin/activate at its top, which Triton needs. Write it with conda-pack."
        )
    facts = inspect_env(prefix)
    _check_fit(facts, target)
    if facts.platform == host_platform():
        return Env(packed.archive, facts, prefix, ())
    note = (
        f"the environment is for {facts.platform}, so the spec was tried with this machine's packages instead"
    )
    return Env(packed.archive, facts, None, (note,))
