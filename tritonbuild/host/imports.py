"""Importing optional frameworks and the user's own files."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import json
import re
import shlex
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any
from urllib.parse import unquote, urlsplit

from tritonbuild.errors import TritonBuildError

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>[\w.]+)")
# The modules that the previous call of `import_file` loaded from the folder of its file.
_loaded_before: list[str] = []


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency. If it is missing, raise an error that says how to install `extra`."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise _missing(error.name, extra) from error


def require_installed(modules: Iterable[str], extra: str) -> None:
    """Raise the same error as `require`, without importing the modules."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise _missing(module, extra)


def _missing(module: str | None, extra: str) -> TritonBuildError:
    return TritonBuildError(
        f"This operation requires the module '{module}', which is not installed. It is included in "
        f"tritonbuild's '{extra}' extra. To install that extra, {_install_advice(extra)}."
    )


def _install_advice(extra: str) -> str:
    """Return how to install an extra from a clone, because tritonbuild is not on PyPI.

    pip records the folder that it installed from. If that clone still exists, the command includes its path, so
    that it works from any folder, and keeps an editable install editable.
    """
    for distribution in importlib.metadata.distributions(name="tritonbuild"):
        origin = json.loads(distribution.read_text("direct_url.json") or "{}")
        clone = Path(unquote(urlsplit(origin.get("url", "")).path))
        if "dir_info" in origin and (clone / "pyproject.toml").is_file():
            editable = "-e " if origin["dir_info"].get("editable") else ""
            return f"run `pip install {editable}{shlex.quote(f'{clone}[{extra}]')}`"
    return f'run `pip install ".[{extra}]"` in a clone of the tritonbuild repository'


def versions(*distributions: str) -> dict[str, str]:
    """Return the version of each distribution, omitting those that are not installed."""
    found = {}
    for name in distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def split_reference(text: str) -> tuple[Path, str] | None:
    """Split "file.py:object" into the path and the object name. Return None for any other text."""
    match = _REFERENCE.fullmatch(text)
    return (Path(match["file"]), match["name"]) if match else None


def import_file(path: Path) -> ModuleType:
    """Import a Python file as a module named after the file. Its folder is added to `sys.path`, as for a script."""
    if not path.is_file():
        raise TritonBuildError(f"Cannot import {path}, because there is no such file. Check the path.")
    path = path.resolve()
    name = path.stem
    # Forget modules from the previous import. They may be out of date, or come from another folder that has a module
    # with the same name.
    while _loaded_before:
        sys.modules.pop(_loaded_before.pop(), None)
    existing = sys.modules.get(name)
    if existing is not None:
        origin = getattr(existing, "__file__", None)
        if origin is None or Path(origin).resolve() != path:
            name = f"{name}_"  # A file such as types.py must not replace the loaded module of that name.
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None
    module = importlib.util.module_from_spec(specification)
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if entry != str(path.parent))]
    importlib.invalidate_caches()
    before = set(sys.modules)
    sys.modules[name] = module
    try:
        # Compile the source directly. The bytecode cache can miss an edit made within a second of the previous one.
        exec(compile(path.read_bytes(), str(path), "exec", dont_inherit=True), vars(module))
    except Exception as error:
        del sys.modules[name]
        raise TritonBuildError(f"Importing {path} failed: {describe(error)}") from error
    finally:
        for key in set(sys.modules) - before:
            file = getattr(sys.modules[key], "__dict__", {}).get("__file__") or ""
            is_beside = Path(file).is_relative_to(path.parent) and "-packages" not in file
            if is_beside and not key.startswith("tritonbuild"):
                _loaded_before.append(key)
    return module


def attribute(module: ModuleType, name: str) -> Any:
    value: Any = module
    for part in name.split("."):
        if not hasattr(value, part):
            public = ", ".join(key for key in vars(module) if not key.startswith("_"))
            raise TritonBuildError(
                f"{module.__file__} does not define '{name}'. The available names are: {public or '(none)'}."
            )
        value = getattr(value, part)
    return value


def describe(error: BaseException) -> str:
    """Format an exception from the user's code, with the last location in their code that the traceback shows."""
    package = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((package, sys.base_prefix, "<"))
        and "-packages" not in frame.filename
    ]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
