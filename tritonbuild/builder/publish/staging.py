"""The staging area beside a repository, and the swap that publishes a model from it."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from filelock import FileLock, Timeout

from tritonbuild.errors import BuildError
from tritonbuild.host.cache import cache_root
from tritonbuild.host.files import exchange, is_writable, locked_folder, remove_tree, sync_tree

logger = logging.getLogger(__name__)

MODELS_FOLDER = "models"  # In a staging area, the repository of what is to be published.
_JOURNAL = "publishing.json"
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


def publish(staged: Sequence[Path], stale: Sequence[str], repository: Path, stage: Path) -> None:
    """Put staged models in place, in order, and then remove `stale` ones.

    Each model is swapped in one step. Should we die between two, the journal lets the next build undo all.
    """
    for folder in staged:
        sync_tree(folder)
    (stage / _SET_ASIDE).mkdir()
    (stage / _JOURNAL).write_text(json.dumps({folder.name: folder.stat().st_ino for folder in staged}))
    repository.mkdir(parents=True, exist_ok=True)
    for folder in staged:
        destination = repository / folder.name
        if destination.exists() and exchange(folder, destination):
            continue
        if destination.exists():
            destination.rename(stage / _SET_ASIDE / folder.name)
        folder.rename(destination)
    (stage / _JOURNAL).unlink()
    for name in stale:
        logger.warning("Removing model '%s', a part that the rebuilt model no longer uses.", name)
        (repository / name).rename(stage / _SET_ASIDE / name)


def _clear(stage: Path, repository: Path) -> None:
    """Remove a staging area, after undoing what it had published if that was not all."""
    try:
        journal = json.loads((stage / _JOURNAL).read_text())
    except (OSError, ValueError):
        journal = {}
    for name, inode in journal.items():
        destination = repository / name
        if destination.exists() and destination.stat().st_ino == inode:
            destination.rename(stage / f"undone-{name}")
        for earlier in (stage / _SET_ASIDE / name, stage / MODELS_FOLDER / name):
            if earlier.exists() and earlier.stat().st_ino != inode and not destination.exists():
                earlier.rename(destination)
    remove_tree(stage)


def _staging_home(repository: Path) -> Path:
    """Outside the repository, since Triton loads even hidden folders, but where a rename can reach it."""
    existing = next(folder for folder in (repository, *repository.parents) if folder.exists())
    if not is_writable(repository):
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
