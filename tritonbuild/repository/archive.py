"""model.tar.gz: models as SageMaker takes them, and the variables that its container needs for them."""

import gzip
import logging
import os
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import IO

from tritonbuild.errors import DeployError
from tritonbuild.host.files import replacing
from tritonbuild.host.tars import extract, tarfile
from tritonbuild.repository.config import CONFIG_FILE
from tritonbuild.repository.examples import EXAMPLES_FILE
from tritonbuild.repository.manifest import MANIFEST_FILE
from tritonbuild.repository.reader import Repository, with_dependencies
from tritonbuild.repository.signing import digest_variables

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "SAGEMAKER_TRITON_DEFAULT_MODEL_NAME"
SHARED_MEMORY = "SAGEMAKER_TRITON_SHM_DEFAULT_BYTE_SIZE"
EXTRA_FLAGS = "SAGEMAKER_TRITON_ADDITIONAL_ARGS"

# These come first in an archive, so that a client can read them without fetching the weights.
_HEAD = re.compile(rf"([^/]+/)?({CONFIG_FILE}|{MANIFEST_FILE})|[^/]+/\d+/{EXAMPLES_FILE}")
_MAX_HEAD_FILE = 64 << 20
_OWNER = "tritonbuild"  # As each member's user name, it marks an archive as being in that order.


def members_of(repository: Repository, name: str, multi_model: bool, also: Sequence[str] = ()) -> list[str]:
    """The models in the archive for `name`, with that one first."""
    names = with_dependencies(repository, [name, *also])
    kinds = {model: repository.config(model) for model in names}
    if kinds[name].model_transaction_policy.decoupled:
        raise DeployError(f"Model '{name}' is decoupled, and SageMaker's /invocations refuses such a model.")
    if multi_model:
        ensembles = [model for model, config in kinds.items() if config.platform == "ensemble"]
        if len(names) > 1 and ensembles != [name]:
            raise DeployError(
                f"A multi-model endpoint loads one model from an archive, or one ensemble with its steps, and "
                f"'{name}' needs {', '.join(names[1:])}. Deploy it to an endpoint of its own."
            )
    return names


def container_environment(
    repository: Repository, names: Sequence[str] | None, digests: Iterable[str]
) -> dict[str, str]:
    """For an endpoint that serves `names[0]`, or for a multi-model endpoint where `names` is None."""
    environment = {
        # SageMaker's own 16 MB for each Python instance soon fills its shared memory. This grows as needed.
        SHARED_MEMORY: str(1 << 20),
        "SAGEMAKER_TRITON_LOG_VERBOSE": "false",  # Otherwise on, with lines for every request.
        **digest_variables(digests),
    }
    if names is None:
        return environment
    # SageMaker loads the default model and an ensemble's steps, but not a model that Python code calls.
    steps = {s.model_name for name in names for s in repository.config(name).ensemble_scheduling.step}
    if called := [name for name in names[1:] if name not in steps]:
        environment[EXTRA_FLAGS] = " ".join(f"--load-model={name}" for name in called)
    return {DEFAULT_MODEL: names[0], **environment}


def write_archive(repository: Repository, names: Sequence[str], path: Path) -> None:
    if path.resolve().is_relative_to(repository.path.resolve()):
        raise DeployError(f"{path} is inside the repository. Write the archive somewhere else.")
    write_files({name: repository.path / name for name in names}, path)


def write_files(files: Mapping[str, Path], path: Path) -> None:
    """Files and folders, by their names in the archive. The same ones always give the same bytes.

    Links are followed.
    """
    entries = sorted(entry for name, file in files.items() for entry in _entries(file, name, ()))
    entries = [
        entry for entry in entries if entry[1].name != path.name or entry[1].resolve() != path.resolve()
    ]
    entries.sort(key=lambda entry: not (entry[1].is_dir() or _HEAD.fullmatch(entry[0])))
    logger.info("Writing %s", path.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with (
        replacing(path) as draft,
        draft.open("wb") as stream,
        # Weights and packed environments hardly compress, so a higher level only costs time.
        gzip.GzipFile("", "wb", 1, stream, mtime=0) as zipped,
        tarfile.open(fileobj=zipped, mode="w", format=tarfile.PAX_FORMAT, copybufsize=1 << 20) as tar,  # type: ignore[call-overload]
    ):
        for name, source in entries:
            _add(tar, name, source)


def unpack(archive: Path, folder: Path) -> None:
    try:
        extract(archive, folder, outward_links=False)
    except (tarfile.TarError, EOFError, OSError, KeyError, zlib.error) as error:
        raise DeployError(f"{archive} cannot be unpacked as a .tar.gz: {error}.") from error


def read_head(stream: IO[bytes], folder: Path) -> Repository:
    """An archive's configs, manifests and examples, as a repository without weights.

    Of an archive that we wrote, only the start is read. A model at the archive's root is called "model".
    """
    ours = set()
    try:
        with tarfile.open(fileobj=stream, mode="r|gz") as tar:
            for member in tar:
                name = PurePosixPath(member.name)
                if not member.isfile():
                    continue
                if _HEAD.fullmatch(str(name)) and member.size <= _MAX_HEAD_FILE:
                    into = folder if len(name.parts) > 1 else folder / "model"
                    tar.extract(member, into, set_attrs=False, filter="data")
                    ours.add(member.uname == _OWNER)
                elif ours == {True}:
                    break
    except (tarfile.TarError, EOFError) as error:
        raise DeployError(f"The archive is not a .tar.gz: {error}.") from error
    return Repository(folder)


def _entries(path: Path, name: str, above: tuple[Path, ...]) -> Iterator[tuple[str, Path]]:
    if not path.is_dir() and not path.is_file():
        raise DeployError(f"{path} is neither a file nor a folder, or is a link to nothing.")
    if path.resolve() in above:
        raise DeployError(f"{path} links back to a folder that holds it.")
    yield name, path
    for entry in path.iterdir() if path.is_dir() else ():
        if entry.name not in ("__pycache__", ".ipynb_checkpoints"):
            yield from _entries(entry, f"{name}/{entry.name}", (*above, path.resolve()))


def _add(tar: tarfile.TarFile, name: str, source: Path) -> None:
    member = tarfile.TarInfo(name)
    member.uname = _OWNER
    member.mode = 0o755 if source.is_dir() or os.access(source, os.X_OK) else 0o644
    if source.is_dir():
        member.type = tarfile.DIRTYPE
        tar.addfile(member)
        return
    member.size = source.stat().st_size
    with source.open("rb") as content:
        tar.addfile(member, content)
