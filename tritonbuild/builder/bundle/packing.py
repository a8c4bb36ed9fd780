"""Creating and packing conda environments. The results are cached, so each one is built only once."""

import hashlib
import logging
import re
import sys
from dataclasses import dataclass
from pathlib import Path

from tritonbuild.builder.bundle.recipe import Recipe
from tritonbuild.errors import BuildError
from tritonbuild.host.cache import cached
from tritonbuild.host.conda import create_environment
from tritonbuild.host.files import human_size, remove_tree, sha256_file
from tritonbuild.host.tools import ToolError, run_tool
from tritonbuild.host.wheels import pip_environment
from tritonbuild.repository.environments import ENV_FILE, host_platform

logger = logging.getLogger(__name__)

_DIGEST_FILE = "sha256"


class InstallError(ToolError):
    """A recipe could not be installed.

    pip and conda report the cause only as text, so the properties detect it from their output.
    """

    @property
    def no_versions_fit(self) -> bool:
        return re.search("ResolutionImpossible|No matching distribution", self.output) is not None

    @property
    def involves_numpy(self) -> bool:
        return "numpy" in self.output.lower()


@dataclass(frozen=True)
class Packed:
    archive: Path
    digest: str


def pack_recipe(recipe: Recipe) -> Packed:
    def fill(folder: Path) -> None:
        prefix = folder / "env"
        try:
            _install(recipe, prefix)
        except ToolError as error:
            raise InstallError(str(error), error.output) from error
        _pack(prefix, folder)
        remove_tree(prefix)

    return _read(cached(f"packed/{host_platform()}-{recipe.digest()[:32]}", fill))


def pack_prefix(prefix: Path) -> Packed:
    """Pack an existing conda environment. The cached archive is reused until a file in the environment changes."""
    if editable := _editable_installs(prefix):
        raise BuildError(
            f"Cannot pack the conda environment {prefix}, because it has editable installs, which refer to files "
            f"on this machine: {', '.join(editable)}. Reinstall those packages without -e, or uninstall them."
        )
    state = hashlib.sha256()
    for file in sorted(prefix.rglob("*")):
        if "__pycache__" not in file.parts and not file.is_dir():
            status = file.lstat()
            state.update(f"{file} {status.st_size} {status.st_mtime_ns}\n".encode(errors="surrogateescape"))
    return _read(cached(f"packed/prefix-{state.hexdigest()[:32]}", lambda folder: _pack(prefix, folder)))


def _install(recipe: Recipe, prefix: Path) -> None:
    logger.info("Creating a conda environment with %s", ", ".join(recipe.conda))
    create_environment(prefix, recipe.conda, recipe.channels)
    if recipe.pip:
        logger.info("Installing the requirements into the environment with pip")
        listing = prefix.with_name("requirements.txt")
        listing.write_text("\n".join(recipe.pip), encoding="utf-8")
        # Without -I, pip would skip packages that are already installed in the user's site-packages folder.
        pip = [str(prefix / "bin" / "python3"), "-I", "-m", "pip"]
        command = [*pip, "install", "--no-warn-script-location", "--quiet", "-r", listing.name]
        env = {**pip_environment(), "PYTHONNOUSERSITE": "True"}
        run_tool(command, "install the requirements", env, listing.parent)
        listing.unlink()  # The file may contain an index URL with a password.


def _editable_installs(prefix: Path) -> list[str]:
    found = set()
    for file in prefix.glob("lib/python3.*/site-packages/*.pth"):
        paths = [Path(line) for line in file.read_text(errors="replace").splitlines() if line.startswith("/")]
        if file.name.startswith("__editable__") or not all(path.is_relative_to(prefix) for path in paths):
            found.add(file.name)
    return sorted(found)


def _pack(prefix: Path, folder: Path) -> None:
    size = sum(file.lstat().st_size for file in prefix.rglob("*"))
    logger.info("Packing the environment (%s)", human_size(size))
    archive = folder / ENV_FILE
    command = [sys.executable, "-m", "conda_pack.cli", "--quiet", "--n-threads", "-1"]
    run_tool(
        [*command, "--prefix", str(prefix), "--output", str(archive)], "pack the environment with conda-pack"
    )
    (folder / _DIGEST_FILE).write_text(sha256_file(archive), encoding="ascii")
    logger.info("Packed the environment into an archive of %s", human_size(archive.stat().st_size))


def _read(folder: Path) -> Packed:
    return Packed(folder / ENV_FILE, (folder / _DIGEST_FILE).read_text(encoding="ascii"))
