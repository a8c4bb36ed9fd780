"""The staging area beside a repository, and the swap that publishes a model from it."""

import contextlib
import hashlib
import logging
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tritonbuild.errors import BuildError
from tritonbuild.host.cache import cache_root
from tritonbuild.host.files import exchange, locked_folder, remove_tree, sync_tree

logger = logging.getLogger(__name__)

_IN_USE = "in-use.lock"
_SET_ASIDE = "set-aside"


@contextlib.contextmanager
def staging_area(repository: Path) -> Iterator[Path]:
    """An empty folder on the repository's file system, removed afterwards. Clears those of killed builds."""
    if repository.exists() and not repository.is_dir():
        raise BuildError(f"The repository {repository} must be a folder, and it is a file.")
    home = _staging_home(repository)
    prefix = f".tritonbuild-{hashlib.sha256(os.fsencode(repository)).hexdigest()[:8]}-"
    with contextlib.ExitStack() as stack:
        with locked_folder(home):
            for abandoned in home.glob(f"{prefix}*"):
                with contextlib.suppress(Timeout, OSError), FileLock(abandoned / _IN_USE, timeout=0):
                    _clear(abandoned, repository)
            stage = Path(tempfile.mkdtemp(prefix=prefix, dir=home))
            stack.enter_context(FileLock(stage / _IN_USE))
            stack.callback(_clear, stage, repository)
        yield stage


@contextlib.contextmanager
def locked_repository(repository: Path) -> Iterator[None]:
    """Make the repository if need be, and keep other builds from changing it. An unused new one is removed."""
    made = [folder for folder in (repository, *repository.parents) if not folder.exists()]
    repository.mkdir(parents=True, exist_ok=True)
    with locked_folder(repository):
        try:
            yield
        finally:
            for folder in made:
                with contextlib.suppress(OSError):
                    folder.rmdir()


def publish(staged: Path, destination: Path, stage: Path) -> None:
    """Put a staged model's folder in place, so that there is always one whole model under its name."""
    sync_tree(staged)
    destination.parent.mkdir(parents=True, exist_ok=True)
    if not destination.exists():
        staged.rename(destination)
    elif not exchange(staged, destination):
        # Two steps. Should we die between them, the next build's `_clear` puts the earlier model back.
        (stage / _SET_ASIDE).mkdir(exist_ok=True)
        destination.rename(stage / _SET_ASIDE / destination.name)
        staged.rename(destination)


def _clear(stage: Path, repository: Path) -> None:
    for earlier in (stage / _SET_ASIDE).glob("*"):
        if not (repository / earlier.name).exists():
            earlier.rename(repository / earlier.name)
    remove_tree(stage)


def _staging_home(repository: Path) -> Path:
    """Outside the repository, since Triton loads even hidden folders, but where a rename can reach it."""
    existing = next(folder for folder in (repository, *repository.parents) if folder.exists())
    if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
        raise BuildError(f"Cannot write to {existing}. Choose another place for the repository.")
    if existing != repository:
        return existing
    for home in (repository.parent, Path(tempfile.gettempdir()), cache_root()):
        if home != repository and os.access(home, os.W_OK) and _same_mount(home, repository):
            return home
    logger.warning(
        "%s is the only writable place on its file system, so the build is staged in a hidden folder there. "
        "A Triton started on it during the build would take that for a model.",
        repository,
    )
    return repository


def _same_mount(first: Path, second: Path) -> bool:
    """Whether a rename can cross between two folders. Bind mounts share a device number, yet it cannot."""
    try:
        (first / ".tritonbuild-absent").rename(second / ".tritonbuild-absent")
    except FileNotFoundError:  # Linux refuses to cross mounts before it looks for the file.
        return first.stat().st_dev == second.stat().st_dev
    except OSError:
        return False
    return True
