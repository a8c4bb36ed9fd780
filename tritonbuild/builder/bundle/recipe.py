"""What an environment should hold, read from requirements or from environment.yml."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import yaml
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from tritonbuild._backends.python.model import walk
from tritonbuild.errors import BuildError
from tritonbuild.host.files import read_typed_text, sha256_file

_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_NOT_SOURCE = {".git", "build", "dist", ".venv"}


@dataclass(frozen=True)
class Recipe:
    """`pip` holds the lines of a requirements file, and `local` the files on this machine that they name."""

    conda: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    channels: tuple[str, ...] = ("conda-forge",)
    local: tuple[Path, ...] = ()

    def digest(self) -> str:
        files = [sha256_file(file) for path in self.local for file in walk(path) if _is_source(file, path)]
        contents = json.dumps([sorted(self.conda), sorted(self.pip), self.channels, files])
        return hashlib.sha256(contents.encode()).hexdigest()

    def conda_entry(self, package: str) -> str | None:
        return next(
            (e for e in self.conda if re.split(r"[\s=<>!~\[]", e.rpartition("::")[2])[0] == package), None
        )

    def pip_entry(self, package: str) -> Requirement | None:
        parsed = filter(None, map(_requirement, self.pip))
        return next((entry for entry in parsed if canonicalize_name(entry.name) == package), None)


def from_requirements(lines: Iterable[str], base: Path, origin: str, above: tuple[Path, ...] = ()) -> Recipe:
    """`base` is the folder that relative paths start from."""
    pip: list[str] = []
    local: list[Path] = []
    for number, line in _logical_lines(lines):
        if "\0" in line:
            raise BuildError(f"{origin}, line {number}: this is not text. Save the file as UTF-8.")
        option, value = match.groups() if (match := _OPTION.fullmatch(line)) else (None, line)
        path = Path(os.path.normpath(base / value))
        if option in ("-e", "--editable"):
            raise BuildError(
                f"{origin}, line {number}: an editable install points at this machine, so it cannot be packed. "
                "Drop the -e, or drop the line: the spec's own modules travel with it anyway."
            )
        if option in ("-r", "--requirement"):
            if path in above:
                raise BuildError(f"{origin}, line {number}: {path} includes itself.")
            included = from_requirements(
                read_typed_text(path).splitlines(), path.parent, str(path), (*above, path)
            )
            pip += included.pip
            local += included.local
        elif _is_path(option, value):
            if not path.exists():
                raise BuildError(f"{origin}, line {number}: there is no file or folder {path}.")
            pip.append(f"{option or ''} {path.absolute().as_uri()}".strip())
            local.append(path)
        elif option or "://" in line or _requirement(line):
            pip.append(line)
        else:
            raise BuildError(
                f"{origin}, line {number}: {line!r} is not a requirement such as 'scikit-learn==1.5.2'."
            )
    return Recipe(pip=tuple(pip), local=tuple(local))


def from_environment_file(path: Path) -> Recipe:
    try:
        document = yaml.safe_load(read_typed_text(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise BuildError(f"{path} is not valid YAML: {error}") from error
    entries = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise BuildError(f"{path} must have a list called `dependencies`, as conda's environment files do.")
    conda: list[str] = []
    lines: list[str] = []
    for entry in entries:
        if isinstance(entry, str) and not entry.startswith("-"):
            conda.append(entry)
        elif isinstance(entry, dict) and list(entry) == ["pip"] and isinstance(entry["pip"] or [], list):
            lines += map(str, entry["pip"] or [])
        else:
            raise BuildError(f"{path}: the dependency {entry!r} is neither a package nor a `pip:` list.")
    channels = document.get("channels") or []
    if not isinstance(channels, list):
        raise BuildError(f"{path}: `channels` must be a list.")
    named = tuple(str(channel) for channel in channels if channel != "nodefaults")
    recipe = from_requirements(lines, path.parent, f"the pip list of {path}")
    return replace(recipe, conda=tuple(conda), channels=named or recipe.channels)


def _logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    held = ""
    for number, line in enumerate([*lines, ""], 1):
        text = re.sub(r"(^|\s)#.*", "", line).strip()
        held += text.removesuffix("\\")
        if not text.endswith("\\"):
            if held:
                yield number, held.strip()
            held = ""


def _is_source(file: Path, root: Path) -> bool:
    return not any(part in _NOT_SOURCE or part.endswith(".egg-info") for part in file.relative_to(root).parts)


def _is_path(option: str | None, value: str) -> bool:
    if "://" in value:
        return False
    if option is not None:
        return option in ("-c", "--constraint", "-f", "--find-links")
    return value.startswith((".", "/")) or value.endswith((".whl", ".tar.gz", ".zip"))


def _requirement(line: str) -> Requirement | None:
    try:
        return Requirement(line.split(" --")[0])
    except InvalidRequirement:
        return None
