"""Importing optional frameworks and the user's own files."""

import contextlib
import importlib
import importlib.metadata
import importlib.util
import re
import sys
import traceback
from pathlib import Path
from types import ModuleType
from typing import Any

from tritonbuild.errors import TritonBuildError

_REFERENCE = re.compile(r"(?P<file>.+\.py):(?P<name>[\w.]+)")
# The modules that the last `import_file` loaded from its file's folder.
_loaded_before: list[str] = []


def require(module: str, extra: str) -> ModuleType:
    """Import a framework, naming the extra that brings it when it is missing."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise TritonBuildError(
            f"This needs {error.name}, which is not installed. Install tritonbuild with its "
            f"'{extra}' extra; in a clone: pip install '.[{extra}]'."
        ) from error


def versions(*distributions: str) -> dict[str, str]:
    """The installed versions of those distributions that are installed."""
    found = {}
    for name in distributions:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            found[name] = importlib.metadata.version(name)
    return found


def split_reference(text: str) -> tuple[Path, str] | None:
    """Split "file.py:object" into its parts. None for any other text."""
    match = _REFERENCE.fullmatch(text)
    return (Path(match["file"]), match["name"]) if match else None


def import_file(path: Path) -> ModuleType:
    """Run a Python file as a module named after it, with its folder importable as a script's is."""
    if not path.is_file():
        raise TritonBuildError(f"There is no file {path}.")
    path = path.resolve()
    name = path.stem
    while _loaded_before:  # Another folder's helpers.py, or this one's before an edit.
        sys.modules.pop(_loaded_before.pop(), None)
    taken = sys.modules.get(name)
    if taken is not None:
        origin = getattr(taken, "__file__", None)
        if origin is None or Path(origin).resolve() != path:
            name = f"{name}_"  # A file called, say, types.py must not replace the module of that name.
    specification = importlib.util.spec_from_file_location(name, path)
    assert specification is not None
    module = importlib.util.module_from_spec(specification)
    sys.path[:] = [str(path.parent), *(entry for entry in sys.path if entry != str(path.parent))]
    importlib.invalidate_caches()
    before = set(sys.modules)
    sys.modules[name] = module
    try:
        # Compiled afresh: cached bytecode misses an edit made within a second of the last one.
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
            raise TritonBuildError(f"{module.__file__} has no object '{name}'. It defines: {public}.")
        value = getattr(value, part)
    return value


def describe(error: BaseException) -> str:
    """An exception from the user's code, with the last line of theirs that it passed through."""
    ours = str(Path(__file__).parent.parent)
    frames = [
        frame
        for frame in traceback.extract_tb(error.__traceback__)
        if not frame.filename.startswith((ours, sys.base_prefix, "<")) and "-packages" not in frame.filename
    ]
    where = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    return f"{type(error).__name__}: {error}{where}"
