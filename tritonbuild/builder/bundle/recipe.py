"""Reading the packages for an environment from pip requirements or an environment.yml file."""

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
from tritonbuild.host.files import read_text_file, sha256_file

_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_NOT_SOURCE = {".git", "build", "dist", ".venv"}


@dataclass(frozen=True)
class Recipe:
    """The packages to install in an environment.

    Attributes:
        conda: The conda package specifications.
        pip: The lines of a pip requirements file.
        channels: The conda channels to search.
        local: The local files and folders that the `pip` lines refer to.
    """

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


def from_requirements(
    lines: Iterable[str], base: Path, origin: str, including: tuple[Path, ...] = ()
) -> Recipe:
    """Parse the lines of a requirements file.

    Relative paths are resolved against `base`. `origin` names the source of the lines in error messages, and
    `including` lists the files whose `-r` lines led here.
    """
    pip: list[str] = []
    local: list[Path] = []
    for number, line in _logical_lines(lines):
        where = f"Line {number} of {origin}"
        if "\0" in line:
            raise BuildError(f"{where} contains a null character. Save the requirements as UTF-8 text.")
        option, value = match.groups() if (match := _OPTION.fullmatch(line)) else (None, line)
        path = Path(os.path.normpath(base / value))
        if option in ("-e", "--editable"):
            raise BuildError(
                f"{where} is an editable install of {value!r}, which refers to files on this machine and cannot be "
                f"packed. Remove the {option} option. If the package is your own code, you can remove the whole line, "
                "because the local modules that the spec imports are copied into the model."
            )
        if option in ("-r", "--requirement"):
            if path in including:
                raise BuildError(
                    f"{where} includes {path}, which creates a circular include. Remove that line."
                )
            included = from_requirements(
                read_text_file(path).splitlines(), path.parent, str(path), (*including, path)
            )
            pip += included.pip
            local += included.local
        elif _is_path(option, value):
            if not path.exists():
                raise BuildError(
                    f"{where} refers to {path}, which does not exist. Correct the path or remove the line."
                )
            pip.append(f"{option or ''} {path.absolute().as_uri()}".strip())
            local.append(path)
        elif option or "://" in line or _requirement(line):
            pip.append(line)
        else:
            raise BuildError(
                f"{where} is {line!r}, which is not a valid pip requirement. Use a form such as "
                "'scikit-learn==1.5.2'."
            )
    return Recipe(pip=tuple(pip), local=tuple(local))


def from_environment_file(path: Path) -> Recipe:
    try:
        document = yaml.safe_load(read_text_file(path))
    except (yaml.YAMLError, RecursionError) as error:
        raise BuildError(f"The environment file {path} is not valid YAML: {error}") from error
    entries = document.get("dependencies") if isinstance(document, dict) else None
    if not isinstance(entries, list):
        raise BuildError(
            f"The environment file {path} has no `dependencies` list. Add one, such as "
            "`dependencies: [scikit-learn]`."
        )
    conda: list[str] = []
    lines: list[str] = []
    for entry in entries:
        if isinstance(entry, str) and not entry.startswith("-"):
            conda.append(entry)
        elif isinstance(entry, dict) and list(entry) == ["pip"] and isinstance(entry["pip"] or [], list):
            lines += map(str, entry["pip"] or [])
        else:
            raise BuildError(
                f"The environment file {path} has the invalid dependency {entry!r}. Each entry must be a conda "
                "package, such as 'scikit-learn=1.5', or a `pip:` list of requirements."
            )
    channels = document.get("channels") or []
    if not isinstance(channels, list):
        raise BuildError(
            f"In the environment file {path}, `channels` is {channels!r}, but it must be a list, such as "
            "`channels: [conda-forge]`."
        )
    named = tuple(str(channel) for channel in channels if channel != "nodefaults")
    recipe = from_requirements(lines, path.parent, f"the pip list in {path}")
    return replace(recipe, conda=tuple(conda), channels=named or recipe.channels)


def _logical_lines(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    pending = ""
    for number, line in enumerate([*lines, ""], 1):
        text = re.sub(r"(^|\s)#.*", "", line).strip()
        pending += text.removesuffix("\\")
        if not text.endswith("\\"):
            if pending:
                yield number, pending.strip()
            pending = ""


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
