"""Tells which values in a model's table are paths, and checks them before anything is built."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tritonbuild.host.imports import split_reference
from tritonbuild.project.file import Model, Project
from tritonbuild.project.mistakes import nearest
from tritonbuild.project.toml_text import KeyPath, dotted, literal
from tritonbuild.repository.manifest import read_manifest

_REMOTE = re.compile(r"hf:|(models|runs):/|[a-z][\w+-]+://")
_EXAMPLE_FILE = re.compile(
    r"\.(jsonl?|np[yz]|txt|[ct]sv|parquet|jpe?g|png|gif|bmp|webp|tiff?|wav|mp3|flac|ogg|m4a|pdf|bin|py)$",
    re.IGNORECASE,
)


def is_example_file(example: Any, root: Path) -> bool:
    """Whether an example names a file, or an object in a Python file. Any other example is a value."""
    if not isinstance(example, str):
        return False
    return bool(split_reference(example) or _EXAMPLE_FILE.search(example)) or os.path.isfile(root / example)  # noqa: PTH113 - text can be too long for a path.


def is_config_file(config: Any) -> bool:
    return isinstance(config, str) and bool(config.strip()) and not re.search(r"[:{]", config)


def names_a_model(step_source: str, root: Path) -> bool:
    is_source = (root / step_source).is_file() or (root / step_source / "saved_model.pb").is_file()
    return bool(re.fullmatch(r"[\w.-]+", step_source)) and not is_source


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def declared_paths(model: Model, root: Path) -> Iterator[tuple[KeyPath, str]]:
    """Yield each path that a model's keys name, after the key that names it."""
    table: KeyPath = ("models", model.name)
    yield from _paths((), model.defaults, root)
    yield from _paths(table, model.own, root)
    for number, step in enumerate(model.steps):
        if not names_a_model(step["source"], root):
            yield from _paths((*table, "steps", number), step, root)


def wrong_paths(project: Project, model: Model) -> Iterator[str]:
    for key, text in declared_paths(model, project.root):
        path, names = (project.root / text).resolve(), f"The key `{dotted(key)}` names {literal(text)}"
        if not path.exists():
            is_text = key[-1] == "examples" and " " in text
            fix = " If it is meant as text, save it in a JSON file." if is_text else _similar(path)
            yield f"{names}, which does not exist. Paths are relative to {project.root}.{fix}"
        elif project.repository.is_relative_to(path) or path.is_relative_to(project.repository):
            yield (
                f"{names}, which overlaps the repository {project.repository}. Keep the sources in another folder, "
                "or change the key `repository`."
            )
    for number, step in enumerate(model.steps):
        name = step["source"]
        if names_a_model(name, project.root) and name not in project.models and not is_foreign(project, name):
            yield (
                f"The key `{dotted(('models', model.name, 'steps', number))}` names {literal(name)}, which is "
                f"neither a file nor a model. The nearest model is {literal(nearest(name, project.models))}."
            )


def _paths(table: KeyPath, keys: Mapping[str, Any], root: Path) -> Iterator[tuple[KeyPath, str]]:
    files, env = keys.get("files", []), keys.get("env")
    found = {
        "source": [source for source in as_list(keys.get("source", [])) if not _REMOTE.match(source)],
        "examples": [own for own in as_list(keys.get("examples", [])) if is_example_file(own, root)],
        "files": list(files.values()) if isinstance(files, dict) else as_list(files),
        "env": [env] if isinstance(env, str) and env != "auto" else [],
        "config": [keys["config"]] if is_config_file(keys.get("config")) else [],
        "depends_on": keys.get("depends_on", []),
    }
    for key, texts in found.items():
        for text in texts:
            reference = split_reference(text)
            yield (*table, key), str(reference[0]) if reference else text


def is_foreign(project: Project, name: str) -> bool:
    """Whether the repository has a model that did not come from the project file, such as a hand-written one."""
    manifest = read_manifest(project.repository / name)
    return not manifest.project if manifest else (project.repository / name).is_dir()


def _similar(missing: Path) -> str:
    names = [path.name for path in missing.parent.glob("*") if path.suffix.lower() == missing.suffix.lower()]
    return f" The nearest name in that folder is {literal(nearest(missing.name, names))}." if names else ""
