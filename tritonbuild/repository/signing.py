"""Signs the manifests of pickled models, and verifies them on the host with the same code that the backend uses."""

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
from tritonbuild.repository.manifest import (
    MANIFEST_FILE,
    Manifest,
    is_version,
    read_manifest,
    rehashed,
    write_manifest,
)
from tritonbuild.repository.reader import Repository, as_repository, with_dependencies

logger = logging.getLogger(__name__)

_File = str | os.PathLike[str] | None
_DIGESTS_PER_VARIABLE = 15  # SageMaker limits the value of an environment variable to 1,024 bytes.


def key_path(chosen: _File = None) -> Path:
    named = chosen or os.environ.get(KEY_FILE_VARIABLE)
    if named:
        return Path(named).expanduser().absolute()
    # Never fall back to a temporary folder, because the models signed with a lost key cannot be verified.
    return (in_home(lambda: user_config_path("tritonbuild")) or Path(os.devnull)) / "signing.key"


def signing_key(chosen: _File = None) -> bytes:
    """Return the signing key, and create it if it does not exist yet."""
    path = key_path(chosen)
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            # Write the key to a temporary file with mode 0600 and then link it into place. If two processes
            # create a key at the same time, both end up with the same complete key.
            with (
                tempfile.NamedTemporaryFile("w", dir=path.parent) as fresh,
                contextlib.suppress(FileExistsError),
            ):
                print(secrets.token_hex(32), file=fresh, flush=True)
                os.fsync(fresh.fileno())
                os.link(fresh.name, path)
                logger.warning("Created a signing key at %s. Keep it secret, and back it up.", path)
        return loader.read_key(str(path))
    except (OSError, IntegrityError) as error:
        # An explicit key file takes priority over the variable, so setting the variable would not help then.
        setting = "the argument `key_file`" if chosen else f"the environment variable {KEY_FILE_VARIABLE}"
        raise SignatureError(
            f"The signing key {path} cannot be read or created: {error}. Set {setting} to a readable key file, "
            "or to a new path in a writable folder to create a key there."
        ) from None


def is_signed(folder: Path) -> bool:
    """Return whether a model requires a valid signature to load, even if its signature has been removed."""
    return any((entry / loader.RUNTIME).is_dir() for entry in folder.iterdir() if is_version(entry))


def rewrite_manifest(folder: Path, manifest: Manifest) -> None:
    """Replace a model's manifest, and sign it if the model is signed. The caller must trust its contents."""
    write_manifest(folder, manifest, signing_key() if is_signed(folder) else None)


def trust(key_file: _File = None) -> dict[str, str]:
    """Return the environment variables that say which models this user trusts: the key file and pinned digests."""
    variables = {name: value for name, value in os.environ.items() if name.startswith(DIGESTS_VARIABLE)}
    if (path := key_path(key_file)).exists() or key_file:
        variables[KEY_FILE_VARIABLE] = str(path)
    return variables


def changes(folder: Path, environ: Mapping[str, str]) -> list[loader.Change]:
    """Verify the signature of a model's manifest, and return the files that differ from the manifest."""
    try:
        return loader.compare_files(folder, loader.trusted_manifest(folder, environ))[0]
    except IntegrityError as error:
        raise _verification_error(folder, error) from None


def verify_models(folders: Iterable[Path], environ: Mapping[str, str]) -> dict[str, str]:
    """Verify the signed models among `folders`, and return their manifest digests, keyed by model name."""
    digests = {}
    for folder in filter(is_signed, folders):
        try:
            digests[folder.name] = loader.digest(loader.verify(folder, environ)[0])
        except IntegrityError as error:
            raise _verification_error(folder, error) from None
    return digests


def digest_variables(digests: Iterable[str]) -> dict[str, str]:
    """Return the environment variables that let a server load these manifests without the key.

    The values are not secret.
    """
    ordered = sorted(set(digests))
    groups = [ordered[i : i + _DIGESTS_PER_VARIABLE] for i in range(0, len(ordered), _DIGESTS_PER_VARIABLE)]
    return {
        f"{DIGESTS_VARIABLE}{f'_{i + 1}' if i else ''}": ",".join(group) for i, group in enumerate(groups)
    }


def verify(
    repo_or_path: Repository | str | os.PathLike[str], name: str | None = None, *, key_file: _File = None
) -> dict[str, str]:
    """Check that the signed models in a repository have not changed since they were signed.

    Python models are signed because loading them unpickles code. ONNX models and ensembles are not signed, so they
    are skipped. This function does not run any of the models' code. A manifest whose digest is listed in the
    environment variable `TRITONBUILD_MANIFEST_DIGESTS` is trusted without the key.

    Args:
        repo_or_path: A `Repository`, or the path of one.
        name: Verify only this model and the models that it calls. By default, all models are verified.
        key_file: The path of the signing key. The default is the file that `TRITONBUILD_KEY_FILE` names, or else
            `signing.key` in your user config folder, such as `~/.config/tritonbuild`.

    Returns:
        The SHA-256 digest of each signed model's manifest, keyed by model name. A server that has these digests in
        `TRITONBUILD_MANIFEST_DIGESTS` can load the models without the key.

    Raises:
        SignatureError: A file was changed, added or removed after signing, or the key is missing or is not the one
            that signed the model. The message names the file or the problem with the key.
        TritonBuildError: The repository or the named model does not exist.

    Examples:
        >>> signed = tb.build(lambda x: x * 2, "signed", name="double", examples=[x], load_check=False)
        >>> tb.verify(signed)
        {'double': '...'}
    """
    return verify_models(_folders(as_repository(repo_or_path), name), trust(key_file))


def sign(
    repo_or_path: Repository | str | os.PathLike[str],
    name: str | None = None,
    *,
    key_file: _File = None,
    old_key_file: _File = None,
) -> dict[str, list[str]]:
    """Sign the Python models in a repository with their current files.

    `build` signs a Python model automatically. Use this function after you edit a model's files, to accept a model
    that someone else built, or to change to a new key. A signature says that you trust every file of the model,
    including code that runs when the model loads. If the files of a version have changed, its report gets a note that
    the build's checks do not cover the changes.

    Args:
        repo_or_path: A `Repository`, or the path of one.
        name: Sign only this model and the models that it calls. By default, all Python models are signed.
        key_file: The path of the key to sign with, which is created if it does not exist. The default is the file
            that `TRITONBUILD_KEY_FILE` names, or else `signing.key` in your user config folder, such as
            `~/.config/tritonbuild`.
        old_key_file: The path of the previous key, when you change to a new one. Nothing is signed unless all the
            models verify with this key. By default, the models are not verified first.

    Returns:
        For each model that was signed, a list that describes the files that were changed, added or removed since it
        was last signed, keyed by model name.

    Raises:
        SignatureError: The key cannot be read or created, a model's manifest is missing, or a model does not verify
            with `old_key_file`.
        TritonBuildError: The repository or the named model does not exist, or a manifest is damaged.

    Examples:
        >>> signed = tb.build(lambda x: x * 2, "signed", name="double", examples=[x], load_check=False)
        >>> (signed.path / "double" / "labels.txt").touch()
        >>> tb.sign(signed)
        {'double': ['labels.txt ...']}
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
                    f"Model '{folder.name}' cannot be signed, because its manifest {folder / MANIFEST_FILE} is "
                    f"missing. Restore the file, or remove the folder {folder} and build the model again."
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


def _verification_error(folder: Path, error: IntegrityError) -> SignatureError:
    return SignatureError(f"Model '{folder.name}' in {folder.parent} failed signature verification: {error}.")
