"""Finding the modules that a spec needs, and separating the user's own modules from installed packages."""

import ast
import importlib.machinery
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

_IGNORED = ("", "__main__", "tritonbuild", "triton_python_backend_utils")


@dataclass(frozen=True)
class Modules:
    """The modules that are imported, either directly or through a chain of the user's own modules.

    Attributes:
        local: The user's source files, keyed by their path relative to the import root.
        installed: The top-level names of all other modules, excluding the standard library.
    """

    local: dict[str, Path]
    installed: set[str]

    @property
    def local_names(self) -> list[str]:
        return sorted({path.split("/")[0].removesuffix(".py") for path in self.local})


def find_modules(names: Iterable[str]) -> Modules:
    """Follow the import statements in the user's modules, including those in functions, without importing them."""
    found = Modules({}, set())
    pending, seen = sorted(names), set()
    while pending:
        name = pending.pop()
        if name in seen or name.split(".")[0] in _IGNORED:
            continue
        seen.add(name)
        pending.append(name.rpartition(".")[0])
        spec = _locate(name)
        if spec is None:
            continue
        if not is_local(name):
            if name not in sys.stdlib_module_names and "." not in name:
                found.installed.add(name)
        elif spec.origin and spec.origin.endswith(".py"):
            is_package = spec.submodule_search_locations is not None
            within = name.replace(".", "/") + ("/__init__.py" if is_package else ".py")
            found.local[within] = Path(spec.origin)
            pending += _imports(Path(spec.origin), name if is_package else name.rpartition(".")[0])
    return found


def is_local(name: str) -> bool:
    """Return whether a module is the user's own code.

    An editable install counts as the user's own, because no package index has its current contents.
    """
    spec = _locate(name) if name.split(".")[0] not in _IGNORED else None
    if spec is None:
        return False
    places = [spec.origin] if spec.has_location else list(spec.submodule_search_locations or ())
    stdlib = Path(sysconfig.get_path("stdlib")).resolve()
    paths = [Path(place).resolve() for place in places if place]
    return bool(paths) and not any(
        path.is_relative_to(stdlib) or {"site-packages", "dist-packages"} & set(path.parts) for path in paths
    )


def _locate(name: str) -> importlib.machinery.ModuleSpec | None:
    if (spec := getattr(sys.modules.get(name), "__spec__", None)) is not None:
        return spec
    parent = name.rpartition(".")[0]
    if not parent:
        try:
            return importlib.util.find_spec(name)
        except (ImportError, ValueError):
            return None
    package = _locate(parent)
    if package is None or package.submodule_search_locations is None:
        return None
    try:
        return importlib.machinery.PathFinder.find_spec(name, list(package.submodule_search_locations))
    except KeyError:  # A namespace package inside a package that is not imported yet.
        folders = [Path(place, name.rpartition(".")[2]) for place in package.submodule_search_locations]
        spec = importlib.machinery.ModuleSpec(name, None, is_package=True)
        spec.submodule_search_locations = [str(folder) for folder in folders if folder.is_dir()]
        return spec


def _imports(file: Path, package: str) -> Iterator[str]:
    try:
        pending: list[ast.AST] = [ast.parse(file.read_bytes())]
    except (OSError, SyntaxError, ValueError):
        # If the spec really imports this file, the test run in a clean process reports the error.
        return
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package.split(".")[: len(package.split(".")) - node.level + 1] if node.level else []
            base = ".".join([*parents, *filter(None, [node.module])])
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and _never_runs(node.test):
            pending += node.orelse
        else:
            pending += ast.iter_child_nodes(node)


def _never_runs(test: ast.expr) -> bool:
    return ast.unparse(test) in ("__name__ == '__main__'", "TYPE_CHECKING", "typing.TYPE_CHECKING")
