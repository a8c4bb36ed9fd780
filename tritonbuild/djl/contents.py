"""What goes into a DJL archive beside its properties: the user's code, our handler, a local model."""

import re
from collections.abc import Mapping
from pathlib import Path

from tritonbuild.builder.bundle.runtime import DJL, ship_runtime
from tritonbuild.djl import properties
from tritonbuild.djl.options import Options
from tritonbuild.errors import DeployError
from tritonbuild.host.files import read_typed_text

PROPERTIES_FILE = "serving.properties"
_REQUIREMENTS_FILE = "requirements.txt"  # DJL installs these as it loads the model.


def users_files(options: Options, model_folder: Path | None) -> dict[str, Path]:
    """By their names at the archive's root. Hidden files there, such as .git and .env, stay behind."""
    folders = dict.fromkeys(folder.resolve() for folder in (model_folder, options.source_dir) if folder)
    for folder in (folder for folder in folders if not folder.is_dir()):
        raise DeployError(f"source_dir must be a folder, and {folder} is not one.")
    paths = [path for folder in folders for path in sorted(folder.iterdir()) if not path.name.startswith(".")]
    paths += options.dependencies
    script = options.entry_point if (options.entry_point or "").endswith(".py") else None
    if script and options.source_dir is None:
        paths.append(Path(script))
    elif script and options.source_dir and not (options.source_dir / script).is_file():
        raise DeployError(f"There is no entry_point {script} in {options.source_dir}.")
    found: dict[str, Path] = {}
    for path in (path for path in paths if path.name != "__pycache__"):
        if not path.exists():
            raise DeployError(f"There is no file or folder {path}.")
        if found.setdefault(path.name, path).resolve() != path.resolve():
            raise DeployError(
                f"{found[path.name]} and {path} would have one name in the archive. Rename one."
            )
    return found


def users_properties(files: Mapping[str, Path]) -> dict[str, str]:
    file = files.get(PROPERTIES_FILE)
    return properties.parse(read_typed_text(file), str(file)) if file else {}


def users_handler(options: Options, files: Mapping[str, Path]) -> str | None:
    """As the properties name it. Like DJL, this takes a model.py without being told."""
    named = options.entry_point
    if named is None:
        return "model.py" if "model.py" in files else None
    if not named.endswith(".py"):
        return named
    if options.source_dir is None:
        return Path(named).name
    script, root = (options.source_dir / named).resolve(), options.source_dir.resolve()
    if not script.is_relative_to(root):
        raise DeployError(f"The entry_point {named} must be inside source_dir, {root}.")
    return script.relative_to(root).as_posix()


def is_asynchronous(handler: str, files: Mapping[str, Path]) -> bool:
    top, *rest = Path(handler).parts
    file = files[top].joinpath(*rest) if top in files else None
    return file is not None and re.search(rb"(?m)^async\s+def\s+handle\b", file.read_bytes()) is not None


def write_handler(folder: Path, engine: str, is_converted: bool, files: Mapping[str, Path]) -> None:
    """Our handler, and the packages that it needs after the user's own."""
    ship_runtime(folder, DJL, "generation")
    lines = read_typed_text(files[_REQUIREMENTS_FILE]).splitlines() if _REQUIREMENTS_FILE in files else []
    lines += ["ctranslate2>=4.6", "tokenizers"] if engine == "ctranslate2" else []
    lines += [] if engine == "ctranslate2" and is_converted else ["torch", "transformers>=5.4"]
    (folder / _REQUIREMENTS_FILE).write_bytes("".join(f"{line}\n" for line in lines).encode())
