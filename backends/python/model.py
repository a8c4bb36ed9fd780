"""The entry point of a signed model. It checks every file, and only then runs any of them.

This file is all that runs unchecked, so it stands alone and uses only the standard library.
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
# Variables whose names start with this hold digests, separated by commas.
DIGESTS_VARIABLE = "TRITONBUILD_MANIFEST_DIGESTS"
RUNTIME = "_tritonbuild"
PICKLE_FILE = "spec.pkl"
DESCRIPTION_FILE = "spec.json"


class IntegrityError(Exception):
    """The model is not what was signed, or nothing says what was."""


class Change(NamedTuple):
    """A file that is not as the manifest lists it."""

    path: str
    how: str

    def __str__(self) -> str:
        return f"{self.path} {self.how}"


def canonical(manifest: Mapping[str, Any]) -> bytes:
    """What is signed: the manifest without its signature, whatever its layout on disk."""
    unsigned = {key: value for key, value in manifest.items() if key != "hmac"}
    return json.dumps(unsigned, sort_keys=True, separators=(",", ":")).encode()


def digest(manifest: Mapping[str, Any]) -> str:
    return hashlib.sha256(canonical(manifest)).hexdigest()


def signature(manifest: Mapping[str, Any], key: bytes) -> dict[str, str]:
    """The manifest's "hmac" entry. The key's id only tells a wrong key from a changed manifest."""
    return {
        "key_id": hmac.new(key, b"tritonbuild key id", "sha256").hexdigest()[:16],
        "sha256": hmac.new(key, canonical(manifest), "sha256").hexdigest(),
    }


def read_key(path: str) -> bytes:
    try:
        key = Path(path).read_bytes().strip()
    except OSError as error:
        # Not the path itself: someone may have put the key's value there by mistake.
        raise IntegrityError(f"the key file cannot be read ({error.strerror})") from None
    if len(key) < 32:
        raise IntegrityError(f"the key file {path} holds fewer than 32 bytes")
    return key


def trusted_manifest(folder: Path, environ: Mapping[str, str]) -> dict[str, Any]:
    """The manifest, if a pinned digest or the key file vouches for it."""
    try:
        manifest = dict(json.loads((folder / MANIFEST_FILE).read_bytes()))
    except (OSError, ValueError, TypeError) as error:
        raise IntegrityError(f"{MANIFEST_FILE} cannot be read ({error})") from None
    pinned = [value for name, value in environ.items() if name.startswith(DIGESTS_VARIABLE) and value]
    if digest(manifest) in (entry.strip() for value in pinned for entry in value.split(",")):
        return manifest
    if not environ.get(KEY_FILE_VARIABLE):
        if pinned:
            raise IntegrityError(f"{MANIFEST_FILE} has a digest that is not in {DIGESTS_VARIABLE}")
        raise IntegrityError(
            f"there is no key to check it with. Set {KEY_FILE_VARIABLE} to the key's file, or set the "
            "variable that `tritonbuild verify --env` prints"
        )
    expected, found = signature(manifest, read_key(environ[KEY_FILE_VARIABLE])), manifest.get("hmac")
    if not isinstance(found, dict):
        raise IntegrityError(f"{MANIFEST_FILE} has no signature")
    if found.get("key_id") != expected["key_id"]:
        raise IntegrityError(f"it was signed with another key than the one in {environ[KEY_FILE_VARIABLE]}")
    if not hmac.compare_digest(str(found.get("sha256")).encode(), expected["sha256"].encode()):
        raise IntegrityError(f"{MANIFEST_FILE} has changed since it was signed")
    return manifest


def listed_files(manifest: Mapping[str, Any]) -> dict[str, str]:
    """SHA-256 by path within the model's folder."""
    files = dict(manifest["files"])
    for version, record in manifest["versions"].items():
        files.update((f"{version}/{name}", value) for name, value in record["files"].items())
    return files


def walk(path: Path) -> Iterator[Path]:
    """The files in a folder, in order. Triton writes __pycache__ while it serves, and nothing reads it."""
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
    """How the files differ from the manifest, and the very bytes that were hashed of `version`'s code."""
    expected = listed_files(manifest)
    present = {path.relative_to(folder).as_posix(): path for path in walk(folder)}
    present.pop(MANIFEST_FILE, None)
    faults = [Change(name, "was added") for name in present if name not in expected]
    code = {}
    for name, wanted in expected.items():
        if name not in present or not present[name].is_file():
            faults.append(Change(name, "is missing"))
            continue
        first, _, within = name.partition("/")
        if first == version and (within.endswith(".py") or within in (PICKLE_FILE, DESCRIPTION_FILE)):
            code[within] = present[name].read_bytes()
            actual = hashlib.sha256(code[within]).hexdigest()
        else:
            actual = sha256_file(present[name])
        if actual != wanted:
            faults.append(Change(name, "has changed"))
    return faults, code


def verify(
    folder: Path, environ: Mapping[str, str], version: str = ""
) -> tuple[dict[str, Any], dict[str, bytes]]:
    manifest = trusted_manifest(folder, environ)
    faults, code = compare_files(folder, manifest, version)
    if faults:
        more = f", and {len(faults) - 10} more" if len(faults) > 10 else ""
        raise IntegrityError(
            f"since it was signed, {', '.join(map(str, faults[:10]))}{more}. If that was meant, run `tritonbuild sign`"
        )
    return manifest, code


class VerifiedImporter:
    """Imports the modules under a folder from checked bytes, never from the disk or cached bytecode."""

    def __init__(self, root: Path, sources: Mapping[str, bytes], owned: set[str]) -> None:
        """`sources` are by path within `root`. Top-level names in `owned` win over installed packages."""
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
        if spec.loader_state is not None:  # Otherwise a package without __init__.py.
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
    """Check the model that this file belongs to. Returns a module of its runtime, and what was checked."""
    version_folder = Path(__file__).resolve().parent  # A server may see it through links.
    folder = version_folder.parent
    manifest, code = verify(folder, environ, version_folder.name)
    runtime = {name: source for name, source in code.items() if name.startswith(f"{RUNTIME}/")}
    # Triton puts both folders on the path, from where a module could be imported unchecked.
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
            raise pb_utils.TritonModelException(f"refusing to load this signed model: {error}") from None
        self._model = serving.start(checked, args)

    def execute(self, requests: list[Any]) -> Any:
        return self._model.execute(requests)


if __name__ == "__main__":
    _worker, _checked = open_version("worker", os.environ)
    _worker.main(_checked)
