"""Finds the files that Python code mentions. Native code, such as that of safetensors, opens them unnoticed."""

import ast
import contextlib
import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from tritonbuild.repository.reader import SOURCE_MARKERS

# The end of a computed file name, as in f"{name}.safetensors", for the formats that native code reads.
_COMPUTED_END = re.compile(r"([-_][\w-]*)?\.(safetensors|onnx|h5|keras|ubj|gguf|parquet)")


def mentioned_paths(modules: Sequence[Path], root: Path, is_own: Callable[[Path], bool]) -> set[Path]:
    """Return the files, models and tables that the modules' strings spell, alone or joined into a path."""
    texts = {text for module in modules for text in _strings(module) if text.strip("./")}
    ends = tuple(filter(_COMPUTED_END.fullmatch, texts))
    above = (folder for module in modules for folder in module.parents if folder.is_relative_to(root))
    folders = list({root, *above, *(module.parent for module in modules)})
    found: set[Path] = set()
    for folder in folders:
        joined = {os.path.normpath(folder / own) for text in texts for own in (text, text.lstrip("/"))}
        # Unlike the methods of `Path`, this accepts any text.
        for path in filter(is_own, map(Path, filter(os.path.exists, joined))):
            if path.is_file() or _is_model_or_table(path):
                found.add(path)
            elif path.is_dir() and path.resolve() not in {own.resolve() for own in folders}:
                folders.append(path)
        found |= {path for path in folder.iterdir() if path.name.endswith(ends) and is_own(path)}
    return {path for path in found if path.exists()}


def _is_model_or_table(folder: Path) -> bool:
    """Whether a folder is read as a whole. That of a Parquet table has only Parquet files or partitions in it."""
    names = {path.name for path in folder.glob("[!._]*")}
    is_table = bool(names) and all(name.endswith(".parquet") or "=" in name for name in names)
    return is_table or bool(names & SOURCE_MARKERS)


def _strings(module: Path) -> Iterator[str]:
    with contextlib.suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(module.read_bytes())):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                yield node.value
