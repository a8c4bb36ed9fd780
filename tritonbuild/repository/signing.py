"""Signing a pickled model's manifest, and checking it on the host with the code that the backend uses."""

import contextlib
import json
import logging
import os
import secrets
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from tritonbuild._backends.python import model as loader
from tritonbuild._backends.python.model import DIGESTS_VARIABLE, KEY_FILE_VARIABLE, IntegrityError
from tritonbuild.errors import SignatureError
from tritonbuild.host.files import in_home, locked_folder
from tritonbuild.repository.manifest import MANIFEST_FILE, is_version, read_manifest, rehashed, write_manifest
from tritonbuild.repository.reader import Repository, as_repository, with_dependencies

logger = logging.getLogger(__name__)

_File = str | os.PathLike[str] | None
_DIGESTS_A_VARIABLE = 15  # SageMaker allows a value 1,024 bytes.


def key_path(chosen: _File = None) -> Path:
    named = chosen or os.environ.get(KEY_FILE_VARIABLE)
    if named:
        return Path(named).expanduser().absolute()
    # Never a temporary folder: a key that is lost takes its models with it.
    return (in_home(lambda: user_config_path("tritonbuild")) or Path(os.devnull)) / "signing.key"


def signing_key(chosen: _File = None) -> bytes:
    """The key to sign with, made on first use."""
    path = key_path(chosen)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Written with mode 0600 and then linked, so that two first uses agree on one whole key.
            with (
                tempfile.NamedTemporaryFile("w", dir=path.parent) as fresh,
                contextlib.suppress(FileExistsError),
            ):
                print(secrets.token_hex(32), file=fresh, flush=True)
                os.fsync(fresh.fileno())
                os.link(fresh.name, path)
                logger.warning("Made a signing key at %s. Keep it secret, and back it up.", path)
        return loader.read_key(str(path))
    except (OSError, IntegrityError) as error:
        raise SignatureError(
            f"There is no usable signing key: {error}. Set {KEY_FILE_VARIABLE} to one."
        ) from None


def is_signed(folder: Path) -> bool:
    """Whether a model's folder is one that loads only with a valid signature, even if that is gone."""
    return any((entry / loader.RUNTIME).is_dir() for entry in folder.iterdir() if is_version(entry))


def trust(key_file: _File = None) -> dict[str, str]:
    """The variables through which this user vouches for models: their key's file, and any pinned digests."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(DIGESTS_VARIABLE)}
    if (path := key_path(key_file)).exists() or key_file:
        variables[KEY_FILE_VARIABLE] = str(path)
    return variables


def changes(folder: Path, environ: Mapping[str, str]) -> list[loader.Change]:
    """How a model's files differ from its manifest, once that is known to be the signed one."""
    try:
        return loader.compare_files(folder, loader.trusted_manifest(folder, environ))[0]
    except IntegrityError as error:
        raise _refusal(folder, error) from None


def verify_models(folders: Iterable[Path], environ: Mapping[str, str]) -> dict[str, str]:
    """Check the signed ones among these models. Returns their manifests' digests by name."""
    digests = {}
    for folder in filter(is_signed, folders):
        try:
            digests[folder.name] = loader.digest(loader.verify(folder, environ)[0])
        except IntegrityError as error:
            raise _refusal(folder, error) from None
    return digests


def digest_variables(digests: Iterable[str]) -> dict[str, str]:
    """The environment that lets a server load these manifests without the key. None of it is secret."""
    ordered = sorted(set(digests))
    groups = [ordered[i : i + _DIGESTS_A_VARIABLE] for i in range(0, len(ordered), _DIGESTS_A_VARIABLE)]
    return {
        f"{DIGESTS_VARIABLE}{f'_{i + 1}' if i else ''}": ",".join(group) for i, group in enumerate(groups)
    }


def verify(
    repo_or_path: Repository | str | os.PathLike[str], name: str | None = None, *, key_file: _File = None
) -> dict[str, str]:
    """Check every signed model of a repository, or one and the models that it calls. Runs none of their code.

    Returns:
        The digest of each signed model's manifest, by the model's name.

    Raises:
        SignatureError: Naming the file that differs, or the fault with the key.
    """
    return verify_models(_folders(as_repository(repo_or_path), name), trust(key_file))


def sign(
    repo_or_path: Repository | str | os.PathLike[str],
    name: str | None = None,
    *,
    key_file: _File = None,
    old_key_file: _File = None,
) -> dict[str, list[str]]:
    """Sign the pickled models of a repository as their files are now, which vouches for every one of them.

    Args:
        name: Only this model, and the models that it calls.
        key_file: The key to sign with, made if it does not exist. By default, the user's.
        old_key_file: To move to a new key: nothing is signed unless all verifies under this one.

    Returns:
        For each signed model, how its files differed from its manifest.
    """
    repository = as_repository(repo_or_path)
    with locked_folder(repository.path):
        folders = [folder for folder in _folders(repository, name) if is_signed(folder)]
        if old_key_file is not None:
            verify_models(folders, {KEY_FILE_VARIABLE: str(key_path(old_key_file))})
        manifests = {folder: read_manifest(folder) for folder in folders}
        found = {}
        for folder, manifest in manifests.items():
            if manifest is None:
                raise SignatureError(
                    f"{folder / MANIFEST_FILE} is missing. Restore it, or build the model anew."
                )
            found[folder.name] = list(map(str, loader.compare_files(folder, _as_stored(folder))[0]))
        key = signing_key(key_file)
        for folder, manifest in manifests.items():
            assert manifest is not None
            write_manifest(folder, rehashed(folder, manifest), key)
    return found


def _as_stored(folder: Path) -> dict[str, Any]:
    return json.loads((folder / MANIFEST_FILE).read_bytes())


def _folders(repository: Repository, name: str | None) -> list[Path]:
    return [
        repository.path / n for n in (with_dependencies(repository, [name]) if name else repository.models)
    ]


def _refusal(folder: Path, error: IntegrityError) -> SignatureError:
    return SignatureError(f"Model '{folder.name}' in {folder.parent} cannot be trusted: {error}.")
