"""The entry point of a signed model. It verifies every file of the model before it runs any of them.

This is the only file that runs before verification, so it is self-contained and uses only the standard library.
"""

from __future__ import annotations

import hashlib
import hmac
import importlib.machinery
import json
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

MANIFEST_FILE = "tritonbuild.json"
KEY_FILE_VARIABLE = "TRITONBUILD_KEY_FILE"
# Every environment variable whose name starts with this prefix contains comma-separated manifest digests.
DIGESTS_VARIABLE = "TRITONBUILD_MANIFEST_DIGESTS"
RUNTIME = "_tritonbuild"
PICKLE_FILE = "spec.pkl"
DESCRIPTION_FILE = "spec.json"


class IntegrityError(Exception):
    """The model differs from what was signed, or there is no key or digest to verify it with.

    The message starts in lower case and has no final period, because callers embed it in a sentence.
    """


class Change(NamedTuple):
    """A file that was added, removed or changed since the manifest was written."""

    path: str
    how: str

    def __str__(self) -> str:
        return f"{self.path} {self.how}"


def canonical(manifest: Mapping[str, Any]) -> bytes:
    """Return the bytes that are signed: the manifest without its signature, independent of its formatting on disk."""
    unsigned = {key: value for key, value in manifest.items() if key != "hmac"}
    return json.dumps(unsigned, sort_keys=True, separators=(",", ":")).encode()


def digest(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical(manifest)).hexdigest()


def signature(manifest: Mapping[str, Any], key: bytes) -> dict[str, str]:
    """Return the manifest's "hmac" entry. The key ID only serves to distinguish a wrong key from a changed manifest."""
    return {
        "key_id": hmac.new(key, b"tritonbuild key id", "sha256").hexdigest()[:16],
        "sha256": hmac.new(key, canonical(manifest), "sha256").hexdigest(),
    }


def read_key(path: str) -> bytes:
    try:
        key = Path(path).read_bytes().strip()
    except OSError as error:
        # The message omits the path, in case someone passed the secret key itself instead of a path.
        raise IntegrityError(f"the key file cannot be read ({error.strerror})") from None
    if len(key) < 32:
        raise IntegrityError(
            f"the key file {path} contains only {len(key)} bytes, but a key must have at least 32"
        )
    return key


def trusted_manifest(folder: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    """Return the manifest if its digest is pinned in the environment, or if its signature matches the key file."""
    try:
        manifest = dict(json.loads((folder / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise IntegrityError(
            f"its manifest, {MANIFEST_FILE}, cannot be read ({error}). Restore the file, or build the model again"
        ) from None
    pinned = [value for name, value in environ.items() if name.startswith(DIGESTS_VARIABLE) and value]
    if digest(manifest) in (entry.strip() for value in pinned for entry in value.split(",")):
        return manifest
    if not environ.get(KEY_FILE_VARIABLE):
        if pinned:
            raise IntegrityError(
                f"the digest of its manifest, {MANIFEST_FILE}, is not listed in {DIGESTS_VARIABLE}. Set that "
                "variable to the value that `tritonbuild verify --env` prints for this model"
            )
        raise IntegrityError(
            f"there is no key or digest to verify it with. Set {KEY_FILE_VARIABLE} to the path of the key file "
            "that it was signed with, or set the variable that `tritonbuild verify --env` prints"
        )
    try:
        key = read_key(environ[KEY_FILE_VARIABLE])
    except IntegrityError as error:
        raise IntegrityError(
            f"{error}. Provide the path of the key file that the model was signed with"
        ) from None
    expected, found = signature(manifest, key), manifest.get("hmac")
    if not isinstance(found, dict):
        raise IntegrityError(
            f"its manifest, {MANIFEST_FILE}, has no signature. If you trust the model's files, sign it with "
            "`tb.sign()`"
        )
    if found.get("key_id") != expected["key_id"]:
        raise IntegrityError(
            f"it was not signed with the key in {environ[KEY_FILE_VARIABLE]}. Use the key that it was signed "
            "with. If you trust the model's files, you can instead sign it again with `tb.sign()`"
        )
    if not hmac.compare_digest(str(found.get("sha256")).encode(), expected["sha256"].encode()):
        raise IntegrityError(
            f"its manifest, {MANIFEST_FILE}, has changed since it was signed. Restore the file. If you trust the "
            "change, you can instead sign the model again with `tb.sign()`"
        )
    return manifest


def listed_files(manifest: Mapping[str, Any]) -> dict[str, str]:
    """Return the SHA-256 of each file in the manifest, keyed by its path within the model's folder."""
    files = dict(manifest["files"])
    for version, record in manifest["versions"].items():
        files.update((f"{version}/{name}", value) for name, value in record["files"].items())
    return files


def walk(path: Path) -> Iterator[Path]:
    """Yield the files in a folder, sorted. Skips __pycache__, which Triton writes while serving and is never read."""
    if not path.is_dir():
        yield path
    elif path.name != "__pycache__":
        for entry in sorted(path.iterdir()):
            yield from walk(entry)


def sha256_file(path: Path) -> str:
    hasher = hashlib.sha256()
    with path.open("rb") as stream:
        for chunk in iter(lambda: stream.read(1 << 20), b""):
            hasher.update(chunk)
    return hasher.hexdigest()


def compare_files(
    folder: Path, manifest: Mapping[str, Any], version: str = ""
) -> tuple[list[Change], dict[str, bytes]]:
    """Return how the files differ from the manifest, and the exact bytes that were hashed for `version`'s code."""
    expected = listed_files(manifest)
    present = {path.relative_to(folder).as_posix(): path for path in walk(folder)}
    present.pop(MANIFEST_FILE, None)
    changes = [Change(name, "was added") for name in present if name not in expected]
    code = {}
    for name, wanted in expected.items():
        if name not in present or not present[name].is_file():
            changes.append(Change(name, "is missing"))
            continue
        first, _, within = name.partition("/")
        if first == version and (within.endswith(".py") or within in (PICKLE_FILE, DESCRIPTION_FILE)):
            code[within] = present[name].read_bytes()
            actual = hashlib.sha256(code[within]).hexdigest()
        else:
            actual = sha256_file(present[name])
        if actual != wanted:
            changes.append(Change(name, "has changed"))
    return changes, code


def verify(
    folder: Path, environ: Mapping[str, str], version: str = ""
) -> tuple[dict[str, Any], dict[str, bytes]]:
    manifest = trusted_manifest(folder, environ)
    changes, code = compare_files(folder, manifest, version)
    if changes:
        more = f", and {len(changes) - 10} more files differ" if len(changes) > 10 else ""
        raise IntegrityError(
            f"its files differ from what was signed: {', '.join(map(str, changes[:10]))}{more}. If these changes "
            "are intended, sign the model again with `tb.sign()`"
        )
    return manifest, code


class VerifiedImporter:
    """Imports the modules in a folder from their verified bytes, never from disk or from cached bytecode."""

    def __init__(self, root: Path, sources: Mapping[str, bytes], owned: set[str]) -> None:
        """`sources` is keyed by path within `root`. Top-level names in `owned` override installed packages."""
        self._root, self._sources, self._owned = root, sources, owned

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        stem = name.replace(".", "/")
        file = next((f for f in (f"{stem}/__init__.py", f"{stem}.py") if f in self._sources), None)
        if file is None and not any(source.startswith(f"{stem}/") for source in self._sources):
            return None
        if name.split(".")[0] not in self._owned:
            if "." in name or self._is_installed(name):
                return None
            self._owned.add(name)
        loader: Any = self
        spec = importlib.machinery.ModuleSpec(
            name, loader, origin=file and str(self._root / file), loader_state=file
        )
        spec.has_location = file is not None
        if file != f"{stem}.py":
            spec.submodule_search_locations = [str(self._root / stem)]
        return spec

    def create_module(self, spec: Any) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        if spec.loader_state is not None:  # It is None for a package without __init__.py.
            exec(
                compile(self._sources[spec.loader_state], spec.origin, "exec", dont_inherit=True),
                vars(module),
            )

    def _is_installed(self, name: str) -> bool:
        elsewhere = [entry for entry in sys.path if Path(entry).resolve() != self._root]
        return name in sys.builtin_module_names or bool(
            importlib.machinery.PathFinder.find_spec(name, elsewhere)
        )


def open_version(module: str, environ: Mapping[str, str]) -> tuple[Any, Any]:
    """Verify the model that contains this file. Return a module of its runtime, and the verified files."""
    version_folder = Path(__file__).resolve().parent  # A server may reach this file through symbolic links.
    folder = version_folder.parent
    manifest, code = verify(folder, environ, version_folder.name)
    runtime = {name: source for name, source in code.items() if name.startswith(f"{RUNTIME}/")}
    # Triton adds both folders to sys.path, which would allow modules to be imported without verification.
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() not in (folder, version_folder)]
    sys.meta_path.insert(0, VerifiedImporter(version_folder, runtime, {RUNTIME}))
    loading = importlib.import_module(f"{RUNTIME}.python.loading")
    checked = loading.Checked(version_folder, manifest["signature"], code, VerifiedImporter)
    return importlib.import_module(f"{RUNTIME}.python.{module}"), checked


class TritonPythonModel:
    def initialize(self, args: dict[str, str]) -> None:
        import triton_python_backend_utils as pb_utils

        try:
            serving, checked = open_version("serving", os.environ)
        except IntegrityError as error:
            raise pb_utils.TritonModelException(
                f"This signed model was not loaded, because {error}"
            ) from None
        self._model = serving.start(checked, args)
        importlib.import_module(f"{RUNTIME}.common.watchdog").start()

    def execute(self, requests: list[Any]) -> Any:
        return self._model.execute(requests)


if __name__ == "__main__":
    _worker, _checked = open_version("worker", os.environ)
    _worker.main(_checked)
