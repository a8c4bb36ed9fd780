"""The staging area where a model is built, and the atomic swap that publishes it to the repository."""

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

MODELS_FOLDER = "models"  # The subfolder of a staging area that contains the models to publish.
_JOURNAL = "publishing.json"
_IN_USE = "in-use.lock"
_SET_ASIDE = "set-aside"


@contextlib.contextmanager
def staging_area(repository: Path) -> Iterator[Path]:
    """Yield a temporary folder on the same file system as the repository.

    This also cleans up any staging areas that killed builds left behind.
    """
    if repository.exists() and not repository.is_dir():
        raise BuildError(
            f"The repository path {repository} is a file. Use the path of a new or existing folder."
        )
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
    """Create the repository if needed and lock it against other builds. Remove a new one if it stays empty."""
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
    """Move the staged models into the repository in order, and then remove the `stale` models.

    Each model is swapped atomically. If the process dies between two models, the next build uses the journal
    file to roll back all of them.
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
        (repository / name).rename(stage / _SET_ASIDE / name)


def _clear(stage: Path, repository: Path) -> None:
    """Remove a staging area. If it was only partly published, roll those changes back first."""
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
    """Return the folder in which to create the staging area.

    It should be outside the repository, because Triton tries to load even hidden folders. It must be on the
    same mount, so that models can be moved into the repository with a rename.
    """
    existing = next(folder for folder in (repository, *repository.parents) if folder.exists())
    if not is_writable(repository):
        raise BuildError(
            f"Cannot write the repository {repository}, because {existing} is not a writable folder. Change its "
            "permissions, or choose another path for the repository."
        )
    if existing != repository:
        return existing
    for home in (repository.parent, Path(tempfile.gettempdir()), cache_root()):
        if home != repository and os.access(home, os.W_OK) and _same_mount(home, repository):
            return home
    logger.warning(
        "The build uses a hidden temporary folder inside the repository %s, because it found no other writable "
        "folder on the same file system. Do not start Triton on this repository until the build finishes, because "
        "it would try to load that folder as a model.",
        repository,
    )
    return repository


def _same_mount(first: Path, second: Path) -> bool:
    """Return whether a file can be renamed from one folder into the other.

    Comparing device numbers is not enough: bind mounts share a device number, but a rename between them fails.
    """
    try:
        (first / ".tritonbuild-absent").rename(second / ".tritonbuild-absent")
    except FileNotFoundError:  # Linux reports a cross-mount rename before it checks that the file exists.
        return first.stat().st_dev == second.stat().st_dev
    except OSError:
        return False
    return True
